//! What the status says of the whole volume: its fields, the clients' secrets, and its conditions.

use davit_api::{self as api, crypto};
use davit_policy::volume::{ClientSecrets, UNKNOWN, min_legs, readiness};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    Content, HasConditions, IGNORED_PARAMETERS, READY, REDUNDANT, SealedSecrets, VolumeStatus,
};
use kube::ResourceExt;

use super::{Draft, desired, observe};
use crate::runtime::{Result, SUPPORTED};

/// Takes what a leg's agent says of the whole volume into the status.
pub fn describe(status: &mut VolumeStatus, found: &api::Volume) {
    if status.legs.len() == 1 {
        status.size = status.size.max(Some(found.size));
    }
    (status.uuid, status.nqn) = (Some(found.uuid), Some(found.nqn.clone()));
    status.allowed_hosts.clone_from(&found.allowed_hosts);
    status.authentication = Some(found.authentication);
    status.encryption = Some(found.encryption);
    status.standby = found.replica.standby.then_some(true);
    // To an agent every clone is formatted, even that of a blank volume.
    if found.formatted && (found.origin.is_none() || status.content.is_none()) {
        status.content = Some(Content::Used);
    }
}

/// Describes the volume as its head has it, and fails unless the head serves.
pub fn check_head(draft: &mut Draft) -> Result {
    let head = draft.status.head_leg().cloned().ok_or(UNKNOWN)?;
    let agent = draft.context.agent_of(&head)?;
    let missing = || readiness::of_missing_leg(&head, agent.report().is_serving(head.node));
    let observed = observe::leg(draft, &head);
    let found = observed.volume.ok_or_else(missing)?;
    let (state, result) = readiness::of_leg(found.status, &head);
    draft.status.state = Some(state);
    describe(&mut draft.status, &found);
    result?;
    if found.mirror.is_none_or(|it| it.activity.serving) {
        return Ok(());
    }
    let legs = observe::legs(draft, &draft.status.legs);
    Err(readiness::of_idle_head(&draft.status, &head, &legs).into())
}

pub fn check_min_legs(draft: &Draft) -> Result<(), Cause> {
    if !draft.status.awaits_legs() {
        return Ok(());
    }
    let legs = observe::legs(draft, &draft.status.legs);
    let least = desired::min_legs(draft);
    let no_further_leg = draft.progress.no_further_leg.as_deref();
    Err(min_legs::cause(&draft.status, &legs, least, no_further_leg))
}

/// Every worker can read every Volume and no Secret. So a worker puts a public key into a Volume
/// that is attached to it, and finds the secrets in the status, encrypted to that key. Only a worker
/// that the volume admits gets an answer.
pub fn answer_secret_requests(draft: &mut Draft) {
    let Ok(pool) = observe::pool(draft) else {
        return;
    };
    let desired = desired::volume(draft, &pool);
    let (spec, status) = (&draft.inner.object.spec, &mut draft.inner.status);
    let mut earlier = std::mem::take(&mut status.sealed_secrets);
    let fingerprint = desired.secrets.fingerprint();
    if status.secret_fingerprint != fingerprint {
        earlier.clear();
    }
    status.secret_fingerprint = fingerprint;
    let ClientSecrets::Known(secrets) = &desired.secrets else {
        return;
    };
    let is_admitted = |nqn: &&String| desired.hosts.iter().any(|it| it.as_str() == nqn.trim());
    let answers = spec.secret_requests.iter().filter_map(|(worker, request)| {
        spec.attachments.get(worker).filter(is_admitted)?;
        let public_key = request.public_key.clone()?;
        let sealed = match earlier.remove(worker) {
            Some(same) if same.public_key == public_key => same.sealed,
            _ => crypto::encrypt_to(&public_key, &serde_json::to_vec(secrets).ok()?).ok()?,
        };
        Some((worker.clone(), SealedSecrets { public_key, sealed }))
    });
    status.sealed_secrets = answers.collect();
}

/// Sets the conditions and stores the status. `cause` says why the volume is not ready.
pub async fn store(draft: &mut Draft<'_>, cause: Option<Cause>) -> Result<Outcome> {
    let (context, status) = (draft.context, &mut draft.inner.status);
    let before = status.conditions.clone();
    status.state = readiness::state(status.uuid.is_some(), cause.as_ref(), status.state);
    status.observed_generation = draft.inner.object.metadata.generation;
    draft.set_condition(READY, cause.as_ref());
    if let Some(ignored) = draft.object.annotations().get(IGNORED_PARAMETERS) {
        let note = format!("these parameters of its class have no effect: {ignored}");
        draft.set_condition(SUPPORTED, Some(&Reason::NotSupported.because(note)));
    }
    set_redundant(draft);
    draft.save().await?;
    let (volume, after) = (&draft.object, &draft.status.conditions);
    context.warn_of(volume, &[READY], &before, after).await;
    Ok(cause.map_or(Outcome::Done, Outcome::Blocked))
}

fn set_redundant(draft: &mut Draft) {
    let (status, desired) = (&draft.status, desired::legs(draft));
    let leftovers = observe::legs(draft, &status.leftovers);
    let diverged =
        (leftovers.iter()).find_map(|leg| observe::divergence(draft).awaited_choice(leg));
    let applies = desired > 1 || diverged.is_some() || status.condition(REDUNDANT).is_some();
    if applies && status.uuid.is_some() {
        let shortfall =
            || readiness::shortfall(status, desired, draft.progress.no_further_leg.as_deref());
        let cause = diverged.or_else(shortfall);
        draft.set_condition(REDUNDANT, cause.as_ref());
    }
}
