//! Finding the backup that a StorageBackup has made, when its status was lost or has gone back in time.

use davit_api::backup::Backup;
use davit_resources::StorageBackup;

use super::backup::Pass;
use super::halt::{Halt, failed};
use super::{record, store};
use crate::runtime::origin;

/// Such an object takes no snapshot, which would save today's data under the old name.
pub fn has_lost_its_status(backup: &StorageBackup) -> bool {
    let has_id = (backup.status.as_ref()).is_some_and(|it| it.backup_id.is_some());
    origin::is_restored(backup) || !has_id && origin::note(backup, record::ID_NOTE).is_some()
}

/// It may have been finished under a later id than the object knows.
pub fn is_made_by(found: &Backup, backup: &StorageBackup) -> bool {
    let is_origin = |uid| uid == origin::uid(backup) && !origin::is_unknown(backup);
    record::is_finished(found)
        && (Some(found.id) == record::id(backup) || record::origin(found).is_some_and(is_origin))
}

/// A finished backup, and the bucket that has it.
pub struct Finished(pub Backup, pub String);

impl Pass<'_> {
    pub async fn recover(&mut self) -> Result<(), Halt> {
        self.status.snapshot_name = Some(record::snapshot_name(&self.backup));
        match self.find_finished().await? {
            Some(finished) => self.adopt(finished),
            None => Err(failed(
                record::MISSING,
                "it was restored from a copy, and its bucket has no finished backup of it; \
                 to back up today's data, make a new StorageBackup",
            )),
        }
    }

    pub async fn find_finished(&self) -> Result<Option<Finished>, Halt> {
        let (cluster, store) = (
            self.cluster()?,
            store::holding(self.context, &self.backup).await?,
        );
        let is_it = |it: &Backup| is_made_by(it, &self.backup);
        let found = (self.shared.catalog).find(self.context, &cluster, &store, is_it);
        Ok(found.await?.map(|it| Finished(it, store.url.to_string())))
    }

    pub fn adopt(&mut self, Finished(found, store): Finished) -> Result<(), Halt> {
        self.status.cluster_uuid = self.cluster()?.uuid().map(Into::into);
        self.status.store = Some(store);
        record::complete(&mut self.status, &found);
        record::defect(Some(found.status)).map_or(Ok(()), |it| Err(it.into()))
    }
}
