//! The notes that agents keep on volumes and snapshots, from which Kubernetes can be recovered.

use std::time::Duration;

use davit_api::membership::Membership;
use davit_api::witness::Note;
use davit_resources::Leg;
use futures_util::future::join_all;
use kube::Resource;
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

use crate::names;
use crate::state::Context;

/// Clients may wait meanwhile, and a host that has just died still looks connected.
pub const TIMEOUT: Duration = Duration::from_millis(500);

pub fn new(
    object: &impl Resource,
    membership: Option<Membership>,
    legs: &[Leg],
    manifests: Vec<Value>,
) -> Option<Note> {
    Some(Note {
        name: names::on_agent(object).parse().ok()?,
        membership,
        hosts: legs.iter().map(|it| (it.node, it.host.clone())).collect(),
        manifests,
    })
}

/// For an object whose data has been deleted.
pub async fn delete(context: &Context, object: &impl Resource, uuid: Uuid) {
    let (name, mut holders) = (names::on_agent(object), context.agents.all());
    holders.retain(|agent| {
        let report = agent.report();
        report.connected && report.notes.get(uuid).is_some_and(|it| it.name == name)
    });
    let deletions = join_all(holders.iter().map(|agent| agent.delete_note(uuid)));
    let _is_late = timeout(TIMEOUT, deletions).await;
}
