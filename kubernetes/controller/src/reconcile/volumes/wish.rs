//! What a Volume and its pool ask of an agent. Nothing here looks beyond its arguments.

use davit_api::{
    ALLOCATION_UNIT, Authentication, HostNqn, Limits, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Replica,
    Size, Throughput,
};
use davit_resources::{Bytes, Reason as Obstacle, StorageClusterSpec, StoragePoolSpec, VolumeSpec};
use k8s_openapi::jiff::SignedDuration;

use super::authentication::ClientSecrets;
use super::hitch::{Hitch, hitch};
use crate::reconcile::cluster;

/// All that can be changed in a volume, but its size.
#[derive(Debug)]
pub struct Wish {
    pub hosts: Vec<HostNqn>,
    pub secrets: ClientSecrets,
    pub qos: Limits,
    pub replica: Replica,
    /// What is wrong with the parts that are left out. A bad one never keeps a client from being cut off.
    pub flaw: Option<Hitch>,
}

impl Wish {
    /// `members` are the NQNs of those of the pool's `allowedNodes` that exist. A claim's volume or
    /// a standby never admits them all, since a worker that it was taken from may have writes waiting.
    pub fn new(
        spec: &VolumeSpec,
        pool: &StoragePoolSpec,
        members: &[String],
        is_claimed: bool,
    ) -> Self {
        let is_closed = !pool.allowed_nodes.is_empty();
        let mut named: Vec<_> = spec
            .allowed_hosts
            .iter()
            .chain(spec.attachments.values())
            .collect();
        let is_for_all = named.is_empty() && !is_claimed && spec.standby != Some(true);
        if is_for_all && members.len() <= MAX_ALLOWED_HOSTS {
            named.extend(members);
        }
        let (mut hosts, mut flaw) = (Vec::new(), None);
        for name in named {
            match name.parse::<HostNqn>() {
                Err(error) => flaw = Some(hitch(Obstacle::InvalidSpec, error)),
                Ok(host) if hosts.contains(&host) => {}
                Ok(host) if is_closed && !members.iter().any(|it| it == host.as_str()) => {
                    flaw = Some(hitch(
                        Obstacle::HostsRefused,
                        format!("{} is none of the pool's allowedNodes", host.as_str()),
                    ));
                }
                Ok(_) if hosts.len() == MAX_ALLOWED_HOSTS => {
                    flaw = Some(hitch(
                        Obstacle::HostsRefused,
                        format!("a volume admits at most {MAX_ALLOWED_HOSTS} hosts"),
                    ));
                }
                Ok(host) => hosts.push(host),
            }
        }
        let qos = limits(spec).unwrap_or_else(|why| {
            flaw = Some(why);
            Limits::default()
        });
        Self {
            secrets: ClientSecrets::None,
            hosts,
            qos,
            replica: Replica {
                standby: spec.standby == Some(true),
                spare_ids: spec.spare_ids == Some(true),
                term: spec.term.unwrap_or(0),
            },
            flaw,
        }
    }

    pub fn is_met_by(&self, volume: &davit_api::Volume) -> bool {
        let is_plain = matches!(self.secrets, ClientSecrets::None);
        let fingerprints = self.secrets.fingerprint().zip(volume.dhchap_id.as_ref());
        self.hosts
            .iter()
            .map(HostNqn::as_str)
            .eq(&volume.allowed_hosts)
            && is_plain == (volume.authentication == Authentication::None)
            && fingerprints.is_none_or(|(wished, found)| wished == *found)
            && self.qos == volume.qos
            && self.replica == volume.replica
    }
}

/// The size that a volume of `present` bytes is to have. Lowering a bound takes nothing from it.
pub fn size(spec: &VolumeSpec, pool: &StoragePoolSpec, present: u64) -> Result<u64, Hitch> {
    let out_of_range = |why| Err(hitch(Obstacle::SizeOutOfRange, why));
    let wished = bytes(Some(&spec.size))?.0;
    if !(1..=MAX_VOLUME_SIZE).contains(&wished) {
        return out_of_range(format!(
            "size must be between 1 byte and {}",
            Size(MAX_VOLUME_SIZE)
        ));
    }
    let size = wished.next_multiple_of(ALLOCATION_UNIT);
    if size < present {
        return out_of_range(format!("the volume has {present} bytes and cannot shrink"));
    }
    let of_pool = pool_bound(pool.logical_volume_max_size.as_deref())?;
    for (bound, name) in [
        (bytes(spec.max_size.as_ref())?.0, "maxSize"),
        (of_pool, "the pool's logicalVolumeMaxSize"),
    ] {
        if bound > 0 && wished > bound && size > present {
            return out_of_range(format!(
                "{} is more than {name} of {}",
                Size(size),
                Size(bound)
            ));
        }
    }
    Ok(size)
}

pub fn is_smaller(spec: &VolumeSpec, size: u64) -> bool {
    (spec.size.parse()).is_ok_and(|it| it.0.saturating_add(ALLOCATION_UNIT) <= size)
}

/// How many each of the cluster's volumes is to have.
pub fn legs(cluster: &StorageClusterSpec) -> usize {
    1 + cluster::stripe(cluster).1.clamp(0, 2).unsigned_abs() as usize
}

pub fn rebuild_after(cluster: Option<&StorageClusterSpec>) -> SignedDuration {
    let given = cluster.and_then(|it| it.rebuild_after.as_ref()?.trim().parse().ok());
    given.unwrap_or(SignedDuration::from_mins(10))
}

/// 0 is none.
pub fn pool_bound(text: Option<&str>) -> Result<u64, Hitch> {
    let size = text
        .filter(|it| !it.trim().is_empty())
        .map(str::parse::<Size>)
        .transpose();
    Ok(size
        .map_err(|error| hitch(Obstacle::PoolNotReady, error))?
        .unwrap_or_default()
        .0)
}

fn limits(spec: &VolumeSpec) -> Result<Limits, Hitch> {
    const LEAST_RATE: Size = Size(64 << 10);
    let qos = spec.qos.clone().unwrap_or_default();
    let rates = qos.throughput.unwrap_or_default();
    let rate = |rate: Option<Bytes>| match bytes(rate.as_ref())? {
        rate if (Size(1)..LEAST_RATE).contains(&rate) => Err(hitch(
            Obstacle::InvalidSpec,
            format!("qos.throughput is in bytes a second, and at least {LEAST_RATE}"),
        )),
        rate => Ok(rate),
    };
    Ok(Limits {
        iops: qos.iops.unwrap_or_default().unsigned_abs(),
        throughput: Throughput {
            read: rate(rates.read)?,
            write: rate(rates.write)?,
            read_write: rate(rates.read_write)?,
        },
    })
}

fn bytes(given: Option<&Bytes>) -> Result<Size, Hitch> {
    let size = given.map(Bytes::parse).transpose();
    Ok(size
        .map_err(|error| hitch(Obstacle::InvalidSpec, error))?
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pool_with_allowed_nodes_admits_no_other_host() {
        let nqn = |name: &str| format!("nqn.2026-01.com.example:{name}");
        let pool =
            from_value(json!({"clusterName": "c", "dhchap": true, "allowedNodes": ["a", "b"]}))
                .unwrap();
        let wish = |named: &[&str], members: &[&str]| {
            let spec = VolumeSpec {
                allowed_hosts: named.iter().map(|it| nqn(it)).collect(),
                ..VolumeSpec::default()
            };
            let wish = Wish::new(
                &spec,
                &pool,
                &members.iter().map(|it| nqn(it)).collect::<Vec<_>>(),
                false,
            );
            let hosts: String = wish
                .hosts
                .iter()
                .filter_map(|it| it.as_str().chars().last())
                .collect();
            (hosts, wish.flaw.is_some())
        };
        assert_eq!(wish(&[], &["a", "b"]), ("ab".to_owned(), false));
        assert_eq!(wish(&["b", "b\n"], &["a", "b"]), ("b".to_owned(), false));
        assert_eq!(wish(&["b", "c"], &["a", "b"]), ("b".to_owned(), true));
        assert_eq!(wish(&["c"], &[]), (String::new(), true));
        let of_a_claim = Wish::new(&VolumeSpec::default(), &pool, &[nqn("a")], true);
        assert_eq!(of_a_claim.hosts, []);
        let standby = VolumeSpec {
            standby: Some(true),
            ..VolumeSpec::default()
        };
        assert_eq!(Wish::new(&standby, &pool, &[nqn("a")], false).hosts, []);
    }

    #[test]
    fn a_size_is_bounded_only_when_it_grows() {
        let pool = from_value(json!({"clusterName": "c", "logicalVolumeMaxSize": "4 mi"})).unwrap();
        let mebibytes = |wished: &str, present: u64| {
            let spec = from_value(json!({"pool": "p", "size": wished})).unwrap();
            size(&spec, &pool, present << 20).ok().map(|it| it >> 20)
        };
        assert_eq!(
            [mebibytes("1", 0), mebibytes("4Mi", 1), mebibytes("8Mi", 8)],
            [Some(1), Some(4), Some(8)]
        );
        assert_eq!(
            [
                mebibytes("0", 0),
                mebibytes("5Mi", 4),
                mebibytes("1Mi", 2),
                mebibytes("99999999P", 0)
            ],
            [None; 4]
        );
    }
}
