//! The volumes and snapshots of the drives that are online.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::{SnapshotRecord, VolumeRecord};
use davit_mirror::Report;
use davit_sidecar_protocol as sidecar;
use davit_spdk::reactor;
use davit_types::membership::Membership;
use davit_types::mirror::{self, Activity};
use davit_types::{Authentication, Secrets, crypto};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use super::error::{CommandResult, failed};
use super::keyring::Keyring;
use super::{membership, records};
use crate::drive::{Drive, Leg};
use crate::redundancy::{Mirror, StopReason};
use crate::target::{Export, Revoker};
use crate::volume::VolumeIo;

#[derive(Clone)]
pub struct Volume {
    pub record: VolumeRecord,
    pub drive: Rc<Drive>,
    pub leg: Arc<Leg>,
    pub io: Arc<VolumeIo>,
    pub export: Rc<ExportSlot>,
}

impl Volume {
    /// The mirror that runs while the volume has other legs.
    pub fn mirror(&self) -> Option<Arc<Mirror>> {
        self.io.backing.mirror()
    }

    pub fn describe(&self, keyring: &Keyring) -> sidecar::Volume {
        let in_force = self.export.in_force.borrow();
        let record = in_force.as_ref().unwrap_or(&self.record);
        let secrets = keyring.open_dhchap(&record.access);
        let locked = self.io.is_locked() || secrets.is_none();
        let [host, controller] = secrets.unwrap_or_default();
        sidecar::Volume {
            desired: records::desired(record, self.drive.id),
            nqn: record.nqn.clone(),
            serial: record.serial.clone(),
            nsid: record.nsid,
            block_size: record.block_size,
            used: self.leg.usage().own,
            damage: self.leg.damage(),
            created: record.created,
            locked,
            authentication: match (&record.access.host_secret, &record.access.controller_secret) {
                (None, _) => Authentication::None,
                (Some(_), None) => Authentication::Host,
                (Some(_), Some(_)) => Authentication::Mutual,
            },
            dhchap_id: host.map(|host| Secrets { host, controller }.fingerprint()),
            mirror: self.describe_mirror(keyring).map(Box::new),
            loss: (self.record.mirror.as_ref()).and_then(|it| it.loss.try_into().ok()),
            secrets_state: keyring.state(&self.record),
        }
    }

    fn describe_mirror(&self, keyring: &Keyring) -> Option<mirror::Mirror> {
        let peers = self.record.mirror.as_ref()?.peers.clone();
        let alone = || Report {
            membership: membership::load(&self.record).membership,
            activity: Activity {
                serving: true,
                ..Activity::default()
            },
        };
        let report = self.mirror().map_or_else(alone, |it| it.report());
        let secret = keyring.open_mirror(&self.record);
        Some(mirror::Mirror {
            membership: Membership::clone(&report.membership),
            peers,
            secret_id: secret.as_ref().map(crypto::fingerprint),
            activity: report.activity,
        })
    }

    /// Afterwards no I/O of the volume is in flight. If `check` fails, nothing changes.
    pub async fn delete_export(
        &self,
        check: impl FnOnce(&Export) -> CommandResult<()>,
    ) -> CommandResult<()> {
        let mut slot = self.export.lock().await;
        slot.as_ref().map(check).transpose()?;
        match slot.take() {
            Some(export) => (export.delete().await).map_err(failed("withdraw the volume")),
            None => Ok(()),
        }
    }

    /// Afterwards no I/O of the volume is in flight, and its clients wait for it to come back.
    pub async fn unload(&self) -> CommandResult<()> {
        self.stop_mirror().await;
        let mut slot = self.export.lock().await;
        match slot.take() {
            Some(export) => (export.withdraw().await).map_err(failed("withdraw the volume")),
            None => Ok(()),
        }
    }

    /// A fence that holds the export may be waiting for the mirror, so the mirror stops first.
    pub async fn stop_mirror(&self) {
        if let Some(mirror) = self.mirror() {
            mirror.stop(StopReason::Unloaded).await;
        }
    }
}

pub struct ExportSlot {
    /// `None` once the export is withdrawn.
    export: Arc<Mutex<Option<Export>>>,
    pub revoker: Revoker,
    /// The record from before a change that is stored and not yet in force. Reports use this
    /// record, since whoever learns of a fence relies on the last write having ended.
    pub in_force: RefCell<Option<VolumeRecord>>,
}

pub type ExportGuard = OwnedMappedMutexGuard<Option<Export>, Export>;

impl ExportSlot {
    #[expect(clippy::arc_with_non_send_sync, reason = "owned guards need an Arc")]
    pub fn new(export: Export) -> Self {
        Self {
            revoker: export.revoker(),
            export: Arc::new(Mutex::new(Some(export))),
            in_force: RefCell::default(),
        }
    }

    pub async fn lock(&self) -> OwnedMutexGuard<Option<Export>> {
        let guard = Arc::clone(&self.export).lock_owned().await;
        reactor::wake_all();
        guard
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub record: SnapshotRecord,
    pub drive: Rc<Drive>,
}

impl Snapshot {
    pub fn describe(&self) -> sidecar::Snapshot {
        let record = self.record.clone();
        let leg = self.drive.leg(record.uuid);
        let (usage, damage) = leg.map(|it| (it.usage(), it.damage())).unwrap_or_default();
        sidecar::Snapshot {
            uuid: record.uuid,
            name: record.name,
            volume: record.volume,
            volume_name: record.volume_name,
            drive: self.drive.id,
            size: record.size,
            used: usage.own,
            reclaimable: Some(usage.exclusive),
            damage,
            created: record.created,
            wrapped_key: record.encryption.map(|it| it.wrapped_key),
            epoch: record.epoch,
        }
    }
}
