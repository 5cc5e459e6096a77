//! A volume that is loaded: its record, and its leg on a drive.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use davit_api::sidecar::{
    self, ALLOCATION_UNIT, MAX_ALLOWED_HOSTS, MAX_VOLUME_SIZE, Refusal, VolumeWish,
};
use davit_format::{BLOCK_SIZE, CLUSTER_SIZE, LegState, Stripe, VolumeRecord};
use uuid::Uuid;

use crate::drive::{Drive, Leg};

const _: () = assert!(ALLOCATION_UNIT == CLUSTER_SIZE);

#[derive(Clone)]
pub struct Volume {
    pub record: VolumeRecord,
    pub drive: Rc<Drive>,
    pub leg: Arc<Leg>,
}

impl Volume {
    pub fn describe(&self) -> sidecar::Volume {
        let record = self.record.clone();
        sidecar::Volume {
            wish: VolumeWish {
                uuid: record.uuid,
                name: record.name,
                drive: self.drive.id,
                size: record.size,
                allowed_hosts: record.allowed_hosts,
            },
            nqn: record.nqn,
            serial: record.serial,
            nsid: record.nsid,
            block_size: record.block_size,
            used: self.leg.used(),
            created: record.created,
        }
    }
}

/// The record that fulfils `wish`. An existing volume keeps everything that clients know it by.
pub fn record_for(
    wish: VolumeWish,
    existing: Option<&VolumeRecord>,
    node: Uuid,
) -> Result<VolumeRecord, Refusal> {
    let VolumeWish {
        uuid,
        name,
        size,
        allowed_hosts,
        drive: _,
    } = wish;
    if !(1..=MAX_VOLUME_SIZE).contains(&size) || !size.is_multiple_of(ALLOCATION_UNIT) {
        return Err(Refusal::Malformed(format!(
            "a volume cannot have {size} bytes"
        )));
    }
    if allowed_hosts.len() > MAX_ALLOWED_HOSTS {
        return Err(Refusal::Malformed(format!(
            "more than {MAX_ALLOWED_HOSTS} hosts"
        )));
    }
    match existing {
        Some(existing) if size < existing.size => Err(Refusal::CannotShrink {
            size: existing.size,
        }),
        Some(existing) => Ok(VolumeRecord {
            name,
            size,
            allowed_hosts,
            ..existing.clone()
        }),
        None => Ok(VolumeRecord {
            uuid,
            name,
            nqn: format!("nqn.2026-12.internal.davit:{uuid}"),
            serial: uuid.simple().to_string().chars().take(20).collect(),
            nsid: 1,
            size,
            block_size: BLOCK_SIZE,
            created: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
            stripe: Stripe::SINGLE,
            epoch: 1,
            head: node,
            legs: vec![davit_format::Leg {
                node,
                state: LegState::InSync,
            }],
            allowed_hosts,
        }),
    }
}
