//! Brings the power back, and compares all that the drives hold with the model.

use std::collections::BTreeSet;

use davit_sidecar_protocol::{Command, DriveState};
use davit_tests::MIB;
use uuid::Uuid;

use crate::world::{Change, Item, World};

impl World {
    pub fn recover(&mut self) {
        self.power_cycle();
        // Recovery itself may be cut short.
        while self.rng.u32(..4) == 0 {
            self.drives[self.rng.usize(..2)].cut_power_after(self.rng.u64(..20));
            self.open_drives();
            self.power_cycle();
        }
        self.open_drives();
        let status = self.sidecar.status();
        assert!(
            status
                .drives
                .iter()
                .all(|drive| matches!(drive.state, DriveState::Online { .. })),
            "{:?}",
            status.drives
        );

        let sizes = status
            .volumes
            .iter()
            .map(|volume| (volume.desired.uuid, volume.desired.size));
        let found: BTreeSet<_> = sizes
            .chain(
                status
                    .snapshots
                    .iter()
                    .map(|snapshot| (snapshot.uuid, snapshot.size)),
            )
            .collect();
        self.resolve_interrupted_call(&found);
        let expected = self
            .volumes
            .iter()
            .chain(&self.snapshots)
            .map(|(uuid, item)| (*uuid, (item.clusters * MIB) as u64));
        assert_eq!(found, expected.collect());

        for (uuid, item) in self.volumes.clone() {
            let item = self.read_back(uuid, item);
            self.volumes.insert(uuid, item);
        }
        for (snapshot, item) in self.snapshots.clone() {
            let uuid = Uuid::from_u128(self.rng.u128(..));
            self.history.push(format!("reading snapshot {snapshot}"));
            self.sidecar
                .call(&self.put_volume(uuid, &item, 0, Some(snapshot)))
                .unwrap();
            self.read_back(uuid, item);
            self.sidecar
                .call(&Command::DeleteVolume { uuid, force: true })
                .unwrap();
        }
    }

    /// The drives lose any part of their caches. Nothing that the sidecar does reaches them after
    /// the cut, so closing them is as good as killing it, and much quicker.
    pub fn power_cycle(&mut self) {
        self.clients.clear();
        self.drives
            .iter()
            .for_each(|drive| drive.cut_power_after(0));
        if self.rng.u32(..25) == 0 {
            self.sidecar.restart();
        }
        for source in &self.sources {
            self.sidecar
                .call(&Command::CloseDrive { id: source.id })
                .unwrap();
        }
        let style = self.rng.u32(..4);
        self.history.push(format!("power cut, style {style}"));
        for drive in &self.drives {
            drive.restore_power(|versions| match style {
                0 => 0,
                1 => versions,
                _ => self.rng.usize(..=versions),
            });
        }
    }

    /// An interrupted call has happened whole or not at all.
    fn resolve_interrupted_call(&mut self, found: &BTreeSet<(Uuid, u64)>) {
        let Some(interrupted) = self.interrupted.take() else {
            return;
        };
        let exists = |uuid: &Uuid| found.iter().any(|(known, _)| known == uuid);
        let happened = match &interrupted {
            Change::Volume(uuid, _) | Change::Snapshot(uuid, _) => exists(uuid),
            Change::Deleted(uuid) => !exists(uuid),
            Change::Grown(uuid, clusters) => found.contains(&(*uuid, (clusters * MIB) as u64)),
            Change::Reverted(uuid, content) => {
                let mut client = self.connect(*uuid).unwrap();
                let clusters = self.volumes[uuid].used_clusters();
                clusters.into_iter().all(|cluster| {
                    content
                        .clone()
                        .matches(&mut client, cluster)
                        .unwrap()
                        .is_ok()
                })
            }
        };
        if happened {
            self.apply(interrupted);
        }
    }

    fn read_back(&mut self, uuid: Uuid, mut item: Item) -> Item {
        self.history.push(format!("reading volume {uuid}"));
        let mut client = self.connect(uuid).unwrap();
        for cluster in item.used_clusters() {
            item.content.check(&mut client, cluster).unwrap();
        }
        item
    }
}
