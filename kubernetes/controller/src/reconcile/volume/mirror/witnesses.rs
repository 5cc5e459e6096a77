//! Leaving a note on the volume with the agents of its legs, and with some others.

use davit_policy::failover::Witnesses;
use davit_policy::failover::witnesses::{self as policy, Held};
use davit_resources::StorageNode;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::timeout;
use uuid::Uuid;

use crate::actions::{manifests, notes};
use crate::agents::Summary;
use crate::reconcile::volume::{Draft, observe};

pub async fn inform(draft: &Draft<'_>, plan: Witnesses) {
    let context = draft.context;
    let (volume, status) = (&draft.object, &draft.status);
    let membership = status.membership().filter(|_| plan != Witnesses::Skip);
    let Some((uuid, membership)) = status.uuid.zip(membership) else {
        return;
    };
    let manifests = manifests::of_volume(context, volume, status);
    let Some(note) = notes::new(volume, Some(membership), &status.legs, manifests) else {
        return;
    };
    let (summary, agents) = (Summary::of(&note), context.agents.all());
    let able = Vec::from_iter(agents.iter().filter_map(|agent| {
        let report = agent.report();
        let held = match report.notes.name_of(uuid) {
            None => Held::Nothing,
            Some(name) if name == summary.name => Held::Own,
            Some(_) => Held::Foreign,
        };
        (report.connected && report.notes.are_taken()).then_some((&*agent.worker, held))
    }));
    let choice = policy::choose(status, &able, || hosts_in_turn(draft, uuid));
    let rank = |host: &str| policy::rank(status, host);
    let best = choice.witnesses.iter().map(|host| rank(host)).min();
    let mut awaited = FuturesUnordered::new();
    for agent in agents.iter().cloned() {
        if choice.witnesses.contains(&&*agent.worker) {
            let sending = agent.send_note(uuid, (&note, &summary));
            let is_awaited = plan == Witnesses::InformAndWait && Some(rank(&agent.worker)) == best;
            awaited.extend(sending.filter(|_| is_awaited));
        } else if choice.surplus.contains(&&*agent.worker) {
            tokio::spawn(async move { agent.delete_note(uuid).await });
        }
    }
    let first_stored = async { while let Some(Ok(false) | Err(_)) = awaited.next().await {} };
    let _is_late = timeout(notes::TIMEOUT, first_stored).await;
}

fn hosts_in_turn(draft: &Draft, uuid: Uuid) -> Vec<String> {
    let nodes = observe::cluster(draft).map_or(Vec::new(), |it| draft.context.nodes_of(&it));
    let domain = |node: &StorageNode| node.status.as_ref()?.failure_domain;
    let hosts = (nodes.iter()).map(|it| (it.spec.worker_node.clone(), domain(it)));
    policy::in_turn(&draft.status, uuid, hosts.collect())
}
