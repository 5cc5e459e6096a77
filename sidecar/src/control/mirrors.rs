//! Commands for mirrors. A volume whose record has no other leg runs no mirror.

use std::ops::Range;
use std::sync::Arc;

use davit_format::{self as format, Record, Secret, VolumeRecord};
use davit_mirror::history::has_diverged;
use davit_mirror::{DriveError, RequestError};
use davit_sidecar_protocol::{self as sidecar, CommandError};
use davit_spdk::reactor;
use davit_types::membership::{LegState, MAX_LEGS, SnapshotId};
use davit_types::mirror::{MirrorSpec, NewLeg, Scrub};
use uuid::Uuid;

use crate::background::{scrub_leg, scrub_mirror};
use crate::node::{
    CommandResult, Keyring, Node, Volume, failed, malformed, membership, not_stored, records,
};
use crate::redundancy::{self, LegCondition, Mirror, Setup};
use crate::target::CNTLID_RANGES;

impl Node {
    pub(super) async fn put_mirror(
        &self,
        uuid: Uuid,
        mut spec: MirrorSpec,
    ) -> CommandResult<sidecar::Volume> {
        spec.check().map_err(malformed)?;
        // Only a mirror that must start needs the export. A fence may hold the export until a
        // running mirror has this membership.
        let is_running = || Ok(self.volume(uuid)?.mirror().is_some());
        let mut export = None;
        let lock = loop {
            let lock = self.locks.lock(uuid).await;
            if export.is_some() || is_running()? {
                break lock;
            }
            drop(lock);
            export = Some(self.lock_export(uuid).await?);
        };
        let (volume, own) = (self.volume(uuid)?, self.launch.node);
        // Reports list legs as the drive does.
        spec.membership.legs.sort_by_key(|leg| leg.slot);
        let (desired, running) = (&spec.membership, volume.mirror());
        if desired.epoch < volume.record.epoch {
            return self.describe(uuid);
        }
        let mismatch = |why: &str| Err(CommandError::ForeignRecord(why.to_owned()));
        let is_newer = desired.epoch > volume.record.epoch;
        if volume.record.mirror.is_none() {
            return Err(no_mirror_secret());
        } else if has_diverged(desired, own, &membership::load(&volume.record).membership) {
            return mismatch("the leg on this node has writes that its history lacks");
        } else if is_newer && desired.size < volume.record.size {
            return Err(CommandError::CannotShrink {
                size: volume.record.size,
            });
        } else if running.is_none() && desired.state(own) != Some(LegState::InSync) {
            return mismatch("its only leg is on this node, and must stay in sync");
        }
        let mut next = volume.record.clone();
        membership::store(&mut next, desired, Some(own));
        records::require_fit(Record::Volume(next))?;
        let volume = self.update_record(uuid, |stored| {
            if running.is_none() && is_newer {
                membership::store(stored, desired, None);
            }
            note_peers(stored, &spec);
        });
        let volume = volume.await?;
        if let Some(export) = export.filter(|_| running.is_none())
            && !volume.record.is_alone_on(self.launch.node)
        {
            // No write may be on its way to the leg unseen when the mirror starts to copy.
            let started = export.while_paused(|| self.start_mirror(&volume, LegCondition::Clean));
            started.await.map_err(failed("pause the volume"))?;
        }
        if let Some((mirror, stored)) = volume.mirror().zip(volume.record.mirror.as_ref()) {
            spec.peers = stored.peers.clone();
            mirror.update(spec);
        }
        drop(lock);
        self.describe(uuid)
    }

    pub(super) fn start_mirror(&self, volume: &Volume, condition: LegCondition) {
        let record = &volume.record;
        let Some((stored, node)) = record.mirror.as_ref().zip(self.this.upgrade()) else {
            return;
        };
        let own = self.snapshots.filter(|it| it.record.volume == record.uuid);
        let setup = Setup {
            volume: record.uuid,
            node: self.launch.node,
            secret: self.keyring.open(&stored.secret),
            leg: Arc::clone(&volume.leg),
            state: membership::load(record),
            peers: stored.peers.clone(),
            snapshots: own
                .iter()
                .map(|it| membership::snapshot_id(&it.record))
                .collect(),
            condition,
        };
        let (mirror, requests) = redundancy::start_mirror(setup, &self.transport);
        volume.io.backing.set_mirror(Some(Arc::clone(&mirror)));
        reactor::spawn(node.follow_mirror(record.uuid, mirror, requests));
    }

    pub(super) async fn snapshot_mirror(
        &self,
        volume: Uuid,
        uuid: Uuid,
    ) -> CommandResult<SnapshotId> {
        let Volume {
            mut record, drive, ..
        } = self.volume(volume)?;
        let mirror = self.serving_mirror(volume)?;
        self.require_room_for_snapshot(volume)?;
        let kept = format::SnapshotEntry(uuid, record.epoch, record.size);
        if let Some(stored) = &mut record.mirror {
            stored.snapshots.push(kept);
        }
        records::require_fit(Record::Volume(record))?;
        let taken = mirror.snapshot(uuid).await;
        taken.map_err(|error| command_error(error, drive.id))
    }

    pub(super) async fn scrub(&self, uuid: Uuid, bytes: Range<u64>) -> CommandResult<Scrub> {
        let volume = self.volume(uuid)?;
        if volume.mirror().is_none() {
            let scrub = scrub_leg(&volume.leg, bytes, volume.record.size).await;
            return scrub.map_err(failed("scrub the volume"));
        }
        let scrub = scrub_mirror(&*self.serving_mirror(uuid)?, bytes).await;
        scrub.map_err(|error| command_error(error, volume.drive.id))
    }

    fn serving_mirror(&self, uuid: Uuid) -> CommandResult<Arc<Mirror>> {
        let mirror = self.volume(uuid)?.mirror();
        mirror
            .filter(|it| it.report().activity.serving)
            .ok_or(CommandError::NotHead)
    }

    /// Stores a change to a volume's record. The caller holds the volume's lock.
    pub(super) async fn update_record(
        &self,
        uuid: Uuid,
        change: impl FnOnce(&mut VolumeRecord),
    ) -> CommandResult<Volume> {
        let volume = self.volume(uuid)?;
        let mut record = volume.record.clone();
        change(&mut record);
        if record == volume.record {
            return Ok(volume);
        }
        records::require_fit(Record::Volume(record.clone()))?;
        let mut volume = self.volume_to_change(uuid).await?;
        (volume.drive.update(&record).await).map_err(not_stored(&volume.drive))?;
        volume.record = record;
        self.insert_volume(volume.clone());
        Ok(volume)
    }

    /// Clients may be waiting for a mirror's change, so this cancels an evacuation of the volume's
    /// drive.
    pub(super) async fn volume_to_change(&self, uuid: Uuid) -> CommandResult<Volume> {
        let drive = self.volume(uuid)?.drive;
        if self.require_not_evacuating(&drive).is_err() {
            self.interrupt_evacuation().await;
        }
        self.volume(uuid)
    }
}

/// Turns a new volume's record into that of a mirror's leg.
pub fn make_leg(
    volume: &mut VolumeRecord,
    leg: &NewLeg,
    node: Uuid,
    keyring: &Keyring,
) -> CommandResult<LegCondition> {
    leg.mirror.check().map_err(malformed)?;
    let desired = &leg.mirror.membership;
    if desired.size != volume.size || desired.head == node || leg.slot >= MAX_LEGS {
        let why = "a new leg has the membership's size and a slot, and is not the head";
        return Err(CommandError::ForeignRecord(why.to_owned()));
    }
    // A client may still hold the controller ids of the leg that had the slot before.
    let cntlid_range =
        leg.slot + MAX_LEGS * (desired.epoch.to_le_bytes()[0] % (CNTLID_RANGES / MAX_LEGS));
    let secret = keyring.wrap(&leg.introduction.secret)?;
    volume.mirror = Some(format::Mirror {
        loss: leg.introduction.loss.map_or(0, u64::from),
        ..new_mirror_record(secret, cntlid_range)
    });
    membership::store(volume, desired, None);
    note_peers(volume, &leg.mirror);
    records::require_fit(Record::Volume(volume.clone()))?;
    Ok(match desired.state(node) {
        Some(LegState::InSync) => LegCondition::Clean,
        _ => LegCondition::Journalled,
    })
}

pub fn no_mirror_secret() -> CommandError {
    CommandError::ForeignRecord("the volume has no mirror secret yet".to_owned())
}

pub fn new_mirror_record(secret: Secret<[u8; 32]>, cntlid_range: u8) -> format::Mirror {
    format::Mirror {
        secret,
        cntlid_range,
        peers: Default::default(),
        snapshots: Vec::new(),
        gaps: Vec::new(),
        joining: None,
        loss: 0,
        journal: None,
    }
}

fn note_peers(volume: &mut VolumeRecord, spec: &MirrorSpec) {
    if let Some(mirror) = &mut volume.mirror {
        mirror.peers.extend(&spec.peers);
        (mirror.peers).retain(|node, _| spec.membership.legs.iter().any(|leg| leg.node == *node));
    }
}

fn command_error(error: RequestError, drive: Uuid) -> CommandError {
    match error {
        RequestError::NotHead => CommandError::NotHead,
        RequestError::Resyncing | RequestError::PastEnd => CommandError::Resyncing,
        RequestError::Drive(DriveError::Full) => CommandError::DriveFull(drive),
        RequestError::Drive(error) => CommandError::Failed(error.to_string()),
    }
}
