//! The sidecar, its two drives, and the model of what is on them.

use std::collections::BTreeMap;
use std::path::Path;

use davit_api::DataKey;
use davit_sidecar_protocol::{Command, DesiredVolume, DriveSource, DriveState, VolumeSettings};
use davit_tests::{Initiator, MIB, Sidecar, VolatileDrive};
use fastrand::Rng;
use uuid::Uuid;

use crate::content::{Content, Stamp};

/// The chunks that are used, on both sides of an edge between two nodes of a map.
pub const CLUSTERS: [usize; 6] = [0, 1, 2, 511, 512, 513];

pub struct World {
    pub sidecar: Sidecar,
    pub drives: [VolatileDrive; 2],
    pub sources: Vec<DriveSource>,
    pub rng: Rng,
    pub seed: u64,
    pub volumes: BTreeMap<Uuid, Item>,
    pub snapshots: BTreeMap<Uuid, Item>,
    pub clients: BTreeMap<Uuid, Initiator>,
    /// What the call that the cut interrupted would have made true.
    pub interrupted: Option<Change>,
    pub last_stamp: Stamp,
    pub tally: BTreeMap<&'static str, u32>,
    pub history: Vec<String>,
}

#[derive(Clone)]
pub struct Item {
    pub content: Content,
    pub clusters: usize,
    pub encrypted: bool,
    /// The volume itself, or the one that the snapshot was taken of.
    pub volume: Uuid,
}

pub enum Change {
    Volume(Uuid, Item),
    Snapshot(Uuid, Item),
    Deleted(Uuid),
    Grown(Uuid, usize),
    Reverted(Uuid, Content),
}

impl World {
    pub fn with_programs(seed: u64, programs: &Path) -> Self {
        let drives = [(); 2].map(|()| VolatileDrive::new(80 * MIB));
        let sidecar = Sidecar::start(
            programs,
            if seed.is_multiple_of(4) {
                &[0, 1]
            } else {
                &[1]
            },
        );
        let sources = (1..)
            .zip(&drives)
            .map(|(id, drive)| sidecar.label(&drive.path(), Uuid::from_u128(id)))
            .collect();
        let world = Self {
            sidecar,
            drives,
            sources,
            rng: Rng::with_seed(seed),
            seed,
            volumes: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            clients: BTreeMap::new(),
            interrupted: None,
            last_stamp: 0,
            tally: BTreeMap::new(),
            history: Vec::new(),
        };
        world.open_drives();
        world
    }

    pub fn open_drives(&self) {
        self.sidecar
            .call(&Command::OpenDrives {
                map_cache: Some(1 << 20),
                drives: self.sources.clone(),
                discard: Vec::new(),
            })
            .unwrap();
    }

    pub fn has_power(&self) -> bool {
        self.drives.iter().all(VolatileDrive::has_power)
    }

    pub fn put_volume(
        &self,
        uuid: Uuid,
        item: &Item,
        drive: usize,
        origin: Option<Uuid>,
    ) -> Command {
        Command::PutVolume(DesiredVolume {
            uuid,
            name: uuid.to_string(),
            drive: self.sources[drive].id,
            size: (item.clusters * MIB) as u64,
            allowed_hosts: Vec::new(),
            settings: VolumeSettings {
                origin,
                wrapped_key: item.encrypted.then(|| "key".into()),
                ..VolumeSettings::default()
            },
            must_exist: self.volumes.contains_key(&uuid),
        })
    }

    /// Fails only when the power has gone.
    pub fn connect(&self, uuid: Uuid) -> Option<Initiator> {
        self.sidecar
            .call(&Command::Unlock {
                volume: uuid,
                key: DataKey([[1; 32], [2; 32]]),
            })
            .ok()?;
        let volume = self.sidecar.volume(uuid);
        let connect = || Initiator::connect_as(&volume, "nqn.2026-12.internal.davit:model");
        // After a loss of writes, the host's old controller is refused first.
        connect().or_else(|_| connect()).ok()
    }

    pub fn assert_no_space_leaks(&mut self) {
        self.clients.clear();
        let volumes = self.volumes.keys().map(|uuid| Command::DeleteVolume {
            uuid: *uuid,
            force: true,
        });
        let mut commands: Vec<_> = volumes
            .chain(
                self.snapshots
                    .keys()
                    .map(|uuid| Command::DeleteSnapshot { uuid: *uuid }),
            )
            .collect();
        self.rng.shuffle(&mut commands);
        commands
            .iter()
            .for_each(|command| drop(self.sidecar.call(command).unwrap()));
        for drive in self.sidecar.status().drives {
            assert!(
                matches!(drive.state, DriveState::Online { capacity, free } if capacity == free),
                "{drive:?}"
            );
        }
    }
}

impl Item {
    pub fn used_clusters(&self) -> Vec<usize> {
        CLUSTERS
            .into_iter()
            .filter(|cluster| *cluster < self.clusters)
            .collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let last = &self.history[self.history.len().saturating_sub(30)..];
            eprintln!("--- seed {} ended with:\n{}", self.seed, last.join("\n"));
        }
    }
}
