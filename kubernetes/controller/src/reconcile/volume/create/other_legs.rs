//! Making a new mirror's legs beside the head's.

use davit_api as api;
use davit_api::mirror::Introduction;
use davit_client::routes;
use davit_policy::volume::UNKNOWN;
use davit_resources::Leg;
use uuid::Uuid;

use super::clone;
use crate::actions::data::catch;
use crate::agents::Agent;
use crate::reconcile::volume::{Draft, Volumes, placement, requests};
use crate::runtime::Result;
use crate::state::Context;

/// A leg that cannot be made is left out, and replaced like any other later.
pub async fn create(
    this: &Volumes,
    draft: &mut Draft<'_>,
    agent: &Agent,
    head: &api::Volume,
) -> Result {
    let knows_of_them = (head.mirror.as_ref()).is_some_and(|it| it.membership.legs.len() > 1);
    if draft.status.legs.len() == 1 || knows_of_them {
        return Ok(());
    }
    let introduction = requests::introduction(agent, head.uuid).await?;
    // A leg turns away a head whose address it was not given.
    read_paths(&this.context, &mut draft.status.legs, head.uuid);
    for leg in draft.status.legs.clone().into_iter().skip(1) {
        let made = create_leg(this, draft, &leg, head, introduction.clone()).await;
        if let Err(cause) = catch(made)? {
            placement::record_refusal(&this.ledger, &draft.object, leg.node, cause);
            draft.status.legs.retain(|it| it.node != leg.node);
            draft.status.leftovers.push(leg.into_leftover());
            draft.status.epoch = draft.status.epoch.map(|it| it + 1);
            this.save(draft).await?;
        }
    }
    read_paths(&this.context, &mut draft.status.legs, head.uuid);
    let spec = draft.status.spec().ok_or(UNKNOWN)?;
    (agent.send_briefly(routes::put_mirror(head.uuid, &spec))).await?;
    let serves = |it: &api::Volume| {
        (it.mirror.as_ref()).is_some_and(|it| it.membership.epoch > 1 && it.activity.serving)
    };
    (agent.until_volume(head.uuid, |it| it.is_some_and(serves))).await;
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
    this: &Volumes,
    draft: &Draft<'_>,
    leg: &Leg,
    head: &api::Volume,
    introduction: Introduction,
) -> Result {
    let agent = this.context.agent_of(leg)?;
    if agent.report().volumes.contains_key(&head.uuid) {
        return Ok(());
    }
    let mut body = requests::further_leg(this, draft, leg, head, introduction)?;
    if let Some(snapshot) = head.origin {
        body.from = Some(clone::origin_on(&agent, snapshot).await?);
    }
    // This call may take its time: no client waits yet, and a leg that is left out has to be copied.
    let call = requests::put_new(&agent, &draft.object, leg, body)?;
    let made = agent.send(call).await?;
    agent.until(|it| it.volumes.contains_key(&made.uuid)).await;
    Ok(())
}
