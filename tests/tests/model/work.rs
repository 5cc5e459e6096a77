//! The random work. Each step returns `None` if it failed, which only a cut may cause.

use std::ops::Range;
use std::thread;

use davit_sidecar_protocol::{Command, CommandError};
use davit_tests::{BLOCK, Initiator, wait_for};
use uuid::Uuid;

use crate::content::{BLOCKS_PER_CLUSTER, Content, bytes};
use crate::world::{Change, Item, World};

/// With six clusters each, and hidden snapshots, they always fit one drive.
const MOST_VOLUMES: usize = 3;
const MOST_SNAPSHOTS: usize = 4;

impl World {
    pub fn work_until_the_power_goes(&mut self) {
        let operations = if self.rng.bool() {
            self.rng.u64(..25)
        } else {
            self.rng.u64(..150)
        };
        self.drives[self.rng.usize(..2)].cut_power_after(operations);
        for _ in 0..200 {
            if self.step().is_none() {
                assert!(
                    !self.has_power(),
                    "a step failed though the drives have power"
                );
                return;
            }
        }
    }

    fn step(&mut self) -> Option<()> {
        let volume = self.rng.choice(self.volumes.keys().copied());
        let snapshot = self.rng.choice(self.snapshots.keys().copied());
        let room = self.volumes.len() < MOST_VOLUMES;
        match (self.rng.u32(..100), volume, snapshot) {
            (0..4, ..) | (_, None, None) if room => self.create(None),
            (4..10, _, Some(snapshot)) if room => self.create(Some(snapshot)),
            (10..20, Some(volume), _) if self.snapshots.len() < MOST_SNAPSHOTS => {
                self.snapshot(volume)
            }
            (20..27, _, Some(uuid)) => self.call(
                "delete snapshot",
                &Command::DeleteSnapshot { uuid },
                Change::Deleted(uuid),
            ),
            (27..30, Some(uuid), _) => self.call(
                "delete volume",
                &Command::DeleteVolume { uuid, force: true },
                Change::Deleted(uuid),
            ),
            (30..34, _, Some(snapshot)) => self.revert(snapshot),
            (34..38, Some(volume), _) => self.grow(volume),
            (38..40, Some(volume), _) => self.evacuate(volume),
            (40.., Some(volume), _) => self.io(volume),
            _ => Some(()),
        }
    }

    fn note(&mut self, kind: &'static str, detail: String) {
        *self.tally.entry(kind).or_default() += 1;
        self.history.push(format!("{kind} {detail}"));
    }

    fn call(&mut self, kind: &'static str, command: &Command, outcome: Change) -> Option<()> {
        let reply = wait_for("the clients to be gone", || {
            Some(self.sidecar.call(command)).filter(|reply| *reply != Err(CommandError::Connected))
        });
        self.note(kind, format!("{command:?} -> {:?}", reply.as_ref().err()));
        match reply {
            Ok(_) => self.apply(outcome),
            // A cut during an evacuation may leave a snapshot and its volume on two drives.
            Err(CommandError::ForeignSnapshot) => {}
            Err(_) => {
                self.interrupted = Some(outcome);
                return None;
            }
        }
        Some(())
    }

    pub fn apply(&mut self, outcome: Change) {
        match outcome {
            Change::Volume(uuid, item) => drop(self.volumes.insert(uuid, item)),
            Change::Snapshot(uuid, item) => drop(self.snapshots.insert(uuid, item)),
            Change::Deleted(uuid) => drop((
                self.volumes.remove(&uuid),
                self.snapshots.remove(&uuid),
                self.clients.remove(&uuid),
            )),
            Change::Grown(uuid, clusters) => {
                self.volumes.get_mut(&uuid).unwrap().clusters = clusters
            }
            Change::Reverted(uuid, content) => {
                self.volumes.get_mut(&uuid).unwrap().content = content
            }
        }
    }

    fn create(&mut self, origin: Option<Uuid>) -> Option<()> {
        let volume = Uuid::from_u128(self.rng.u128(..));
        let blank = Item {
            content: Content::default(),
            clusters: [2, 3, 513][self.rng.usize(..3)],
            encrypted: self.rng.bool(),
            volume,
        };
        let item = Item {
            volume,
            ..origin.map_or(blank, |origin| self.snapshots[&origin].clone())
        };
        let drive = self.rng.usize(..2);
        let kind = if origin.is_some() { "clone" } else { "create" };
        self.call(
            kind,
            &self.put_volume(volume, &item, drive, origin),
            Change::Volume(volume, item),
        )
    }

    fn snapshot(&mut self, volume: Uuid) -> Option<()> {
        let uuid = Uuid::from_u128(self.rng.u128(..));
        let item = Item {
            content: self.volumes[&volume].content.newest(),
            ..self.volumes[&volume].clone()
        };
        self.call(
            "snapshot",
            &Command::PutSnapshot {
                uuid,
                name: uuid.to_string(),
                volume,
            },
            Change::Snapshot(uuid, item),
        )
    }

    fn revert(&mut self, snapshot: Uuid) -> Option<()> {
        let Item {
            volume, content, ..
        } = self.snapshots[&snapshot].clone();
        if !self.volumes.contains_key(&volume) {
            return Some(());
        }
        self.clients.remove(&volume);
        self.call(
            "revert",
            &Command::Revert {
                volume,
                snapshot,
                // Force could cut off a client whose shutdown is still on its way, and refuse it later.
                force: false,
            },
            Change::Reverted(volume, content),
        )
    }

    fn grow(&mut self, volume: Uuid) -> Option<()> {
        let mut item = self.volumes[&volume].clone();
        item.clusters += [1, 511][self.rng.usize(..2)];
        self.call(
            "grow",
            &self.put_volume(volume, &item, 0, None),
            Change::Grown(volume, item.clusters),
        )
    }

    /// Empties a drive while one volume is in use.
    fn evacuate(&mut self, volume: Uuid) -> Option<()> {
        let drive = self.sources[self.rng.usize(..2)].id;
        let evacuation = thread::spawn(self.sidecar.send(&Command::Evacuate { drive }));
        let mut working = Some(());
        while working.is_some() && !evacuation.is_finished() {
            working = self.io(volume);
        }
        let reply = evacuation.join().unwrap();
        self.note("evacuate", format!("{drive} -> {:?}", reply.as_ref().err()));
        if matches!(reply, Err(CommandError::NoRoom { .. })) {
            return working;
        }
        reply.ok()?;
        let status = self.sidecar.status();
        assert!(
            status
                .volumes
                .iter()
                .all(|volume| volume.desired.drive != drive)
        );
        assert!(
            status
                .snapshots
                .iter()
                .all(|snapshot| snapshot.drive != drive)
        );
        working
    }

    fn io(&mut self, volume: Uuid) -> Option<()> {
        let mut client = self
            .clients
            .remove(&volume)
            .or_else(|| self.connect(volume))?;
        self.io_through(volume, &mut client)?;
        self.clients.insert(volume, client);
        Some(())
    }

    fn io_through(&mut self, volume: Uuid, client: &mut Initiator) -> Option<()> {
        let item = &self.volumes[&volume];
        let cluster = self.rng.choice(item.used_clusters()).unwrap();
        let (first, end) = (
            cluster * BLOCKS_PER_CLUSTER,
            item.clusters * BLOCKS_PER_CLUSTER,
        );
        let span = |start: usize, length: usize| first + start..end.min(first + start + length);
        let few = span(
            [0, 2, 100, 253, 255][self.rng.usize(..5)],
            self.rng.usize(1..3),
        );
        let many = span(
            [0, 0, 2, 254][self.rng.usize(..4)],
            [3, 256, 300, 512][self.rng.usize(..4)],
        );
        let at = |blocks: &Range<usize>| (blocks.start * BLOCK, blocks.len() * BLOCK);
        let kind = [
            "write", "write", "write", "write", "fua", "trim", "zero", "flush", "read",
        ][self.rng.usize(..9)];
        self.last_stamp += 1;
        let stamp = self.last_stamp;
        self.note(
            kind,
            format!("{volume} cluster {cluster} few {few:?} many {many:?} stamp {stamp:#x}"),
        );

        let content = &mut self.volumes.get_mut(&volume).unwrap().content;
        match kind {
            "write" | "fua" => content.attempt(few.clone(), stamp),
            "trim" | "zero" => content.attempt(many.clone(), 0),
            _ => {}
        }
        match kind {
            "write" => client.write(at(&few).0, &bytes(stamp, few)),
            "fua" => client
                .write_durably(at(&few).0, &bytes(stamp, few.clone()))
                .map(|()| content.flushed(few)),
            "trim" => client.trim(&[at(&many)]),
            "zero" => client.write_zeroes(at(&many).0, at(&many).1),
            "flush" => client.flush().map(|()| content.flushed(0..end)),
            _ => content.newest().check(client, cluster),
        }
        .ok()
    }
}
