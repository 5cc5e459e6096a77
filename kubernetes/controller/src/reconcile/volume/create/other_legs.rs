//! Making a new mirror's legs beside the head's.

use davit_api::mirror::Introduction;
use davit_api::{self as api};
use davit_client::routes;
use davit_policy::volume::UNKNOWN;
use davit_resources::{Leg, Volume};
use uuid::Uuid;

use super::clone;
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::reconcile::volume::{VolumeReconciler, placement, requests};
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::state::Context;

/// A leg that cannot be made is left out, and replaced like any other later.
pub async fn create(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    agent: &Agent,
    head: &api::Volume,
) -> Result<(), Error> {
    let knows_of_them = head
        .mirror
        .as_ref()
        .is_some_and(|it| it.membership.legs.len() > 1);
    if draft.status.legs.len() == 1 || knows_of_them {
        return Ok(());
    }
    let introduction = requests::introduction(agent, head.uuid).await?;
    // A leg turns away a head whose address it was not given.
    read_paths(&reconciler.context, &mut draft.status.legs, head.uuid);
    for leg in draft.status.legs.clone().into_iter().skip(1) {
        if let Err(cause) =
            catch(create_leg(reconciler, draft, &leg, head, introduction.clone()).await)?
        {
            placement::record_refusal(&reconciler.ledger, &draft.object, leg.node, cause);
            draft.status.legs.retain(|it| it.node != leg.node);
            draft.status.leftovers.push(leg.into_leftover());
            draft.status.epoch = draft.status.epoch.map(|it| it + 1);
            reconciler.save(draft).await?;
        }
    }
    read_paths(&reconciler.context, &mut draft.status.legs, head.uuid);
    let spec = draft.status.spec().ok_or(UNKNOWN)?;
    requests::send_briefly(agent, routes::put_mirror(head.uuid, &spec)).await?;
    let serves = |it: &api::Volume| {
        (it.mirror.as_ref()).is_some_and(|it| it.membership.epoch > 1 && it.activity.serving)
    };
    agent
        .until(|it| it.volumes.get(&head.uuid).is_some_and(serves))
        .await;
    Ok(())
}

fn read_paths(context: &Context, legs: &mut [Leg], volume: Uuid) {
    for leg in legs {
        if let Some(agent) = context.agents.get(&leg.host)
            && let Some(found) = agent.report().volumes.get(&volume)
        {
            leg.set_paths(found);
        }
    }
}

async fn create_leg(
    reconciler: &VolumeReconciler,
    draft: &Draft<'_, Volume>,
    leg: &Leg,
    head: &api::Volume,
    introduction: Introduction,
) -> Result<(), Error> {
    let agent = reconciler.context.agent_of(leg)?;
    if agent.report().volumes.contains_key(&head.uuid) {
        return Ok(());
    }
    let mut body = requests::further_leg(reconciler, draft, leg, head, introduction)?;
    if let Some(snapshot) = head.origin {
        body.from = Some(clone::origin_on(&agent, snapshot).await?);
    }
    // This call may take its time: no client waits yet, and a leg that is left out has to be copied.
    let made = agent
        .send(requests::put_new(&agent, &draft.object, leg, body)?)
        .await?;
    agent.until(|it| it.volumes.contains_key(&made.uuid)).await;
    Ok(())
}
