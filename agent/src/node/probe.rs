//! Looking at drives that may never answer, without holding up their node.

use std::collections::HashMap;
use std::time::Duration;

use davit_host::drive;
use davit_sidecar_protocol::DriveLocation;
use tokio::task::{JoinHandle, block_in_place, spawn_blocking};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::state::Unavailable;
use super::{NodeGuard, drives};
use crate::state::record::{DriveRecord, Locator, NodeRecord};
use crate::sync::lock;

/// A drive that takes longer joins its node once it has answered.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A change is undone if a drive is absent, so a disk gets the time to spin up.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);

type Prepared = Result<DriveLocation, Unavailable>;

/// Those that ran out of time, by drive. Each holds a thread, so a drive has at most one.
pub(super) type Probes = HashMap<Uuid, JoinHandle<Option<Prepared>>>;

impl NodeGuard {
    /// Prepares each of the node's drives that the sidecar lacks.
    pub(super) async fn prepare_drives<'a>(
        &self,
        record: &'a NodeRecord,
    ) -> Vec<(&'a DriveRecord, Prepared)> {
        let now = Instant::now();
        let limit = record
            .change
            .as_ref()
            .map_or(PROBE_TIMEOUT, |_| CHANGE_TIMEOUT);
        let mut earlier = std::mem::take(&mut *lock(&self.probes));
        let lacking = (record.config.drives.iter()).filter(|it| !self.state().has_loaded(it.id));
        let probes: Vec<_> = lacking
            .map(|drive| match earlier.remove(&drive.id) {
                Some(probe) => (drive, probe, now),
                None => (drive, start(record, drive), now + limit),
            })
            .collect();

        let mut results = Vec::new();
        for (drive, mut probe, deadline) in probes {
            let prepared = match timeout_at(deadline, &mut probe).await {
                Ok(Ok(Some(prepared))) => prepared,
                Ok(_) => {
                    block_in_place(|| drives::prepare(self.name.as_str(), &record.config, drive))
                }
                Err(_) => {
                    lock(&self.probes).insert(drive.id, probe);
                    Err(Unavailable::Unusable("it does not answer".to_owned()))
                }
            };
            results.push((drive, prepared));
        }
        results
    }
}

/// A PCIe drive is only read here. Binding it must not outlast the node's lock.
fn start(record: &NodeRecord, drive: &DriveRecord) -> JoinHandle<Option<Prepared>> {
    let (name, config, drive) = (record.name.clone(), record.config.clone(), drive.clone());
    spawn_blocking(move || match &drive.locator {
        Locator::Path { .. } => Some(drives::prepare(name.as_str(), &config, &drive)),
        Locator::Pcie { .. } => {
            let (path, kind) = drive.locator.in_kernel().ok()?;
            let _prepare_says_why = drive::verify(&path, kind, drive.id);
            None
        }
    })
}
