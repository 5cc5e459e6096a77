//! What a StorageClass's parameters and a claim's annotations ask of a volume.

use std::str::FromStr;

use davit_api::Size;
use davit_attach::FormatOptions;
use davit_resources::{Bytes, Placement, VolumeQos, VolumeSpec, VolumeThroughput};
use tonic::{Result, Status};

use crate::Map;

/// Kubernetes' own, which its sidecars read or add.
pub const RESERVED: &str = "csi.storage.k8s.io/";
const SELECTED_WORKER: &str = "volume.kubernetes.io/selected-node";
const MB: i64 = 1_000_000;

const KNOWN: &[&str] = &[
    "authenticate",
    "cluster_id",
    "compression",
    "dhchap_node_label",
    "encryption",
    "fabric",
    "lvol_priority_class",
    "max_namespace_per_subsys",
    "max_size",
    "min_legs",
    "pool_name",
    "pool_namespace",
    "qos_r_mbytes",
    "qos_rw_iops",
    "qos_rw_mbytes",
    "qos_w_mbytes",
    "region_cluster_map",
    "replicate",
    "tune2fs_reserved_blocks",
    "xfs_su",
    "xfs_sw",
    "zone_cluster_map",
];

#[derive(Clone, Copy)]
pub struct Parameters<'a>(pub &'a Map);

struct Flag(bool);

impl FromStr for Flag {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(Self(true)),
            "false" | "no" | "off" | "0" => Ok(Self(false)),
            _ => Err(()),
        }
    }
}

impl<'a> Parameters<'a> {
    pub fn text(self, key: &str) -> Option<&'a str> {
        Some(self.0.get(key)?.trim()).filter(|text| !text.is_empty())
    }

    pub fn parsed<T: FromStr>(self, key: &str, what: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| invalid(format!("{key} must be {what}, not {text:?}")))
        };
        self.text(key).map(parse).transpose()
    }

    /// The spec of a volume of this class, but for its size and source.
    pub fn spec(self, annotations: &Map) -> Result<VolumeSpec> {
        self.check()?;
        let claim = Parameters(annotations);
        let limit = |parameter: &str, names: &[&str]| -> Result<Option<i64>> {
            let of_class = self.parsed::<u32>(parameter, "a whole number")?;
            // A claim can only lower its class's limit.
            let both = [of_class, claim.annotation(names, "a whole number")?];
            let limits = both.into_iter().flatten().filter(|limit| *limit > 0);
            Ok(limits.min().map(i64::from))
        };
        let rate = |way: &str| -> Result<Option<Bytes>> {
            let names = [&format!("qos-{way}-mbps")[..], &format!("qos-{way}-mbytes")];
            let megabytes = limit(&format!("qos_{way}_mbytes"), &names)?;
            Ok(megabytes.map(|it| Bytes::Number(it * MB)))
        };
        let throughput = VolumeThroughput {
            read: rate("r")?,
            write: rate("w")?,
            read_write: rate("rw")?,
        };
        let qos = VolumeQos {
            iops: limit("qos_rw_iops", &["qos-rw-iops"])?,
            throughput: unless_default(throughput),
        };
        let pool = self
            .text("pool_name")
            .ok_or_else(|| invalid("pool_name is required"))?;
        let max_size = self.parsed::<Size>("max_size", "a size like 100Gi")?;
        let min_legs = self.parsed("min_legs", "1, 2 or 3")?;
        if min_legs.is_some_and(|it| !(1..=3).contains(&it)) {
            return Err(invalid("min_legs must be 1, 2 or 3"));
        }
        Ok(VolumeSpec {
            min_legs,
            pool: pool.to_owned(),
            max_size: max_size.map(|size| size.0.into()),
            // Left open, a copy of an encrypted volume stays encrypted.
            encryption: self.flag("encryption")?.then_some(true),
            qos: unless_default(qos),
            uuid: claim.annotation(&["lvol-id"], "a UUID")?,
            placement: unless_default(claim.placement()?),
            ..VolumeSpec::default()
        })
    }

    /// Those that ask for something which changes only speed or space, and which Davit lacks.
    pub fn ignored(self) -> Result<Vec<&'static str>> {
        let above =
            |key, usual| Ok::<_, Status>(self.parsed::<u32>(key, "a whole number")? > Some(usual));
        let asked = [
            ("compression", self.flag("compression")?),
            ("lvol_priority_class", above("lvol_priority_class", 0)?),
            (
                "max_namespace_per_subsys",
                above("max_namespace_per_subsys", 1)?,
            ),
        ];
        Ok(asked
            .into_iter()
            .filter_map(|(key, is)| is.then_some(key))
            .collect())
    }

    pub fn authenticate(self) -> Result<bool> {
        let given = self.parsed("authenticate", "true or false")?;
        Ok(given.is_none_or(|Flag(is)| is))
    }

    pub fn format_options(self) -> Result<FormatOptions> {
        let reserved_blocks = self.parsed("tune2fs_reserved_blocks", "a percentage")?;
        if reserved_blocks.is_some_and(|percent| !(0.0..=50.0).contains(&percent)) {
            return Err(invalid("tune2fs_reserved_blocks must be from 0 to 50"));
        }
        let unit = self.text("xfs_su").map(stripe_unit).transpose()?;
        let width = self.parsed::<std::num::NonZeroU32>("xfs_sw", "a number from 1")?;
        if unit.is_some() != width.is_some() {
            return Err(invalid("give both xfs_su and xfs_sw, or neither"));
        }
        Ok(FormatOptions {
            reserved_blocks,
            stripe: unit.zip(width.map(u32::from)),
        })
    }

    fn check(self) -> Result<()> {
        let is_known = |key: &&String| KNOWN.contains(&key.as_str()) || key.starts_with(RESERVED);
        if let Some(key) = self.0.keys().find(|key| !is_known(key)) {
            return Err(invalid(format!(
                "there is no parameter {key:?}; there are {}",
                KNOWN.join(", ")
            )));
        }
        let mut fabrics = self.text("fabric").unwrap_or("tcp").split(',');
        if !fabrics.any(|fabric| fabric.trim().eq_ignore_ascii_case("tcp")) {
            return Err(invalid("the only fabric that is served is tcp"));
        }
        if self.flag("replicate")? {
            return Err(invalid(
                "replicate is not served; for copies in a cluster set its stripe, and for copies in \
                 another the annotation storage.simplyblock.io/replication-policy",
            ));
        }
        self.authenticate()?;
        self.format_options().map(drop)
    }

    fn flag(self, key: &str) -> Result<bool> {
        Ok(self
            .parsed(key, "true or false")?
            .is_some_and(|Flag(is)| is))
    }

    /// The first that is there, by its present spelling or an older one.
    fn annotation<T: FromStr>(self, names: &[&str], what: &str) -> Result<Option<T>> {
        let spellings = |prefix| names.iter().map(move |name| format!("{prefix}/{name}"));
        let mut keys = spellings("simplyblock.io").chain(spellings("simplybk"));
        let key = keys.find(|key| self.text(key).is_some());
        key.map_or(Ok(None), |key| self.parsed(&key, what))
    }

    fn placement(self) -> Result<Placement> {
        let follows_pod = self.annotation(&["pod-affinity"], "true or false")?;
        let worker = self
            .text(SELECTED_WORKER)
            .filter(|_| follows_pod.is_some_and(|Flag(is)| is));
        Ok(Placement {
            node: self.annotation(&["selected-storage-node", "host-id"], "a node's UUID")?,
            preferred_node: self.annotation(&["placement-hint"], "a node's UUID")?,
            preferred_host: worker.map(str::to_owned),
        })
    }
}

/// To `mkfs.xfs`, `16k` is binary.
fn stripe_unit(text: &str) -> Result<u64> {
    let is_bare = text.ends_with(['k', 'K', 'm', 'M']);
    let size = format!("{text}{}", if is_bare { "i" } else { "" })
        .parse()
        .ok();
    let bytes = size
        .map(|Size(bytes)| bytes)
        .filter(|bytes| *bytes > 0 && bytes.is_multiple_of(4096));
    bytes.ok_or_else(|| invalid(format!("xfs_su must be a multiple of 4k, not {text:?}")))
}

fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    Some(value).filter(|value| *value != T::default())
}

fn invalid(message: impl Into<String>) -> Status {
    Status::invalid_argument(message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn map(value: Value) -> Map {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_claim_tightens_its_class_in_any_spelling_and_lifts_nothing() {
        let id = uuid::Uuid::max();
        let class = map(json!({
            "pool_name": " gold ", "encryption": "True", "fabric": "TCP", "max_size": "10 gi",
            "qos_rw_iops": "100", "qos_r_mbytes": "5", "qos_w_mbytes": "6", "qos_rw_mbytes": "0",
            "tune2fs_reserved_blocks": "", "csi.storage.k8s.io/pvc/name": "data",
        }));
        let claim = map(json!({
            "simplyblock.io/qos-rw-iops": "0", "simplybk/qos-rw-iops": "9", "simplybk/qos-r-mbytes": "4",
            "simplyblock.io/qos-w-mbps": "7", "simplyblock.io/qos-rw-mbps": "8",
            "simplybk/host-id": id, "simplyblock.io/lvol-id": id.to_string().to_uppercase(),
            "simplyblock.io/pod-affinity": "true", SELECTED_WORKER: "w1",
        }));
        let expected = json!({
            "pool": "gold", "size": 0, "maxSize": "10Gi", "encryption": true, "uuid": id,
            "qos": {"iops": 100, "throughput": {"read": 4_000_000, "write": 6_000_000, "readWrite": 8_000_000}},
            "placement": {"node": id, "preferredHost": "w1"},
        });
        assert_eq!(json!(Parameters(&class).spec(&claim).unwrap()), expected);
    }

    #[test]
    fn a_bad_parameter_is_refused_by_name() {
        for (key, value) in [
            ("encrypton", "true"),
            ("encryption", "maybe"),
            ("qos_rw_iops", "-1"),
            ("qos_w_mbytes", "1,5"),
            ("max_size", "big"),
            ("min_legs", "0"),
            ("min_legs", "4"),
            ("authenticate", "maybe"),
            ("fabric", "rdma"),
            ("replicate", "True"),
            ("pool_name", ""),
            ("xfs_su", "16k"),
            ("xfs_su", "16k,file"),
            ("tune2fs_reserved_blocks", "NaN"),
        ] {
            let mut class = map(json!({"pool_name": "gold"}));
            class.insert(key.to_owned(), value.to_owned());
            let refusal = Parameters(&class).spec(&Map::new()).unwrap_err();
            assert!(refusal.message().contains(key), "{key}: {refusal}");
        }
    }

    #[test]
    fn a_reserve_of_zero_is_not_the_default() {
        let class = map(
            json!({"tune2fs_reserved_blocks": "0", "xfs_su": "16k", "xfs_sw": "2", "compression": "True", "max_namespace_per_subsys": "1"}),
        );
        let format_options = Parameters(&class).format_options().unwrap();
        assert_eq!(
            (format_options.reserved_blocks, format_options.stripe),
            (Some(0.0), Some((16384, 2)))
        );
        assert_eq!(Parameters(&class).ignored().unwrap(), ["compression"]);
    }
}
