//! Reading a cluster's action from its object, and sending its commands.

use std::sync::Arc;

use davit_policy::cluster::action::{ActionProgress, Command, DesiredAction, Replies};
use davit_policy::cluster::{Member, ObservedCluster};
use davit_policy::node::CommandState;
use davit_resources::StorageCluster;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::names;
use crate::runtime::{Result, conditions};
use crate::state::{Context, pods};

/// The annotation that holds the action's receipt.
pub const RECEIPT: &str = "davit.internal/action-taken";

pub fn desired(cluster: &StorageCluster) -> DesiredAction {
    let (spec, receipt) = (&cluster.spec, cluster.annotations().get(RECEIPT));
    DesiredAction {
        action: spec.action,
        refreshes_agents: (spec.node_recycle.as_ref())
            .is_some_and(|it| it.refresh_snode_api == Some(true)),
        uid: cluster.uid(),
        generation: cluster.metadata.generation,
        spec_digest: names::tag(&[&json!(spec).to_string()]),
        receipt: receipt.and_then(|it| serde_json::from_str(it).ok()),
    }
}

pub async fn send(
    context: &Context,
    cluster: &StorageCluster,
    progress: &ActionProgress,
    observed: &ObservedCluster,
) -> Result<Replies> {
    let stored = progress.action_status.clone().unwrap_or_default();
    let generation = stored.observed_generation.unwrap_or_default();
    let run = format!("{}/{generation}", cluster.uid().unwrap_or_default());
    let since = stored.updated_at.map_or(conditions::now().0, |it| it.0);
    let send_one = async |(member, command): (&Member, Command)| {
        let Some(node) = context.nodes.beside(cluster, &member.name) else {
            return Ok(None);
        };
        let reply = match (command, context.set_of(&node)) {
            (Command::Node(command), _) => context.agents.command(&node, command, &run).await,
            (Command::RefreshAgent, Some(set)) if !context.options.external_agents => {
                match refresh_agent(context, context.agent_pods(&set, &member.worker), since)
                    .await?
                {
                    true => Some(CommandState::Done),
                    false => Some(CommandState::Running),
                }
            }
            (Command::RefreshAgent, _) => Some(CommandState::Done),
        };
        Ok(reply.map(|reply| (member.name.clone(), reply)))
    };
    let mut calls = Vec::new();
    for command in progress.commands(observed) {
        calls.push(send_one(command));
    }
    let replies = join_all(calls).await;
    replies.into_iter().filter_map(Result::transpose).collect()
}

/// Deletes an agent's pods from before `since`. True once a newer one is ready.
async fn refresh_agent(context: &Context, pods: Vec<Arc<Pod>>, since: Timestamp) -> Result<bool> {
    let is_old = |pod: &Arc<Pod>| pod.creation_timestamp().is_none_or(|made| made.0 < since);
    let (old, new): (Vec<_>, Vec<_>) = pods.into_iter().partition(is_old);
    context.pods.delete_each(old.clone()).await?;
    Ok(old.is_empty() && new.iter().any(|it| pods::is_ready(it)))
}
