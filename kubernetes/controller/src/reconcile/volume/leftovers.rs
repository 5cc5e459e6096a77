//! Deleting legs: the `leftovers` that a volume has given up, and the `unfinished` ones of an
//! attempt to make it that a lost host cut short.

use std::collections::BTreeSet;

use davit_api as api;
use davit_client::routes;
use davit_policy::volume::{Presence, deletion, readiness};
use davit_resources::{GIVE_UP_LEG, Leg, LegState};

use super::{Draft, observe};
use crate::actions::snapshots;
use crate::names;
use crate::runtime::{Result, UnlessAbsent};

/// Deletes those that it can. While the head is away, an old copy may be the last.
pub async fn delete_all(draft: &mut Draft<'_>) {
    let context = draft.context;
    if !observe::head(draft).is_some_and(|it| it.presence.runs()) {
        return;
    }
    for leg in draft.status.leftovers.clone() {
        // In this order, an agent that is reached in between deletes nothing that was not observed.
        let agent = context.agents.connected(&leg.host);
        let observed = observe::leg(draft, &leg);
        let is_done = match agent {
            _ if observed.presence == Presence::Abandoned && context.is_abandoned(&leg) => true,
            _ if observe::divergence(draft).must_keep(&observed) => false,
            Some(agent) => (agent.briefly(delete_leg(draft, &leg, true)).await).is_ok(),
            None => false,
        };
        if is_done {
            draft.status.leftovers.retain(|it| it.node != leg.node);
        }
    }
}

pub async fn delete_leg(draft: &Draft<'_>, leg: &Leg, is_leftover: bool) -> Result {
    let (spec, status) = (&draft.object.spec, &draft.status);
    let (agent, name) = (draft.context.agent_of(leg)?, names::on_agent(&draft.object));
    // Only a name shows that a volume which was never a leg is ours.
    let is_ours =
        |it: &api::Volume| it.name == name && status.uuid.is_none_or(|uuid| uuid == it.uuid);
    let is_foreign = |it: &api::Volume| Some(it.uuid) == status.uuid && it.name != name;
    if agent.report().volumes.values().any(is_foreign) {
        return Ok(());
    }
    // Until it is complete, a volume that is being restored has its UUID and not its name.
    let uuid = status.uuid.or(spec.uuid.filter(|_| spec.restore.is_some()));
    let call = routes::delete_volume(uuid.map_or(name.clone(), |it| it.to_string()));
    agent.delete_forcing(call).await.unless_absent()?;
    // Else a new Volume of this name would take the report's old entry for its data.
    agent.until(|it| !it.volumes.values().any(is_ours)).await;
    let noted: BTreeSet<_> = agent.report().notes.iter().map(|it| it.0).collect();
    let spare = snapshots::matching(&agent.report(), |it| {
        Some(it.volume_uuid) == status.uuid
            && deletion::takes_snapshot_along(status, is_leftover, it, noted.contains(&it.uuid))
    });
    for snapshot in &spare {
        snapshots::delete_copy(&agent, snapshot).await?;
    }
    Ok(())
}

/// Deletes those that it can, and says why the last of the others stays.
pub async fn delete_unfinished(draft: &mut Draft<'_>) -> Result {
    let (context, mut result) = (draft.context, Ok(()));
    for leg in &mut draft.status.unfinished {
        // Its node may have migrated.
        leg.host = context.host_of(leg.node).unwrap_or(leg.host.clone());
    }
    for leg in draft.status.unfinished.clone() {
        match delete_unfinished_leg(draft, &leg).await {
            Ok(()) => draft.status.unfinished.retain(|it| it.node != leg.node),
            failure => result = failure,
        }
    }
    result
}

/// Such a leg has a UUID of its own, which the status never knew.
async fn delete_unfinished_leg(draft: &Draft<'_>, leg: &Leg) -> Result {
    if observe::leg(draft, leg).presence == Presence::Abandoned {
        return Ok(());
    }
    let agent = draft.context.agent_of(leg)?;
    // Only a node that runs knows what it had stored last.
    if !agent.report().is_serving(leg.node) {
        return Err(readiness::of_missing_leg(leg, false).into());
    }
    let found = agent.send_briefly(routes::get_volume(names::on_agent(&draft.object)));
    let Some(found) = found.await.unless_absent()? else {
        return Ok(());
    };
    let note = agent.report().notes.get(found.uuid).cloned();
    let is_witnessed = note.is_some_and(|it| it.hosts.iter().any(|(_, host)| *host == leg.host));
    if !deletion::may_be_real(&draft.status, leg, &found, is_witnessed) {
        let deletion = agent.delete_forcing(routes::delete_volume(found.uuid));
        agent.briefly(deletion).await?;
        agent.until_volume(found.uuid, |it| it.is_none()).await;
    }
    Ok(())
}

/// Takes hosts that are back out of the annotation. Else their next outage would lose their legs at once.
pub async fn expire_give_ups(draft: &mut Draft<'_>) -> Result {
    let context = draft.context;
    let status = &draft.status;
    let legs = || (status.legs.iter().chain(&status.leftovers)).chain(&status.unfinished);
    let is_away = |leg: &Leg| {
        (leg.state == LegState::Out || !observe::leg(draft, leg).presence.runs())
            && !context.is_abandoned(leg)
    };
    let (live, expired): (Vec<_>, Vec<_>) = (draft.object.given_up())
        .partition(|name| legs().any(|leg| leg.is_named(name) && is_away(leg)));
    if !expired.is_empty() {
        let rest = (!live.is_empty()).then(|| live.join(","));
        draft.annotate(GIVE_UP_LEG, rest).await?;
    }
    Ok(())
}
