//! The locks of pairs and policies. An operation on a pair takes those of its policies too.

use std::sync::Arc;

use davit_resources::{OpsPhase, ReplicationOps, ReplicationPair, ReplicationPolicy};
use kube::{Resource, ResourceExt};

use super::Shared;
use crate::runtime::error::Error;

/// What an operation has to lock.
pub struct Scope {
    pub pair: Option<Arc<ReplicationPair>>,
    pub policies: Vec<Arc<ReplicationPolicy>>,
}

pub fn has_ended(ops: &ReplicationOps) -> bool {
    let phase = ops.status.as_ref().and_then(|it| it.phase);
    matches!(phase, Some(OpsPhase::Succeeded | OpsPhase::Failed))
}

impl Shared {
    /// A lock whose operation has ended or is gone is free.
    pub(super) fn holder(&self, locked: &impl Resource, named: Option<String>) -> Option<String> {
        named.filter(|name| (self.ops.beside(locked, name)).is_some_and(|it| !has_ended(&it)))
    }

    /// Gives the operation that it has to wait for, if there is one.
    pub(super) async fn lock(&self, name: &str, scope: &Scope) -> Result<Option<String>, Error> {
        let own = Some(name.to_owned());
        let on_pair = |pair: &ReplicationPair| {
            let named = pair.status.as_ref()?.active_ops_ref.clone();
            self.holder(pair, named).filter(|it| it != name)
        };
        if let Some(pair) = &scope.pair {
            if let Some(rival) = on_pair(pair) {
                return Ok(Some(rival));
            }
            let mut status = pair.status.clone().unwrap_or_default();
            status.active_ops_ref.clone_from(&own);
            self.pairs.set_status(pair, &status).await?;
        }
        for policy in &scope.policies {
            let mut status = policy.status.clone().unwrap_or_default();
            let holder = self.holder(&**policy, status.active_ops_ref.take());
            // One that holds the policy must go on, since the pair's waits for it.
            let rival = match holder {
                Some(holder) => Some(holder).filter(|it| it != name),
                None => self.pair_of(policy).ok().and_then(|pair| on_pair(&pair)),
            };
            if rival.is_some() {
                return Ok(rival);
            }
            status.active_ops_ref.clone_from(&own);
            self.policies.set_status(policy, &status).await?;
        }
        Ok(None)
    }

    pub(super) async fn unlock(&self, ops: &ReplicationOps) -> Result<(), Error> {
        let (namespace, name) = (ops.namespace().unwrap_or_default(), ops.name_any());
        for policy in self.policies.in_namespace(&namespace) {
            let mut status = policy.status.clone().unwrap_or_default();
            if status.active_ops_ref.take_if(|it| *it == name).is_some() {
                self.policies.set_status(&policy, &status).await?;
            }
        }
        for pair in self.pairs.in_namespace(&namespace) {
            let mut status = pair.status.clone().unwrap_or_default();
            if status.active_ops_ref.take_if(|it| *it == name).is_some() {
                self.pairs.set_status(&pair, &status).await?;
            }
        }
        Ok(())
    }
}
