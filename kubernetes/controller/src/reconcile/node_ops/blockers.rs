//! What keeps a node from being removed, or from being rebuilt on another worker.

use davit_policy::{Cause, Reason};
use davit_resources::{CLAIMED, StorageNodeOpsSpec, Volume};
use kube::ResourceExt;
use regex::Regex;
use uuid::Uuid;

use super::holdings::Holdings;
use crate::reconcile::node::stopping;
use crate::reconcile::volumes::spread::{self, Site};

/// The volumes that the operation asks to have deleted instead of moved. By default there are none.
pub struct SystemVolumes(Option<Regex>);

impl SystemVolumes {
    pub fn of(spec: &StorageNodeOpsSpec) -> Result<Self, String> {
        let given = spec.drain.as_ref();
        let given = given.and_then(|it| it.system_volume_filter_regex.as_deref());
        // A blank one would match every volume.
        let pattern = given.filter(|it| !it.trim().is_empty());
        let regex = pattern.map(Regex::new).transpose();
        (regex.map(Self)).map_err(|error| format!("`drain.systemVolumeFilterRegex`: {error}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.as_ref().is_some_and(|it| it.is_match(name))
    }

    /// A claim's volume is never one, whatever its name.
    fn includes(&self, volume: &Volume) -> bool {
        let is_claimed = volume.finalizers().iter().any(|it| it == CLAIMED);
        self.has(&volume.name_any()) && !is_claimed && volume.spec.attachments.is_empty()
    }

    pub fn others<'a>(&self, holdings: &'a Holdings) -> Vec<&'a Volume> {
        let all = holdings.volumes.iter().map(|it| &**it);
        all.filter(|it| !self.includes(it)).collect()
    }
}

fn naming(reason: Reason, what: &str, names: Vec<String>) -> Option<Cause> {
    (!names.is_empty()).then(|| reason.because(format!("{what}: {}", names.join(", "))))
}

fn those(volumes: &[&Volume], wanted: impl Fn(&Volume) -> bool) -> Vec<String> {
    let chosen = volumes.iter().filter(|it| wanted(it));
    chosen.map(|it| it.name_any()).collect()
}

fn strays(holdings: &Holdings, system: &SystemVolumes) -> Vec<String> {
    let volumes = holdings.stray_volumes.iter().map(|(name, _)| name);
    let all = (volumes.filter(|name| !system.has(name))).chain(&holdings.stray_snapshots);
    all.cloned().collect()
}

pub fn of_removal(holdings: &Holdings, system: &SystemVolumes, node: Uuid) -> Option<Cause> {
    let pinned = those(&system.others(holdings), |it| it.pin() == Some(node));
    let all = [
        (
            Reason::PinnedVolumeBlocking,
            "change or remove the pins of these volumes",
            pinned,
        ),
        (
            Reason::UnmanagedVolumeBlocking,
            "no object stands for these, so delete them on the agent",
            strays(holdings, system),
        ),
        (
            Reason::SnapshotBlocking,
            "this is the last copy of these snapshots, and it cannot be read or no node can take it",
            holdings.last_copies(),
        ),
    ];
    (all.into_iter()).find_map(|(reason, what, names)| naming(reason, what, names))
}

pub fn homeless(volumes: &[&Volume], sites: &[Site], node: Uuid) -> Option<Cause> {
    let names = those(volumes, |it| {
        spread::destinations(sites, it, node).is_empty()
    });
    naming(
        Reason::DrainNoMigrationTarget,
        "no node can take a leg of",
        names,
    )
}

/// All that would be lost with the node's drives.
pub fn only_here(
    holdings: &Holdings,
    system: &SystemVolumes,
    node: Uuid,
    is_down: impl Fn(Uuid) -> bool,
) -> Vec<String> {
    let all: Vec<_> = holdings.volumes.iter().map(|it| &**it).collect();
    let volumes = those(&all, |it| stopping::is_last(it, node, &is_down));
    [volumes, holdings.last_copies(), strays(holdings, system)].concat()
}

#[cfg(test)]
mod tests {
    use davit_resources::Drain;
    use serde_json::json;

    use super::*;

    fn system(pattern: &str) -> Result<SystemVolumes, String> {
        SystemVolumes::of(&StorageNodeOpsSpec {
            drain: Some(Drain {
                system_volume_filter_regex: Some(pattern.to_owned()),
            }),
            ..StorageNodeOpsSpec::default()
        })
    }

    #[test]
    fn a_filter_takes_only_what_it_names_and_no_claims_volume() {
        let mut volume = Volume::new("sb-fio-baseline-1", Default::default());
        assert!(!system(" ").unwrap().includes(&volume));
        assert!(system("^sb-").unwrap().includes(&volume));
        volume.finalizers_mut().push(CLAIMED.to_owned());
        assert!(!system("^sb-").unwrap().includes(&volume));
        assert!(system("(").is_err());
    }

    #[test]
    fn a_pin_blocks_only_its_own_node_and_a_system_volume_none() {
        let (here, system) = (Uuid::max(), system("^sys").unwrap());
        let blocker = |name: &str, pin: Uuid, stray: &str| {
            let spec = json!({"pool": "p", "size": 1, "placement": {"node": pin}});
            let holdings = Holdings {
                volumes: vec![Volume::new(name, serde_json::from_value(spec).unwrap()).into()],
                stray_volumes: vec![(stray.to_owned(), Uuid::nil())],
                ..Holdings::default()
            };
            of_removal(&holdings, &system, here).map(|it| it.reason)
        };
        assert_eq!(
            blocker("v", here, "sys"),
            Some(Reason::PinnedVolumeBlocking)
        );
        assert_eq!(blocker("v", Uuid::nil(), "sys"), None);
        assert_eq!(
            blocker("sys", here, "v"),
            Some(Reason::UnmanagedVolumeBlocking)
        );
    }
}
