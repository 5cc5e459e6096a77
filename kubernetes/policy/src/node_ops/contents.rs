//! What lies on a node, and which of that keeps the node from being removed or erased.

use regex::Regex;
use uuid::Uuid;

use crate::node::stop::is_last_leg;
use crate::placement::{Site, destinations};
use crate::volume::Leg;
use crate::{Cause, Outcome, Reason, some_of};

/// The volumes that an operation asks to have deleted instead of moved. By default there are none.
#[derive(Default)]
pub struct SystemVolumes(Option<Regex>);

impl SystemVolumes {
    pub fn new(pattern: Option<&str>) -> Result<Self, Outcome> {
        // A blank pattern would match every volume.
        let regex = pattern.filter(|it| !it.trim().is_empty()).map(Regex::new);
        let invalid = |error| Outcome::aborted(format!("`drain.systemVolumeFilterRegex`: {error}"));
        regex.transpose().map(Self).map_err(invalid)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.as_ref().is_some_and(|it| it.is_match(name))
    }
}

#[derive(Default)]
pub struct NodeContents {
    pub node: Uuid,
    pub system: SystemVolumes,
    /// Those with a leg on it.
    pub volumes: Vec<HostedVolume>,
    /// The snapshots whose volume is gone or elsewhere, so that no leg takes them along.
    pub orphans: Vec<HostedOrphan>,
    /// What its agent has and no object stands for, by name and UUID.
    pub unmanaged_volumes: Vec<(String, Uuid)>,
    pub unmanaged_snapshots: Vec<String>,
}

#[derive(Default)]
pub struct HostedVolume {
    pub name: String,
    pub legs: Vec<Leg>,
    pub pinned_to: Option<Uuid>,
    /// It has a claim, or is attached.
    pub is_claimed: bool,
}

pub struct HostedOrphan {
    pub name: String,
    /// A node that is online has it too, and is listed. One that is being removed is not.
    pub has_spare: bool,
    /// It has too few copies elsewhere, and a node can take one.
    pub is_moving: bool,
}

impl NodeContents {
    /// A claim's volume is never a system volume, whatever its name.
    pub fn must_move(&self, volume: &HostedVolume) -> bool {
        volume.is_claimed || !self.system.matches(&volume.name)
    }

    pub fn to_move(&self) -> impl Iterator<Item = &HostedVolume> {
        self.volumes.iter().filter(|it| self.must_move(it))
    }

    pub fn removal_blocker(&self) -> Option<Cause> {
        let pinned = self.to_move().filter(|it| it.pinned_to == Some(self.node));
        let pins = "change or remove the pins of these volumes";
        let unmanaged = "no object stands for these, so delete them on the agent";
        let last = "this is the last copy of these snapshots, and it cannot be read or no node can take it";
        listing(
            Reason::PinnedVolumeBlocking,
            pins,
            pinned.map(|it| &it.name),
        )
        .or_else(|| listing(Reason::UnmanagedVolumeBlocking, unmanaged, self.unmanaged()))
        .or_else(|| listing(Reason::SnapshotBlocking, last, self.last_copies()))
    }

    pub fn without_target(&self, sites: &[Site]) -> Option<Cause> {
        let stuck = self
            .to_move()
            .filter(|it| destinations(sites, &it.legs, self.node).is_empty());
        let (names, text) = (stuck.map(|it| &it.name), "no node can take a leg of");
        listing(Reason::DrainNoMigrationTarget, text, names)
    }

    /// All that would be lost with the node's drives.
    pub fn only_here(&self, is_down: impl Fn(Uuid) -> bool) -> Vec<String> {
        let last = (self.volumes.iter()).filter(|it| is_last_leg(&it.legs, self.node, &is_down));
        let all = last.map(|it| &it.name).chain(self.last_copies());
        all.chain(self.unmanaged()).cloned().collect()
    }

    /// Waits while any of these snapshots is being copied to another node.
    pub fn await_snapshots(&self, those: impl Fn(&HostedOrphan) -> bool) -> Result<(), Outcome> {
        let moving = self.orphans.iter().filter(|it| it.is_moving && those(it));
        match some_of(moving.map(|it| it.name.as_str())) {
            Some(names) => Err(Outcome::progressing(format!(
                "snapshots yet to move: {names}"
            ))),
            None => Ok(()),
        }
    }

    /// The snapshots that no other node has or can get.
    fn last_copies(&self) -> impl Iterator<Item = &String> {
        let last = (self.orphans.iter()).filter(|it| !it.has_spare && !it.is_moving);
        last.map(|it| &it.name)
    }

    fn unmanaged(&self) -> impl Iterator<Item = &String> {
        let volumes = self.unmanaged_volumes.iter().map(|(name, _)| name);
        (volumes.filter(|name| !self.system.matches(name))).chain(&self.unmanaged_snapshots)
    }
}

fn listing<'a>(
    reason: Reason,
    text: &str,
    names: impl Iterator<Item = &'a String>,
) -> Option<Cause> {
    let names: Vec<_> = names.map(String::as_str).collect();
    (!names.is_empty()).then(|| reason.because(format!("{text}: {}", names.join(", "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(filter: &str, name: &str) -> NodeContents {
        NodeContents {
            node: Uuid::max(),
            system: SystemVolumes::new(Some(filter)).unwrap(),
            volumes: vec![HostedVolume {
                name: name.to_owned(),
                ..HostedVolume::default()
            }],
            ..NodeContents::default()
        }
    }

    #[test]
    fn a_filter_takes_only_what_it_names_and_no_claims_volume() {
        assert_eq!(contents(" ", "sb-fio-baseline-1").to_move().count(), 1);
        let mut named = contents("^sb-", "sb-fio-baseline-1");
        assert_eq!(named.to_move().count(), 0);
        named.volumes[0].is_claimed = true;
        assert_eq!(named.to_move().count(), 1);
        assert!(SystemVolumes::new(Some("(")).is_err());
    }

    #[test]
    fn a_pin_blocks_only_its_own_node_and_a_system_volume_none() {
        let blocker = |name: &str, pin: Uuid, unmanaged: &str| {
            let mut contents = contents("^sys", name);
            contents.volumes[0].pinned_to = Some(pin);
            contents.unmanaged_volumes = vec![(unmanaged.to_owned(), Uuid::nil())];
            contents.removal_blocker().map(|it| it.reason)
        };
        let here = Uuid::max();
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
