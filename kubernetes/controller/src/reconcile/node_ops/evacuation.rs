//! The migrations by which a node that is being removed loses its legs.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Cause, Reason};
use davit_resources::{
    MigrationPhase, OpsSubPhase, RelocationPhase, StorageNodeOps, Volume, VolumeMigration,
};
use kube::{Resource, ResourceExt};
use uuid::Uuid;

use super::stages::Verdict;
use super::{Pass, blockers};
use crate::actions::migration;
use crate::reconcile::volumes::spread;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::state::Context;
use davit_resources::DRAIN_NODE;

/// More would only share the same drives and links.
const AT_ONCE: usize = 4;
const RETRY_AFTER: Duration = Duration::from_secs(10);

fn owned(context: &Context, ops: &StorageNodeOps) -> Vec<Arc<VolumeMigration>> {
    let mut all = context.migrations.filter(|it| {
        let mut owners = it.owner_references().iter();
        owners.any(|owner| Some(&owner.uid) == ops.metadata.uid.as_ref())
    });
    all.sort_by_key(|it| it.name_any());
    all
}

/// Those that are under way are aborted by that.
pub async fn clear(context: &Context, ops: &StorageNodeOps) -> Result<(), Error> {
    for migration in owned(context, ops) {
        context.migrations.delete(&migration).await?;
    }
    Ok(())
}

impl Pass<'_> {
    pub(super) async fn evacuate(&mut self, volumes: &[&Volume]) -> Result<Verdict, Error> {
        let (context, mut own) = (self.context, owned(self.context, self.ops));
        let is_done = |it: &&Arc<_>| VolumeMigration::phase(it) == Some(MigrationPhase::Completed);
        let done = own.iter().filter(is_done).count().try_into().ok();
        self.status.volumes_migrated = self.status.volumes_migrated.max(done);
        self.status.volumes_pending = volumes.len().try_into().ok();

        let sites = spread::sites(context, self.cluster);
        let (prefix, mut failure) = (format!("drain-{:08x}", self.id.as_fields().0), None);
        let running = |own: &[Arc<_>]| {
            own.iter()
                .filter(|it| !VolumeMigration::has_ended(it))
                .count()
        };
        for volume in volumes {
            if running(&own) >= AT_ONCE {
                break;
            }
            // Targets take turns, since a leg counts towards fullness only once it is made.
            let share = |site: &&spread::Site| {
                let target = site.node.to_string();
                (own.iter().filter(|it| it.spec.target_node_uuid == target)).count()
            };
            let targets = spread::destinations(&sites, volume, self.id);
            let target = match last_failure(volume) {
                Some(failed) => spread::next_after(targets, failed),
                None => targets.into_iter().min_by_key(share),
            };
            let Some(target) = target else {
                continue;
            };
            let mut new = migration::draft(context, &prefix, volume, target.node);
            if let Some(old) = context.migrations.beside(self.ops, &new.name_any()) {
                failure = retire(context, &old).await?.or(failure);
                continue;
            }
            (new.labels_mut()).insert(DRAIN_NODE.to_owned(), self.id.to_string());
            new.metadata.owner_references = Some(Vec::from_iter(self.ops.owner_ref(&())));
            context.migrations.create(&new).await?;
            own.push(new.into());
        }
        Ok(if running(&own) > 0 {
            Verdict::Work(format!("volumes yet to move: {}", volumes.len()))
        } else if volumes.is_empty() {
            Verdict::Enter(OpsSubPhase::Verifying)
        } else {
            let obstacle = failure.or_else(|| blockers::homeless(volumes, &sites, self.id));
            obstacle.map_or(Verdict::Hold, Verdict::Wait)
        })
    }
}

/// The target of the volume's latest move, if that has failed.
fn last_failure(volume: &Volume) -> Option<Uuid> {
    let relocation = volume.status.as_ref()?.relocation.as_ref()?;
    (relocation.phase == RelocationPhase::Failed).then_some(relocation.to)
}

/// Makes room for another attempt, once one has ended and left the leg where it was.
async fn retire(context: &Context, old: &VolumeMigration) -> Result<Option<Cause>, Error> {
    let status = old.status.clone().unwrap_or_default();
    if (status.completed_at).is_some_and(|at| conditions::now().0 >= at.0 + RETRY_AFTER) {
        context.migrations.delete(old).await?;
    }
    let text = |cause| format!("{} is to be tried again: {cause}", old.name_any());
    Ok((status.error_message).map(|cause| Reason::MigrationRetry.because(text(cause))))
}
