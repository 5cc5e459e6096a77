//! The calls that a slot makes to the agents of its two heads.

use std::sync::Arc;

use davit_api::mirror::Clients;
use davit_api::replication::{ReceiveSpec, Received, SendSession, Sender, SnapshotDiff};
use davit_api::{Code, Task};
use davit_client::Method;
use davit_resources::Shipping;
use serde_json::json;
use uuid::Uuid;

use super::course::{Freight, Role, Shot};
use super::slot::Pass;
use super::uid;
use crate::agents::{Agent, CallError};
use crate::names::{self, AGENT_TLS_NAME};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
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
    /// With the offset up to which it is durable.
    Running(Option<u64>),
    /// With the bytes that were sent.
    Done(u64),
}

impl Pass<'_> {
    /// Starts the round's present attempt, or looks at it.
    pub async fn deliver(&self, shipping: &Shipping, freight: Freight) -> Result<Attempt, Failure> {
        let attempt = shipping.round.as_ref().map(|it| (it.number, it.attempt));
        let (number, attempt) = attempt.unwrap_or_default();
        let id = names::derive(&[&uid(&self.slot), &number.to_string(), &attempt.to_string()]);
        let receiver = self.head(shipping, Role::Standby)?;
        let task = match (receiver.call(Method::GET, &format!("/v1/tasks/{id}"), None)).await {
            Err(error) if error.code() == Some(Code::NotFound) => {
                self.start_delivery(shipping, freight, &receiver, id)
                    .await?
            }
            found => found.map_err(at(&receiver))?,
        };
        match task {
            Task {
                error: Some(problem),
                ..
            } => Err(Failure::Task(problem.detail)),
            Task {
                result, progress, ..
            } => {
                let result = result.map(serde_json::from_value::<Received>).transpose();
                let result = result.map_err(|error| Failure::Task(error.to_string()))?;
                let running =
                    Attempt::Running(progress.filter(|_| can_resume(&receiver)).map(|it| it.done));
                Ok(result.map_or(running, |it| Attempt::Done(it.bytes)))
            }
        }
    }

    async fn start_delivery(
        &self,
        shipping: &Shipping,
        freight: Freight,
        receiver: &Agent,
        id: Uuid,
    ) -> Result<Task, Failure> {
        let (volume, sender) = (
            shipping.uuid,
            self.head(shipping, freight.shipped.0.role())?,
        );
        let shipped = json!(self.difference(shipping, freight.shipped)?);
        let path = format!("/v1/volumes/{volume}/shipments");
        let session = sender.call::<SendSession>(Method::POST, &path, Some(&shipped));
        let delivery = json!(ReceiveSpec {
            id,
            sender: Sender {
                address: sender.address,
                name: AGENT_TLS_NAME.to_owned(),
                ca: self.context.identity.authority.certificate.clone(),
            },
            session: session.await.map_err(at(&sender))?,
            diverged: (freight.stray.map(|it| self.difference(shipping, it))).transpose()?,
            from: (shipping.round.as_ref())
                .and_then(|it| it.offset.filter(|_| can_resume(receiver))),
        });
        let path = format!("/v1/volumes/{volume}/delivery");
        (receiver.call(Method::PUT, &path, Some(&delivery)).await).map_err(at(receiver))
    }

    pub async fn stop_deliveries(&self, shipping: &Shipping) -> Result<(), Failure> {
        let receiver = self.head(shipping, Role::Standby)?;
        let path = format!("/v1/volumes/{}/delivery/stop", shipping.uuid);
        (receiver.call(Method::POST, &path, None).await).map_err(at(&receiver))
    }

    /// Whether the standby's head has as many clients as the primary's.
    pub async fn has_the_clients(&self, shipping: &Shipping) -> bool {
        let path = format!("/v1/volumes/{}/clients", shipping.uuid);
        let count = async |role| {
            let head = self.head(shipping, role).ok()?;
            let clients = head.call::<Clients>(Method::GET, &path, None).await;
            Some(clients.ok()?.connected)
        };
        let (old, new) = tokio::join!(count(Role::Primary), count(Role::Standby));
        old.zip(new).is_some_and(|(old, new)| new >= old)
    }

    pub fn head(&self, shipping: &Shipping, role: Role) -> Result<Arc<Agent>, Failure> {
        let volume = self.volume(shipping, role);
        let host = volume.and_then(|it| it.status.as_ref()?.head.clone());
        (host.and_then(|it| self.context.agents.connected(&it))).ok_or(Failure::NoHead(role))
    }

    fn difference(
        &self,
        shipping: &Shipping,
        (snapshot, since): (Shot, Option<Shot>),
    ) -> Result<SnapshotDiff, Failure> {
        let uuid = |shot| {
            let snapshot = self.snapshot(shipping, shot);
            (snapshot.and_then(|it| it.status.as_ref()?.uuid)).ok_or(Failure::NoSnapshot)
        };
        Ok(SnapshotDiff {
            snapshot: uuid(snapshot)?,
            since: since.map(uuid).transpose()?,
        })
    }
}

/// An agent of 0.1.0 reports progress that it has not flushed, and refuses `from`.
fn can_resume(agent: &Agent) -> bool {
    !agent.is_old()
}

fn at(agent: &Agent) -> impl Fn(CallError) -> Failure {
    |error| Failure::Call(agent.worker.clone(), error)
}
