//! The condition `Stopping`, by which a node's mirrors learn that they must do without it.
//!
//! Whoever wants a node stopped says so in its own status, and waits until
//! [`Context::stop_blocker`] is `None`. The condition is derived from those objects on every
//! reconcile, so it outlasts the controller, and goes with the last request.

use davit_policy::Reason;
use davit_policy::drain::DrainPhase;
use davit_policy::node::StopKind;
use davit_policy::node_ops::NodeAction;
use davit_resources::{HasConditions, STOPPING, StorageNode};
use kube::ResourceExt;

use crate::runtime::Draft;
use crate::state::Context;

/// The kind of stop, and who asks for it.
pub type Request = (StopKind, String);

/// Those of other objects.
pub fn requests(context: &Context, node: &StorageNode) -> Vec<Request> {
    let (Some(uuid), worker) = (node.uuid(), &node.spec.worker_node) else {
        return Vec::new();
    };
    let operation = context.active_operation(node).and_then(|ops| {
        ops.status.as_ref()?.condition(STOPPING)?;
        let kind = match ops.spec.action {
            NodeAction::Migrate => StopKind::Erase,
            _ => StopKind::Planned,
        };
        Some((kind, format!("the StorageNodeOps {}", ops.name_any())))
    });
    let drain = context.set_of(node).and_then(|set| {
        // While its agent is away, a drain can only wait.
        let drain = context.agents.connected(worker).and(set.drain_of(worker))?;
        let asks = drain.phase == DrainPhase::ShutdownCalled
            && drain.active_node_uuid.as_deref() == Some(uuid);
        asks.then(|| (StopKind::Planned, format!("the drain of {worker}")))
    });
    let recycle = context.cluster_of(node).and_then(|cluster| {
        let asks = cluster.status.as_ref()?.progress.stopping_node() == Some(uuid);
        asks.then(|| (StopKind::Rolling, "the action node-recycle".to_owned()))
    });
    Vec::from_iter([operation, drain, recycle].into_iter().flatten())
}

pub fn mark(context: &Context, draft: &mut Draft<StorageNode>, requests: &[Request]) {
    let is_granted = |it: &&Request| context.may_mark_stopping(&draft.object, it.0);
    match requests.iter().find(is_granted) {
        Some((_, requester)) => {
            let text = format!("its mirrors do without it, for {requester}");
            draft.set_condition_to(STOPPING, true, Reason::StopRequested, &text);
        }
        None => draft.status.conditions.retain(|it| it.type_ != STOPPING),
    }
}
