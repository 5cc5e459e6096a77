//! The calls that a slot makes to the agents of its two heads.

use std::sync::Arc;

use davit_api::replication::{ReceiveSpec, Received, Sender, SnapshotDiff};
use davit_api::{Code, Task};
use davit_client::routes;
use davit_policy::replication::{Diff, Role, Transfer};
use uuid::Uuid;

use super::copies::Copies;
use crate::agents::Agent;
use crate::names::{self, AGENT_TLS_NAME};
use crate::runtime::CallError;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the head of the {0:?} cannot be reached")]
    NoHead(Role),
    #[error("a snapshot is gone")]
    NoSnapshot,
    #[error("{0}: {1}")]
    Call(String, CallError),
    #[error("{0}")]
    Task(String),
}

pub enum Attempt {
    Running { durable_offset: Option<u64> },
    Done { bytes: u64 },
}

/// Each attempt of a round is one task on the agent of the standby's head.
pub async fn start_or_poll(
    copies: &Copies<'_>,
    slot_uid: &str,
    transfer: Transfer,
) -> Result<Attempt, TransferError> {
    let round = copies.progress.round.as_ref();
    let (number, attempt) = round.map(|it| (it.number, it.attempt)).unwrap_or_default();
    let id = names::derive(&[slot_uid, &number.to_string(), &attempt.to_string()]);
    let receiver = head(copies, Role::Standby)?;
    let task = match receiver.send(routes::get_task(id)).await {
        Err(error) if error.code() == Some(Code::NotFound) => {
            start(copies, transfer, &receiver, id).await?
        }
        found => found.map_err(failed_on(&receiver))?,
    };
    if let Some(problem) = task.error {
        return Err(TransferError::Task(problem.detail));
    }
    match task.result.map(serde_json::from_value) {
        Some(Ok(Received { bytes, .. })) => Ok(Attempt::Done { bytes }),
        Some(Err(error)) => Err(TransferError::Task(error.to_string())),
        None => Ok(Attempt::Running {
            durable_offset: (task.progress.map(|it| it.done)).filter(|_| can_resume(&receiver)),
        }),
    }
}

async fn start(
    copies: &Copies<'_>,
    transfer: Transfer,
    receiver: &Agent,
    id: Uuid,
) -> Result<Task, TransferError> {
    let (volume, round) = (copies.progress.uuid, copies.progress.round.as_ref());
    let sender = head(copies, transfer.sent.snapshot.role())?;
    let session = sender.send(routes::open_send(volume, &resolve(copies, transfer.sent)?));
    let spec = ReceiveSpec {
        id,
        sender: Sender {
            address: sender.address,
            name: AGENT_TLS_NAME.to_owned(),
            ca: copies.context.identity.authority.certificate.clone(),
        },
        session: session.await.map_err(failed_on(&sender))?,
        diverged: (transfer.diverged.map(|it| resolve(copies, it))).transpose()?,
        from: round
            .and_then(|it| it.offset)
            .filter(|_| can_resume(receiver)),
    };
    (receiver.send(routes::start_receive(volume, &spec)).await).map_err(failed_on(receiver))
}

pub async fn stop_all(copies: &Copies<'_>) -> Result<(), TransferError> {
    let receiver = head(copies, Role::Standby)?;
    let call = routes::stop_receive(copies.progress.uuid);
    receiver.send(call).await.map_err(failed_on(&receiver))
}

pub async fn standby_has_all_clients(copies: &Copies<'_>) -> bool {
    let count = async |role| {
        let call = routes::list_clients(copies.progress.uuid);
        Some(copies.head(role)?.send(call).await.ok()?.connected)
    };
    let (old, new) = tokio::join!(count(Role::Primary), count(Role::Standby));
    old.zip(new).is_some_and(|(old, new)| new >= old)
}

fn head(copies: &Copies, role: Role) -> Result<Arc<Agent>, TransferError> {
    copies.head(role).ok_or(TransferError::NoHead(role))
}

fn resolve(copies: &Copies, diff: Diff) -> Result<SnapshotDiff, TransferError> {
    let uuid = |snapshot| {
        (copies.snapshot(snapshot).and_then(|it| it.uuid())).ok_or(TransferError::NoSnapshot)
    };
    Ok(SnapshotDiff {
        snapshot: uuid(diff.snapshot)?,
        since: diff.since.map(uuid).transpose()?,
    })
}

/// An agent of 0.1.0 reports progress that it has not flushed, and refuses `from`.
fn can_resume(agent: &Agent) -> bool {
    !agent.is_old()
}

fn failed_on(agent: &Agent) -> impl Fn(CallError) -> TransferError {
    |error| TransferError::Call(agent.worker.clone(), error)
}
