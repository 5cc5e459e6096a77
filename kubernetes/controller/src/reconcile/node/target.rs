//! What every step of one reconcile needs.

use std::sync::Mutex;

use davit_policy::Cause;
use davit_policy::node::StopKind;
use davit_resources::StorageNode;

use crate::agents::Agent;
use crate::runtime::lock;
use crate::state::Context;

pub struct Target<'a> {
    pub context: &'a Context,
    pub node: &'a StorageNode,
    /// Or why the node has none that can be asked.
    pub agent: Result<&'a Agent, &'a Cause>,
    /// The stop that this reconcile itself needs: for an edit, a new pod or the node's deletion.
    pub stop: Mutex<Option<StopKind>>,
}

impl Target<'_> {
    /// Says what is in the way.
    pub fn request_stop(&self, kind: StopKind) -> Option<String> {
        *lock(&self.stop) = Some(kind);
        self.context.stop_blocker(self.node, kind)
    }
}
