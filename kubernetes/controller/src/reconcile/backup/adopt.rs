//! Takes a backup that the bucket already has: one that the spec names, or the object's own when its
//! status was lost or has gone back in time.

use davit_api::backup::Backup;
use davit_policy::backup::{defect, is_finished, non_blank};
use davit_policy::{Outcome, Reason};
use davit_resources::StorageBackup;

use super::{Draft, cluster_of};
use crate::runtime::{Result, origin};
use crate::state::Context;
use crate::state::backups::{self, ID_NOTE, catalog, store};

/// A finished backup, and the URL of the bucket that has it.
pub struct Finished(Backup, String);

pub async fn preexisting(context: &Context, draft: &mut Draft<'_>) -> Result {
    let backup = &draft.object;
    let why = "`backupID` must be the UUID of a backup";
    let id = backups::id(backup).ok_or_else(|| Outcome::failed(Reason::BackupSpecInvalid, why))?;
    let cluster = cluster_of(context, backup)?;
    let store = store::of_backup(context, backup).await?;
    let is_it = |it: &Backup| it.id == id && is_finished(it);
    let found = catalog::find(context, &cluster, &store, is_it).await?;
    let why = format!("{} has no whole backup {id}", store.url);
    let found = found.ok_or(Reason::BackupMissing.because(why))?;
    draft.status.source_cluster_uuid = non_blank(&backup.spec.source_cluster_uuid).map(Into::into);
    adopt(context, draft, Finished(found, store.url.to_string()))
}

/// Such an object takes no snapshot, which would save today's data under the old name.
pub fn has_lost_its_status(backup: &StorageBackup) -> bool {
    let has_id = (backup.status.as_ref()).is_some_and(|it| it.backup_id.is_some());
    origin::is_restored(backup) || !has_id && origin::note(backup, ID_NOTE).is_some()
}

pub async fn recover(context: &Context, draft: &mut Draft<'_>) -> Result {
    draft.status.snapshot_name = Some(backups::desired_snapshot_name(&draft.object));
    let why = "it was restored from a copy, and its bucket has no finished backup of it; \
               to back up today's data, make a new StorageBackup";
    let found = find_own(context, &draft.object).await?;
    let found = found.ok_or_else(|| Outcome::failed(Reason::BackupMissing, why))?;
    adopt(context, draft, found)
}

pub async fn find_own(context: &Context, backup: &StorageBackup) -> Result<Option<Finished>> {
    let cluster = cluster_of(context, backup)?;
    let store = store::of_backup(context, backup).await?;
    let is_own = |it: &Backup| backups::is_made_by(it, backup);
    let found = catalog::find(context, &cluster, &store, is_own).await?;
    Ok(found.map(|it| Finished(it, store.url.to_string())))
}

pub fn adopt(context: &Context, draft: &mut Draft, finished: Finished) -> Result {
    let Finished(found, url) = finished;
    draft.status.cluster_uuid = cluster_of(context, &draft.object)?.uuid().map(Into::into);
    draft.status.store = Some(url);
    draft.status.complete(&found);
    defect(Some(&found)).map_or(Ok(()), |it| Err(it.into()))
}
