//! Giving all legs of a mirror the same secret, and replacing it.
//!
//! The head's secret counts, unless it has none or the status names it as retired. The controller
//! only carries a secret from one agent to the others, and stores nothing but that fingerprint.

use davit_api::mirror::MirrorSecret;
use davit_api::{self as api};
use davit_client::Method;
use davit_resources::{LegState, REPLACE_SECRET};
use futures_util::future::join_all;
use kube::ResourceExt;
use ring::rand::{SystemRandom, generate};
use serde::de::IgnoredAny;
use serde_json::json;

use super::hitch::{Halt, Hitch};
use super::mirroring::briefly;
use super::recruiting::introduction;
use super::sight::Sight;
use super::volume::Pass;
use crate::runtime::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Held<'a> {
    /// The leg cannot be asked.
    Unknown,
    Nothing,
    Secret(&'a str),
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Rest,
    /// Gives the head a new secret, and then the others.
    Replace,
    /// Gives the others the head's.
    Share,
    /// No leg that could become head has the retired one.
    Finish,
}

/// `others` are the legs beside the head's, each with whether it is `Out`.
fn next(head: Held, others: &[(Held, bool)], retired: Option<&str>) -> Step {
    // Its sidecar may be serving without its agent, and a new secret would cut it off.
    let is_one_hidden = (others.iter()).any(|(held, is_out)| *held == Held::Unknown && !is_out);
    let is_one_behind = (others.iter()).any(|(held, _)| *held != Held::Unknown && *held != head);
    match head {
        Held::Unknown => Step::Rest,
        Held::Nothing => Step::Replace,
        Held::Secret(id) if retired == Some(id) && !is_one_hidden => Step::Replace,
        Held::Secret(_) if is_one_behind => Step::Share,
        Held::Secret(_) if retired.is_some() && !is_one_hidden => Step::Finish,
        Held::Secret(_) => Step::Rest,
    }
}

fn held(sight: &Sight) -> Held<'_> {
    let running = sight.running().filter(|_| sight.is_past_first_protocol());
    match running.and_then(|(_, found)| found.mirror.as_ref()) {
        Some(mirror) => (mirror.secret_id.as_deref()).map_or(Held::Nothing, Held::Secret),
        None => Held::Unknown,
    }
}

impl Pass<'_> {
    /// Has the present secret replaced, once the status is stored.
    pub fn retire_secret(&mut self) {
        if let Some(id) = self.head_sight().as_ref().and_then(Sight::secret_id) {
            self.status.retired_secret = Some(id.to_owned());
        }
    }

    /// An agent's refusal holds nothing else up, and is tried again.
    pub async fn level_secrets(&mut self) -> Result<(), Halt> {
        let Some(head) = self.head_sight() else {
            return Ok(());
        };
        self.take_request(&head).await?;
        let status = &self.status;
        let legs = status.legs.iter().chain(&status.arriving);
        let others = legs.filter(|leg| status.head.as_ref() != Some(&leg.host));
        let others: Vec<_> = others.map(|leg| (self.sight(leg), leg.state)).collect();
        let all = (others.iter()).map(|(sight, state)| (held(sight), *state == LegState::Out));
        let retired = status.retired_secret.as_deref();
        let step = next(held(&head), &all.collect::<Vec<_>>(), retired);
        self.is_unsettled |= step != Step::Rest || retired.is_some();
        let mut takers: Vec<_> = others.iter().map(|(sight, _)| sight).collect();
        takers.retain(|it| held(it) != Held::Unknown);
        let outcome = match step {
            Step::Rest => Ok(()),
            Step::Replace => replace(&head, &takers).await,
            Step::Share => share(&head, &takers).await,
            Step::Finish => {
                self.status.retired_secret = None;
                self.save().await?;
                let text = "its legs have a new secret";
                (self.context.note(&self.volume, "SecretReplaced", text)).await;
                Ok(())
            }
        };
        if let Err(Halt::Hitch(Hitch(_, why))) = &outcome {
            let volume = self.volume.name_any();
            tracing::warn!(volume, "cannot give its legs their secret: {why}");
            return Ok(());
        }
        outcome
    }

    /// The annotation goes only once the status has taken its place.
    async fn take_request(&mut self, head: &Sight) -> Result<(), Error> {
        let is_plain = head.running().is_some_and(|(_, it)| it.mirror.is_none());
        if self.volume.annotations().contains_key(REPLACE_SECRET)
            && (is_plain || held(head) != Held::Unknown)
        {
            self.retire_secret();
            self.save().await?;
            let patch = json!({"metadata": {"annotations": {REPLACE_SECRET: null}}});
            self.volume = self.context.volumes.merge(&self.volume, patch).await?;
        }
        Ok(())
    }
}

async fn replace(head: &Sight, others: &[&Sight]) -> Result<(), Halt> {
    let secret = generate(&SystemRandom::new()).map_err(|_| Error::NoRandomness)?;
    let secret = secret.expose();
    put(head, secret).await?;
    // Connections outlive their secret only briefly, so the reports are awaited afterwards.
    let outcome = give(others, secret).await;
    await_change(head).await;
    outcome
}

async fn share(head: &Sight, others: &[&Sight]) -> Result<(), Halt> {
    let Some((agent, found)) = head.running() else {
        return Ok(());
    };
    let mut lacking = others.to_vec();
    lacking.retain(|it| held(it) != held(head));
    give(&lacking, introduction(agent, found.uuid).await?.secret).await
}

async fn give(legs: &[&Sight], secret: [u8; 32]) -> Result<(), Halt> {
    let mut calls = Vec::new();
    for leg in legs {
        calls.push(async move {
            put(leg, secret).await?;
            await_change(leg).await;
            Ok(())
        });
    }
    join_all(calls).await.into_iter().collect()
}

async fn put(leg: &Sight, secret: [u8; 32]) -> Result<(), Halt> {
    if let Some((agent, found)) = leg.running() {
        let path = format!("/v1/volumes/{}/mirror/secret", found.uuid);
        let body = json!(MirrorSecret { secret });
        let IgnoredAny = briefly(agent, agent.call(Method::PUT, &path, Some(&body))).await?;
    }
    Ok(())
}

/// Else the next pass would act on the old report.
async fn await_change(leg: &Sight) {
    if let Some((agent, found)) = leg.running() {
        let id = |it: &api::Volume| it.mirror.as_ref()?.secret_id.clone();
        (agent.until(|report| report.volumes.get(&found.uuid).and_then(id) != id(found))).await;
    }
}

#[cfg(test)]
mod tests {
    use Held::{Nothing, Unknown};

    use super::*;

    const OLD: Held = Held::Secret("old");
    const NEW: Held = Held::Secret("new");

    #[test]
    fn the_heads_secret_counts_and_a_head_without_one_gets_a_new_one() {
        assert_eq!(
            next(NEW, &[(NEW, false), (Unknown, true)], None),
            Step::Rest
        );
        for lacking in [(OLD, true), (Nothing, false)] {
            assert_eq!(next(NEW, &[(NEW, false), lacking], None), Step::Share);
        }
        for others in [&[][..], &[(OLD, false)], &[(Unknown, false)]] {
            assert_eq!(next(Nothing, others, None), Step::Replace);
            assert_eq!(next(Unknown, others, Some("old")), Step::Rest);
        }
    }

    #[test]
    fn a_replacement_waits_for_each_leg_that_is_not_out() {
        let step = |head, other| next(head, &[other], Some("old"));
        assert_eq!(step(OLD, (Unknown, false)), Step::Rest);
        assert_eq!(step(OLD, (Unknown, true)), Step::Replace);
        assert_eq!(step(NEW, (OLD, false)), Step::Share);
        assert_eq!(step(NEW, (Unknown, false)), Step::Rest);
        assert_eq!(step(NEW, (Unknown, true)), Step::Finish);
        assert_eq!(step(NEW, (NEW, false)), Step::Finish);
    }

    #[test]
    fn a_failover_does_not_bring_a_retired_secret_back() {
        assert_eq!(next(OLD, &[(NEW, true)], Some("old")), Step::Replace);
    }
}
