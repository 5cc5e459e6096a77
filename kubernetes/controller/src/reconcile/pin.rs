//! The pins of bound claims. Each is copied to its Volume, which a migration then takes there.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{CLAIMED, MigrationPhase, Volume, VolumeMigration};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::{Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use crate::names;
use crate::reconcile::migration;
use crate::reconcile::volumes::{binding, relocation};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger};
use crate::state::Context;

const PIN: &str = "simplyblock.io/selected-storage-node";
const OLDER: [&str; 2] = ["simplyblock.io/host-id", "simplybk/host-id"];
const APPLIED: &str = "simplyblock.io/selected-storage-node-applied";
const REJECTED: &str = "simplyblock.io/selected-storage-node-rejected";
/// On a migration: the UID of the claim that it is for.
const FOR_CLAIM: &str = "davit.internal/pinned-claim";

/// The first spelling that is there counts.
pub fn of(annotations: &BTreeMap<String, String>) -> Option<String> {
    let keys = [PIN].into_iter().chain(OLDER);
    let values = keys.filter_map(|key| annotations.get(key));
    (values.map(|value| value.trim().to_ascii_lowercase())).find(|value| !value.is_empty())
}

pub fn node_of(volume: &Volume) -> Option<Uuid> {
    volume.spec.placement.as_ref()?.node
}

pub async fn run(context: Arc<Context>) {
    let triggers = vec![
        trigger(&context, context.migrations.changes(), |context, it| {
            let uid = it.labels().get(FOR_CLAIM);
            let claims = |uid| (context.claims).filter(|it| it.metadata.uid.as_ref() == Some(uid));
            uid.map(claims).unwrap_or_default()
        }),
        trigger(
            &context,
            context.persistent_volumes.changes(),
            |context, pv| {
                let claim = pv.spec.as_ref().and_then(|it| it.claim_ref.clone());
                let claim = claim.and_then(|it| context.claims.get(&it.namespace?, &it.name?));
                Vec::from_iter(claim)
            },
        ),
    ];
    runner::run_fn(&context, &context.claims, triggers, reconcile).await;
}

async fn reconcile(claim: Arc<Claim>, context: Arc<Context>) -> Result<Outcome, Error> {
    let pv = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref());
    let pv = pv.and_then(|name| context.persistent_volumes.get("", name));
    // Anyone can name a PersistentVolume in a claim. Only the other direction shows a binding.
    let pv = pv.filter(|pv| {
        let bound = pv.spec.as_ref().and_then(|it| it.claim_ref.as_ref());
        bound.is_some_and(|it| it.uid == claim.metadata.uid) && !is_deleted(&*claim)
    });
    if let Some(pv) = pv {
        let (context, claim) = (&*context, &*claim);
        let pass = Pass { context, claim };
        match (of(claim.annotations()), binding::primary_of(context, &pv)) {
            (Some(pin), Ok(volume)) => pass.follow(&pin, &volume).await?,
            (None, Ok(volume)) => pass.release(&volume).await?,
            (Some(pin), Err(cause)) => {
                let obstacle = Reason::NotSimplyblockVolume.because(cause);
                pass.reject(&pin, obstacle).await?;
            }
            (None, Err(_)) => pass.record(None, None).await?,
        }
    }
    Ok(Outcome::Done)
}

struct Pass<'a> {
    context: &'a Context,
    claim: &'a Claim,
}

impl Pass<'_> {
    fn says(&self, key: &str, value: &str) -> bool {
        (self.claim.annotations().get(key)).is_some_and(|it| it == value)
    }

    async fn follow(&self, pin: &str, volume: &Volume) -> Result<(), Error> {
        let context = self.context;
        if self.says(APPLIED, pin) && node_of(volume) == pin.parse().ok() {
            return self.record(Some(pin), Some(APPLIED)).await;
        }
        let mut own = self.withdraw_all_but(Some(pin)).await?;
        if self.says(REJECTED, pin) {
            return self.place(volume, None).await;
        }
        let target = match self.target(pin, volume) {
            Ok(target) => target,
            Err(obstacle) => return self.reject(pin, obstacle).await,
        };
        // The mark of an earlier pin would hold for it again if it came back meanwhile.
        if [APPLIED, REJECTED].map(|it| self.claim.annotations().contains_key(it)) != [false; 2] {
            return self.record(Some(pin), None).await;
        }
        self.place(volume, Some(target)).await?;
        let is_there =
            relocation::head(volume) == Some(target) && relocation::underway(volume).is_none();
        match own.pop() {
            None if is_there => self.record(Some(pin), Some(APPLIED)).await,
            None => {
                let migration = self.migration(volume, target);
                context.migrations.create(&migration).await?;
                let text = format!("the VolumeMigration {} moves it", migration.name_any());
                context.note(self.claim, "MigrationRequested", text).await;
                Ok(())
            }
            Some(own) if is_deleted(&*own) || !migration::has_ended(&own) => Ok(()),
            Some(own) if migration::phase(&own) == Some(MigrationPhase::Completed) => {
                self.record(Some(pin), Some(APPLIED)).await
            }
            Some(own) => {
                let cause = own.status.as_ref().and_then(|it| it.error_message.clone());
                let cause = cause.unwrap_or("its migration was aborted".to_owned());
                let obstacle = Reason::MigrationFailed.because(cause);
                self.reject(pin, obstacle).await
            }
        }
    }

    async fn release(&self, volume: &Volume) -> Result<(), Error> {
        self.withdraw_all_but(None).await?;
        // A Volume that a user made may have a pin of its own.
        let is_claimed = volume.finalizers().iter().any(|it| it == CLAIMED);
        if is_claimed || self.claim.annotations().contains_key(APPLIED) {
            self.place(volume, None).await?;
        }
        self.record(None, None).await
    }

    fn target(&self, pin: &str, volume: &Volume) -> Result<Uuid, Cause> {
        let cluster = migration::cluster_of(self.context, volume);
        let cluster = cluster.ok_or(Reason::NoStorageCluster.because("its cluster is gone"))?;
        let nodes = self.context.nodes_of(&cluster);
        let node = nodes.iter().find(|node| node.uuid() == Some(pin));
        node.and_then(|node| node.id()).ok_or_else(|| {
            let text = format!("the cluster {} has no node {pin:?}", cluster.name_any());
            Reason::InvalidPinTarget.because(text)
        })
    }

    fn migration(&self, volume: &Volume, target: Uuid) -> VolumeMigration {
        let uid = self.claim.uid().unwrap_or_default();
        let mut migration = migration::draft(self.context, "pvc-pin", volume, target);
        let hash = names::derive(&[&uid, &target.to_string()]).as_u64_pair().1;
        migration.metadata.name = Some(format!("pvc-pin-{hash:016x}"));
        migration.labels_mut().insert(FOR_CLAIM.to_owned(), uid);
        migration.metadata.owner_references = Some(Vec::from_iter(volume.owner_ref(&())));
        migration
    }

    /// Deletes the migrations for other pins, which aborts them, and gives the rest.
    async fn withdraw_all_but(
        &self,
        pin: Option<&str>,
    ) -> Result<Vec<Arc<VolumeMigration>>, Error> {
        let (all, uid) = (&self.context.migrations, self.claim.metadata.uid.as_ref());
        let own = all.filter(|it| it.labels().get(FOR_CLAIM) == uid);
        let (current, stale): (Vec<_>, Vec<_>) =
            (own.into_iter()).partition(|it| Some(it.spec.target_node_uuid.as_str()) == pin);
        for migration in stale {
            all.delete(&migration).await?;
        }
        Ok(current)
    }

    async fn place(&self, volume: &Volume, node: Option<Uuid>) -> Result<(), Error> {
        if node_of(volume) != node {
            let patch = json!({"spec": {"placement": {"node": node}}});
            self.context.volumes.merge(volume, patch).await?;
        }
        Ok(())
    }

    async fn reject(&self, pin: &str, obstacle: Cause) -> Result<(), Error> {
        if !self.says(REJECTED, pin) {
            self.record(Some(pin), Some(REJECTED)).await?;
            let Cause { reason, message } = obstacle;
            self.context.warn(self.claim, reason, message).await;
        }
        Ok(())
    }

    async fn record(&self, pin: Option<&str>, mark: Option<&str>) -> Result<(), Error> {
        let changes = changes(self.claim.annotations(), pin, mark);
        if !changes.is_empty() {
            let patch = json!({"metadata": {"annotations": changes}});
            self.context.claims.merge(self.claim, patch).await?;
        }
        Ok(())
    }
}

/// As a merge patch: the pin in today's spelling, and under `mark` too.
fn changes<'a>(
    present: &BTreeMap<String, String>,
    pin: Option<&'a str>,
    mark: Option<&str>,
) -> BTreeMap<&'static str, Option<&'a str>> {
    let marks = [APPLIED, REJECTED].map(|key| (key, pin.filter(|_| mark == Some(key))));
    let mut wanted = BTreeMap::from(marks);
    if pin.is_some() && OLDER.iter().any(|key| present.contains_key(*key)) {
        wanted.extend(OLDER.map(|key| (key, None)));
        wanted.insert(PIN, pin);
    }
    wanted.retain(|key, value| present.get(*key).map(String::as_str) != *value);
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotations(all: &[(&str, &str)]) -> BTreeMap<String, String> {
        let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
        all.iter().map(owned).collect()
    }

    #[test]
    fn an_older_spelling_is_read_and_rewritten() {
        let old = annotations(&[(PIN, " "), (OLDER[1], " A "), (REJECTED, "b")]);
        assert_eq!(of(&old).unwrap(), "a");
        let expected = [
            (PIN, Some("a")),
            (APPLIED, Some("a")),
            (REJECTED, None),
            (OLDER[1], None),
        ];
        assert_eq!(changes(&old, Some("a"), Some(APPLIED)), expected.into());
    }

    #[test]
    fn a_claim_that_is_settled_is_not_written() {
        let settled = annotations(&[(PIN, "A"), (APPLIED, "a")]);
        assert!(changes(&settled, Some("a"), Some(APPLIED)).is_empty());
        assert!(changes(&annotations(&[]), None, None).is_empty());
    }
}
