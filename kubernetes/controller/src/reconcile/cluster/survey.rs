//! What the caches and the agents' reports say of a cluster.
//!
//! A verdict is `None` while too little is known, as just after a start. The stored one then stands.

use davit_api::Level;
use davit_policy::{Cause, Reason};
use davit_resources::{NodeState, StorageCluster};
use kube::ResourceExt;

use super::redundancy::Redundancy;
use super::settings;
use super::state::{Member, Roster};
use crate::reconcile::node::serves;
use crate::reconcile::node_set;
use crate::reconcile::volumes::spread;
use crate::state::Context;
use crate::state::vault;

pub const HAS_SPACE: &str = "HasSpace";

type Verdict = Option<Option<Cause>>;

pub fn roster(context: &Context, cluster: &StorageCluster) -> Roster {
    let mut roster = Roster::default();
    let has_domains = cluster.spec.enable_failure_domains == Some(true);
    for set in context.sets_of(cluster) {
        let nodes = context.nodes_in(&set);
        let vacant = node_set::vacancies(&set, &nodes).into_iter();
        let mut awaited: Vec<_> = vacant
            .map(|spec| (spec.worker_node, spec.overrides))
            .collect();
        for node in nodes.iter().filter(|it| !it.is_removed()) {
            let worker = node.spec.worker_node.clone();
            match node.uuid() {
                None => awaited.push((worker, node.spec.overrides.clone())),
                Some(uuid) => roster.members.push(Member {
                    name: node.name_any(),
                    uuid: uuid.to_owned(),
                    worker,
                    domain: (node.status.as_ref().and_then(|it| it.failure_domain))
                        .filter(|_| has_domains),
                    state: node.state().unwrap_or(NodeState::Unknown),
                    healthy: node.is_healthy(),
                    locked: node.active_ops().is_some(),
                    held: None,
                }),
            }
        }
        roster.has_whole_set |=
            awaited.is_empty() && !nodes.is_empty() && nodes.iter().all(|it| it.is_healthy());
        for (worker, overrides) in awaited {
            roster.expanding |= set.expands(overrides.as_ref());
            roster.awaited.insert(worker);
        }
    }
    let serving = roster.members.iter().filter(|it| serves(it.state));
    let serving = serving.filter_map(|it| it.uuid.parse().ok()).collect();
    let volumes = spread::volumes_of(context, cluster);
    roster.redundancy = Redundancy::of(&volumes, &serving, settings::legs(&cluster.spec));
    roster
}

pub fn space(context: &Context, cluster: &StorageCluster, roster: &Roster) -> Verdict {
    let mut fullest = Level::Normal;
    for member in &roster.members {
        let known = context.agents.get(&member.worker);
        let Some(agent) = known.or_else(|| context.agent(&member.worker)) else {
            continue;
        };
        let report = Some(agent.report()).filter(|it| !it.is_pending())?;
        fullest = fullest.max(report.thresholds.capacity_level);
    }
    let bounds = settings::thresholds(&cluster.spec);
    Some(settings::shortage(bounds, context.usage(cluster), fullest))
}

pub fn vault(context: &Context, cluster: &StorageCluster, roster: &Roster) -> Verdict {
    if let Err(obstacle) = vault::access(context, cluster)? {
        return Some(Some(obstacle));
    }
    let on = |worker: &str| vault::on_worker(context, cluster, worker);
    let members = roster.members.iter().map(|member| &member.worker);
    let all: Vec<_> = members.map(|worker| on(worker)).collect();
    let awaited = roster.awaited.iter().map(|worker| on(worker));
    let failure = all
        .iter()
        .cloned()
        .chain(awaited)
        .flatten()
        .find_map(Result::err);
    let is_known = !all.is_empty() && all.iter().all(Option::is_some);
    let stored = cluster.status.iter().flat_map(|status| &status.conditions);
    match failure {
        None if is_known => Some(None),
        None if stored.into_iter().any(|it| it.type_ == vault::VAULT_READY) => None,
        None => Some(Some(
            Reason::Waiting.because("not every agent has its settings yet"),
        )),
        failure => Some(failure),
    }
}
