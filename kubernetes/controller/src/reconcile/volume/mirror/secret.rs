//! Sharing and replacing the secret between a mirror's legs. The controller only carries a secret
//! from one agent to the others, and stores nothing but the fingerprint of a retired one.

use davit_api::{self as api, crypto};
use davit_client::routes;
use davit_policy::failover::secret::{self as policy, Held, Step, held};
use davit_policy::volume::ObservedLeg;
use davit_resources::REPLACE_SECRET;
use futures_util::future::join_all;
use kube::ResourceExt;

use crate::actions::data::catch;
use crate::reconcile::volume::requests::introduction;
use crate::reconcile::volume::{Draft, observe};
use crate::runtime::{Error, Result};
use crate::state::Context;

/// Has the present secret replaced, once the status is stored.
pub fn retire(draft: &mut Draft) {
    let head = observe::head(draft);
    if let Some(id) = head.as_ref().and_then(ObservedLeg::secret_id) {
        draft.status.retired_secret = Some(id.to_owned());
    }
}

/// An agent's refusal holds nothing else up, and is tried again.
pub async fn run(draft: &mut Draft<'_>) -> Result {
    let context = draft.context;
    let Some(head) = observe::head(draft) else {
        return Ok(());
    };
    let is_plain = head.running().is_some_and(|it| it.mirror.is_none());
    if draft.object.annotations().contains_key(REPLACE_SECRET)
        && (is_plain || held(&head) != Held::Unknown)
    {
        // The annotation goes only once the status has taken its place.
        retire(draft);
        draft.save().await?;
        draft.annotate(REPLACE_SECRET, None).await?;
    }
    let status = &draft.status;
    let others = status.legs_and_arriving().filter(|it| !status.is_head(it));
    let mut others = observe::legs(draft, others);
    let step = policy::step(&head, &others, status.retired_secret.as_deref());
    draft.progress.is_pending |= step != Step::Wait || status.retired_secret.is_some();
    others.retain(|it| held(it) != Held::Unknown);
    let result = match step {
        Step::Wait => Ok(()),
        Step::Replace => replace(context, &head, &others).await,
        Step::Share => share(context, &head, others).await,
        Step::Finish => {
            draft.status.retired_secret = None;
            draft.save().await?;
            let text = "its legs have a new secret";
            context.note(&draft.object, "SecretReplaced", text).await;
            Ok(())
        }
    };
    if let Err(cause) = catch(result)? {
        let (volume, why) = (draft.object.name_any(), cause.message);
        tracing::warn!(volume, "cannot give its legs their secret: {why}");
    }
    Ok(())
}

async fn replace(context: &Context, head: &ObservedLeg, others: &[ObservedLeg]) -> Result {
    let secret = crypto::random().map_err(|_| Error::NoRandomness)?;
    put(context, head, secret).await?;
    // Connections outlive their secret only briefly, so the reports are awaited afterwards.
    let result = give(context, others, secret).await;
    await_change(context, head).await;
    result
}

async fn share(context: &Context, head: &ObservedLeg, mut others: Vec<ObservedLeg>) -> Result {
    let Some((agent, found)) = context.running(head) else {
        return Ok(());
    };
    others.retain(|it| held(it) != held(head));
    let secret = introduction(&agent, found.uuid).await?.secret;
    give(context, &others, secret).await
}

async fn give(context: &Context, legs: &[ObservedLeg], secret: [u8; 32]) -> Result {
    let calls = Vec::from_iter(legs.iter().map(|leg| async move {
        put(context, leg, secret).await?;
        await_change(context, leg).await;
        Ok(())
    }));
    join_all(calls).await.into_iter().collect()
}

async fn put(context: &Context, leg: &ObservedLeg, secret: [u8; 32]) -> Result {
    if let Some((agent, found)) = context.running(leg) {
        let call = routes::put_mirror_secret(found.uuid, secret);
        agent.send_briefly(call).await?;
    }
    Ok(())
}

/// Else the next reconcile would act on the old report.
async fn await_change(context: &Context, leg: &ObservedLeg) {
    if let Some((agent, found)) = context.running(leg) {
        let id = |it: &api::Volume| it.mirror.as_ref()?.secret_id.clone();
        (agent.until(|it| it.volumes.get(&found.uuid).and_then(id) != id(found))).await;
    }
}
