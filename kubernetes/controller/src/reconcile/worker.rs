//! What each worker has once, however many nodes it runs: its labels and its agent's settings.

mod labels;
mod settings;

use std::future::ready;
use std::sync::Arc;

use davit_policy::Outcome;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use crate::agents::Subject;
use crate::runtime::{Reconciler, Result, Trigger, trigger, trigger_all};
use crate::state::Context;

pub struct Workers(pub Arc<Context>);

impl Reconciler<Node> for Workers {
    fn triggers(&self) -> Vec<Trigger<Node>> {
        use Subject::{Connection, Pool, Thresholds};
        let (context, pools) = (&self.0, self.0.pools.clone());
        let settings =
            (context.agents).changes_to(|it| matches!(it, Connection | Pool | Thresholds));
        // One host's count of volumes changes every host's share of a pool's limits.
        let shares = context.agents.changes().filter(move |change| {
            let is_shared = || pools.all().iter().any(|pool| pool.spec.qos.is_some());
            ready(matches!(change.subject, Pool | Connection) && is_shared())
        });
        vec![
            trigger(context, context.nodes.changes(), |context, node| {
                let source = node.transfer().map_or("", |it| &it.from);
                let both = [&node.spec.worker_node, source].map(|it| context.workers.get("", it));
                both.into_iter().flatten()
            }),
            trigger(context, context.ops.changes(), |context, ops| {
                context.workers.get("", ops.target_worker())
            }),
            trigger(context, settings, |context, it| {
                context.workers.get("", &it.worker)
            }),
            trigger_all(&context.workers, shares),
            trigger_all(&context.workers, context.clusters.changes()),
            trigger_all(&context.workers, context.pools.changes()),
            trigger_all(&context.workers, context.vault_secrets.changes()),
        ]
    }

    async fn reconcile(&self, worker: Arc<Node>) -> Result<Outcome> {
        let (context, name) = (&*self.0, worker.name_any());
        let agent = context.agent(&name);
        let changes = labels::changes(worker.labels(), labels::desired(context, &name));
        if !changes.is_empty() {
            let patch = json!({"metadata": {"labels": changes}});
            context.workers.merge(&worker, patch).await?;
        }
        let cluster = (context.first_node_on(&name)).and_then(|it| context.cluster_of(&it));
        match agent.filter(|agent| agent.report().connected).zip(cluster) {
            Some((agent, cluster)) => settings::apply(context, &agent, &cluster).await,
            None => Ok(Outcome::Done),
        }
    }
}
