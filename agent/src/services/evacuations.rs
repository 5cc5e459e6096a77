//! Emptying a drive and taking it out. The sidecar copies; the agent watches without the node's lock.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{Name, NodeStatus, Operation, Progress, Size, VolumeStatus};
use davit_sidecar_protocol::{Command, CommandError};
use davit_state_files as files;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Error, Nodes, Registry, Result};
use crate::node::{self, Node, State};
use crate::sidecar::{Sidecar, SidecarError};
use crate::sync::{NameLocks, lock};
use crate::tasks::{TaskHandle, Tasks};

/// Names the drive, in its node's folder, from before the first copy until the task ends.
const INTENT_FILE: &str = "evacuation.json";
const PROGRESS_POLL: Duration = Duration::from_millis(100);
/// The copy itself may be what kills the sidecar.
const MAX_CRASHES: u32 = 5;

pub struct Evacuations {
    registry: Arc<Registry>,
    nodes: Arc<Nodes>,
    /// A node evacuates one drive at a time.
    node_names: NameLocks,
    drives: Mutex<BTreeSet<Uuid>>,
}

impl Evacuations {
    pub fn new(registry: &Arc<Registry>, nodes: &Arc<Nodes>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            nodes: nodes.clone(),
            node_names: NameLocks::default(),
            drives: Mutex::default(),
        })
    }

    /// The drives that are being emptied, and so take no new volumes.
    pub fn drives(&self) -> BTreeSet<Uuid> {
        lock(&self.drives).clone()
    }

    /// Goes on with the evacuations that an earlier agent began.
    pub fn resume(self: &Arc<Self>, tasks: &Tasks) {
        for node in self.registry.nodes() {
            match files::read(&node.folder.join(INTENT_FILE)) {
                Ok(None) => {}
                Ok(Some(drive)) => {
                    let (this, name) = (self.clone(), node.name.clone());
                    tasks.spawn(Operation::EvacuateDrive, name, async move |name, task| {
                        await_online(&node, &task, |state| !state.record.frozen).await;
                        this.evacuate(name, drive, task).await
                    });
                }
                Err(error) => tracing::error!(%error, "cannot resume an evacuation"),
            }
        }
    }

    pub async fn evacuate(&self, name: Name, drive: Uuid, task: TaskHandle) -> Result<()> {
        let node = self.registry.node(&name)?;
        let has_drive = || node.config().drive(drive).is_some();
        let had_drive = has_drive();
        let _one_at_a_time = self.node_names.lock(&name).await;
        if had_drive && !has_drive() {
            // This call repeated the one that it waited for.
            return Ok(());
        }
        let outcome = match self.empty(&node, drive, &task).await {
            Ok(()) => self.nodes.remove_drive(name, drive, task).await,
            failed => failed,
        };
        lock(&self.drives).remove(&drive);
        outcome.and(files::remove(&node.folder.join(INTENT_FILE)).map_err(Error::from))
    }

    async fn empty(&self, node: &Arc<Node>, drive: Uuid, task: &TaskHandle) -> Result<()> {
        let intent = node.folder.join(INTENT_FILE);
        {
            let node = node.lock().await?;
            node.finish_pending_change().await?;
            node.refresh().await;
            lock(&self.drives).insert(drive);
            if node.state().count_on(drive) == 0 || node.config().drive(drive).is_none() {
                return Ok(());
            }
            node.serving_sidecar()?;
            // A copy that is under way has taken some of the room already.
            if !intent.exists() {
                check_room(&node.state(), drive)?;
            }
            task.begin()?;
            files::write(&intent, &drive)?;
        }
        task.set_stoppable(true);
        let outcome = copy(node, drive, task).await;
        task.set_stoppable(false);
        node::refresh([node.clone()]).await;
        outcome
    }
}

fn check_room(state: &State, drive: Uuid) -> Result<()> {
    if state.status_on(drive) != VolumeStatus::Online {
        return Err(Error::DriveUnreadable(drive));
    }
    let volumes = state.volumes.values().map(|it| (it.desired.drive, it.used));
    let all = volumes.chain(state.snapshots.values().map(|it| (it.drive, it.used)));
    let needed = Size(all.filter(|it| it.0 == drive).map(|it| it.1).sum());
    let others = state.view().drives.into_iter().filter(|it| it.id != drive);
    let free = Size(others.filter_map(|other| other.free).sum());
    if free < needed.max(Size(1)) {
        return Err(Error::NoRoomToEvacuate { needed, free });
    }
    Ok(())
}

async fn copy(node: &Arc<Node>, drive: Uuid, task: &TaskHandle) -> Result<()> {
    let mut crashes = 0;
    loop {
        await_online(node, task, |_| true).await;
        let sidecar = node.lock_running().await?.serving_sidecar()?;
        match run_command(&sidecar, drive, task).await {
            Ok(()) => return Ok(()),
            // An earlier agent's command is still being carried out.
            Err(SidecarError::Refused(CommandError::Busy(_))) => report(&sidecar, task).await,
            Err(error @ SidecarError::Refused(_)) => return Err(error.into()),
            Err(error) if crashes == MAX_CRASHES => return Err(error.into()),
            Err(_) => crashes += 1,
        }
        sleep(PROGRESS_POLL).await;
    }
}

/// Waits while a node that is meant to serve does not, or is not `ready`.
async fn await_online(node: &Node, task: &TaskHandle, ready: fn(&State) -> bool) {
    let must_wait = |state: &State| match state.status() {
        NodeStatus::Offline | NodeStatus::Removing => false,
        status => status != NodeStatus::Online || !ready(state),
    };
    while must_wait(&node.state()) && !task.must_stop() && !task.view().status.is_final() {
        sleep(PROGRESS_POLL).await;
    }
}

async fn run_command(
    sidecar: &Sidecar,
    drive: Uuid,
    task: &TaskHandle,
) -> Result<(), SidecarError> {
    if task.must_stop() && sidecar.brief_status().await?.evacuation.is_none() {
        return Err(CommandError::Cancelled.into());
    }
    let command = Command::Evacuate { drive };
    let mut response = pin!(sidecar.send(&command));
    loop {
        match timeout(PROGRESS_POLL, &mut response).await {
            Ok(response) => return response.map(drop),
            Err(_) => report(sidecar, task).await,
        }
    }
}

/// Passes a cancellation down and the progress up. If the sidecar does not answer here, the
/// evacuation's own command fails too.
async fn report(sidecar: &Sidecar, task: &TaskHandle) {
    if task.must_stop() {
        let _ = sidecar.send(&Command::CancelEvacuation).await;
    }
    let status = sidecar.brief_status().await;
    if let Some(it) = status.ok().and_then(|status| status.evacuation) {
        let (done, total) = (it.copied, it.total.max(it.copied));
        task.report(Progress { done, total });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_intent_is_read() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/evacuation-v1.json"
        );
        assert_eq!(
            files::read(path.as_ref()).unwrap(),
            Some(Uuid::from_u128(2))
        );
    }
}
