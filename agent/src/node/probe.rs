//! Looking at drives that may never answer, without holding up their node.

use std::collections::HashMap;
use std::time::Duration;

use davit_host::drive;
use davit_sidecar_protocol::DriveLocation;
use tokio::task::{JoinHandle, block_in_place, spawn_blocking};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::record::{DriveRecord, NodeRecord, Place};
use super::state::Absence;
use super::{Turn, drives};
use crate::sync::lock;

/// A drive that takes longer joins its node once it has answered.
const LIMIT: Duration = Duration::from_secs(3);
/// A change is undone if a drive is absent, so a disk gets the time to spin up.
const CHANGE_LIMIT: Duration = Duration::from_secs(30);

type Offer = Result<DriveLocation, Absence>;

/// Those that ran out of time, by drive. Each holds a thread, so a drive has at most one.
pub(super) type Probes = HashMap<Uuid, JoinHandle<Option<Offer>>>;

impl Turn {
    /// Offers each of the node's drives that the sidecar lacks.
    pub(super) async fn offer_drives<'a>(
        &self,
        record: &'a NodeRecord,
    ) -> Vec<(&'a DriveRecord, Offer)> {
        let now = Instant::now();
        let limit = record.change.as_ref().map_or(LIMIT, |_| CHANGE_LIMIT);
        let mut earlier = std::mem::take(&mut *lock(&self.probes));
        let lacking = (record.config.drives.iter()).filter(|it| !self.state().has_loaded(it.id));
        let probes: Vec<_> = lacking
            .map(|drive| match earlier.remove(&drive.id) {
                Some(probe) => (drive, probe, now),
                None => (drive, start(record, drive), now + limit),
            })
            .collect();

        let mut offers = Vec::new();
        for (drive, mut probe, deadline) in probes {
            let offer = match timeout_at(deadline, &mut probe).await {
                Ok(Ok(Some(offer))) => offer,
                Ok(_) => {
                    block_in_place(|| drives::offer(self.name.as_str(), &record.config, drive))
                }
                Err(_) => {
                    lock(&self.probes).insert(drive.id, probe);
                    Err(Absence::Unusable("it does not answer".to_owned()))
                }
            };
            offers.push((drive, offer));
        }
        offers
    }
}

/// A PCIe drive is only read here. Binding it must not outlast the node's turn.
fn start(record: &NodeRecord, drive: &DriveRecord) -> JoinHandle<Option<Offer>> {
    let (name, config, drive) = (record.name.clone(), record.config.clone(), drive.clone());
    spawn_blocking(move || match &drive.place {
        Place::Path { .. } => Some(drives::offer(name.as_str(), &config, &drive)),
        Place::Pcie { .. } => {
            let (path, kind) = drive.place.in_kernel().ok()?;
            let _offering_says_why = drive::verify(&path, kind, drive.id);
            None
        }
    })
}
