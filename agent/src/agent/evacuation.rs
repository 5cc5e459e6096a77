//! Emptying a drive and taking it out. The sidecar copies; the agent watches without a turn.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{Code, Name, NodeStatus, Operation, Problem, Progress, Size, VolumeStatus};
use davit_sidecar_protocol::{Command, CommandError};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::Agent;
use crate::node::{Node, State};
use crate::sidecar::{Sidecar, SidecarError};
use crate::store;
use crate::sync::lock;
use crate::tasks::TaskHandle;

/// Names the drive, in its node's folder, from before the first copy until the task ends.
const INTENT_FILE: &str = "evacuation.json";
const PROGRESS_POLL: Duration = Duration::from_millis(100);
/// The copy itself may be what kills the sidecar.
const MOST_CRASHES: u32 = 5;

impl Agent {
    pub(super) fn resume_evacuations(self: &Arc<Self>) {
        for node in self.nodes() {
            match store::read(&node.folder.join(INTENT_FILE)) {
                Ok(None) => {}
                Ok(Some(drive)) => {
                    let name = node.name.clone();
                    let work = async move |agent: Arc<Self>, name, task| {
                        await_node(&node, &task, |state| !state.record.frozen).await;
                        agent.evacuate_drive(name, drive, task).await
                    };
                    self.spawn(Operation::EvacuateDrive, name, work);
                }
                Err(error) => tracing::error!(%error, "cannot resume an evacuation"),
            }
        }
    }

    pub async fn evacuate_drive(
        &self,
        name: Name,
        drive: Uuid,
        task: TaskHandle,
    ) -> Result<(), Problem> {
        let node = self.node(&name)?;
        let has_drive = || node.state().record.config.drive(drive).is_some();
        let had_drive = has_drive();
        let _one_at_a_time = self.evacuating_nodes.lock(&name).await;
        if had_drive && !has_drive() {
            // This call repeated the one that it waited for.
            return Ok(());
        }
        let outcome = async {
            self.empty(&node, drive, &task).await?;
            self.remove_drive(name, drive, task).await
        };
        let outcome = outcome.await;
        lock(&self.evacuating).remove(&drive);
        outcome.and(store::remove(&node.folder.join(INTENT_FILE)).map_err(Problem::from))
    }

    async fn empty(&self, node: &Arc<Node>, drive: Uuid, task: &TaskHandle) -> Result<(), Problem> {
        let intent = node.folder.join(INTENT_FILE);
        {
            let turn = node.turn().await?;
            turn.ensure_settled().await?;
            turn.catch_up().await;
            lock(&self.evacuating).insert(drive);
            if turn.state().held_on(drive) == 0 || turn.state().record.config.drive(drive).is_none()
            {
                return Ok(());
            }
            turn.serving_sidecar()?;
            // A copy that is under way has taken some of the room already.
            if !intent.exists() {
                check_room(&turn.state(), drive)?;
            }
            task.begin()?;
            store::write(&intent, &drive)?;
        }
        task.set_stoppable(true);
        let outcome = copy(node, drive, task).await;
        task.set_stoppable(false);
        Node::catch_up([node.clone()]).await;
        outcome
    }
}

fn check_room(state: &State, drive: Uuid) -> Result<(), Problem> {
    if state.status_on(drive) != VolumeStatus::Online {
        return Err(Code::VolumeLost.because(format!(
            "drive {drive} cannot be read; bring it back, or remove it without `evacuate`"
        )));
    }
    let volumes = state.catalog.values().map(|it| (it.desired.drive, it.used));
    let held = volumes.chain(state.snapshots.values().map(|it| (it.drive, it.used)));
    let needed: u64 = held
        .filter(|(on, _)| *on == drive)
        .map(|(_, used)| used)
        .sum();
    let others = state
        .view()
        .drives
        .into_iter()
        .filter(|other| other.id != drive);
    let free: u64 = others.filter_map(|other| other.free).sum();
    if free < needed.max(1) {
        return Err(Code::NoCapacity.because(format!(
            "the drive holds {} and the node's others have {} free; add a drive first",
            Size(needed),
            Size(free)
        )));
    }
    Ok(())
}

async fn copy(node: &Arc<Node>, drive: Uuid, task: &TaskHandle) -> Result<(), Problem> {
    let mut crashes = 0;
    loop {
        await_node(node, task, |_| true).await;
        let sidecar = {
            let turn = node.turn().await?;
            turn.mend().await;
            turn.serving_sidecar()?
        };
        match watch(&sidecar, drive, task).await {
            Ok(()) => return Ok(()),
            // An earlier agent's order is still being carried out.
            Err(SidecarError::Refused(CommandError::Busy(_))) => report(&sidecar, task).await,
            Err(error @ SidecarError::Refused(_)) => return Err(error.into()),
            Err(error) if crashes == MOST_CRASHES => return Err(error.into()),
            Err(_) => crashes += 1,
        }
        sleep(PROGRESS_POLL).await;
    }
}

/// Waits while a node that is meant to serve does not, or is not `fit`.
async fn await_node(node: &Node, task: &TaskHandle, fit: fn(&State) -> bool) {
    let must_wait = |state: &State| match state.status() {
        NodeStatus::Offline | NodeStatus::Removing => false,
        status => status != NodeStatus::Online || !fit(state),
    };
    while must_wait(&node.state()) && !task.must_stop() && !task.view().status.is_final() {
        sleep(PROGRESS_POLL).await;
    }
}

async fn watch(sidecar: &Sidecar, drive: Uuid, task: &TaskHandle) -> Result<(), SidecarError> {
    if task.must_stop()
        && sidecar
            .status_after(&brief_status())
            .await?
            .evacuation
            .is_none()
    {
        return Err(CommandError::Cancelled.into());
    }
    let order = Command::Evacuate { drive };
    let mut answer = pin!(sidecar.order(&order));
    loop {
        match timeout(PROGRESS_POLL, &mut answer).await {
            Ok(answer) => return answer.map(drop),
            Err(_) => report(sidecar, task).await,
        }
    }
}

/// A sidecar that does not answer here fails the order itself too.
async fn report(sidecar: &Sidecar, task: &TaskHandle) {
    if task.must_stop() {
        let _ = sidecar.order(&Command::CancelEvacuation).await;
    }
    let status = sidecar.status_after(&brief_status()).await;
    if let Some(it) = status.ok().and_then(|status| status.evacuation) {
        task.report(Progress {
            done: it.copied,
            total: it.total.max(it.copied),
        });
    }
}

fn brief_status() -> Command {
    Command::StatusOf {
        volumes: Vec::new(),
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
            store::read(path.as_ref()).unwrap(),
            Some(Uuid::from_u128(2))
        );
    }
}
