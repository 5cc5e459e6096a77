//! StorageCluster: its state, its conditions, and the action in its spec.

mod action;
mod status;

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use davit_policy::cluster::redundancy;
use davit_policy::node::StopKind;
use davit_policy::{Outcome, Time};
use davit_resources::StorageCluster;
use futures_util::StreamExt;
use kube::ResourceExt;
use serde_json::json;

use crate::agents::Subject;
use crate::runtime::{Draft, Reconciler, Result, Trigger, conditions, is_deleted, trigger_all};
use crate::state::Context;

const FINALIZER: &str = "storage.simplyblock.io/cluster-finalizer";

pub struct Clusters(pub Arc<Context>);

impl Reconciler<StorageCluster> for Clusters {
    /// For deadlines, pods and handovers. All else that an action waits for is a trigger.
    const POLL: Duration = Duration::from_secs(2);

    fn triggers(&self) -> Vec<Trigger<StorageCluster>> {
        use Subject::{Pool, Snapshot, Volume};
        let (context, clusters) = (&self.0, &self.0.clusters);
        let reports =
            (context.agents).changes_to(|it| !matches!(it, Volume(_) | Snapshot { .. } | Pool));
        let (mut known, volumes) = (HashMap::new(), context.volumes.clone());
        let legs = context.volumes.changes().filter(move |volume| {
            if volumes.beside(&**volume, &volume.name_any()).is_none() {
                known.remove(&volume.uid());
                return ready(true);
            }
            let inputs = volume.status.as_deref().map(redundancy::inputs);
            ready(known.insert(volume.uid(), inputs.clone()) != Some(inputs))
        });
        vec![
            trigger_all(clusters, reports),
            trigger_all(clusters, legs),
            trigger_all(clusters, context.nodes.changes()),
            trigger_all(clusters, context.sets.changes()),
            trigger_all(clusters, context.pools.changes()),
            trigger_all(clusters, context.vault_secrets.changes()),
        ]
    }

    async fn reconcile(&self, cluster: Arc<StorageCluster>) -> Result<Outcome> {
        let (context, clusters) = (&*self.0, &self.0.clusters);
        let is_in_use = is_deleted(&*cluster) && status::dependents(context, &cluster).is_some();
        let Some(cluster) = clusters.protect(&cluster, FINALIZER, is_in_use).await? else {
            return Ok(Outcome::Done);
        };
        let writing = context.status_writes.read().await;
        let (desired, now) = (action::desired(&cluster), Time(conditions::now().0));
        let mut observed = context.observe_cluster(&cluster);
        let mut draft = Draft::new(clusters, cluster);
        draft.status.progress.begin(&desired, &observed, now);
        draft.status.progress.expire(&desired, now);
        status::describe(context, &mut draft, &observed);
        // Stored first, so that no command goes out for a step that could be forgotten.
        status::store(context, &mut draft).await?;
        drop(writing);
        let receipt = (draft.status.progress.receipt(&desired)).map(|it| json!(it).to_string());
        draft.annotate(action::RECEIPT, receipt).await?;
        let (cluster, progress) = (&draft.object, &mut draft.status.progress);
        if progress.running().is_none() {
            return Ok(Outcome::Done);
        }

        for member in &mut observed.members {
            if progress.stopping_node() == Some(&member.uuid)
                && let Some(node) = context.nodes.beside(cluster, &member.name)
            {
                member.stop_blocker = context.stop_blocker(&node, StopKind::Rolling);
            }
        }
        let replies = action::send(context, cluster, progress, &observed).await?;
        progress.advance(&desired, (&observed, draft.status.status), &replies, now);
        let all = || (Some(cluster.clone().into()), context.nodes_of(cluster));
        if progress.running().is_some() || context.statuses_are_current(all).await {
            status::store(context, &mut draft).await?;
        }
        Ok(Outcome::Requeue(Self::POLL))
    }
}
