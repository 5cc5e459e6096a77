//! Restoring a backup. A draft volume that admits no client is filled, and then gets its name.

use bytes::Bytes;
use davit_api::backup::RestoreSpec;
use davit_api::{Code, Name, Origin, Problem, Size, Volume, VolumeSpec, VolumeStatus};
use davit_backup::{BackupMetadata, Sink, StoredBackup};
use ring::digest::{SHA256, digest};
use uuid::Uuid;

use super::Backups;
use super::progress::{reporter, unless_cancelled};
use crate::plan::volume::ValidSpec;
use crate::services::chunks::{SnapshotReader, VolumeWriter};
use crate::services::error::if_found;
use crate::services::{Error, IfExists, Result};
use crate::tasks::TaskHandle;

/// After these the draft stays, so that repeating the call resumes.
const TRANSIENT: [Code; 3] = [
    Code::Interrupted,
    Code::SidecarFailed,
    Code::StoreUnreachable,
];

impl Backups {
    pub async fn restore(&self, id: Uuid, spec: RestoreSpec, task: &TaskHandle) -> Result<Volume> {
        let bucket = self.bucket(&spec.store)?;
        let name = draft_name(&spec.name)?;
        let _draft = self.volumes.transferring.lock(&name).await;
        self.require_absent(&spec.name).await?;
        let mut backup = bucket.open(id).await?;
        let (finished, draft) = self.specs(&spec, backup.metadata()).await?;
        let _slot = self.begin_transfer(task).await?;
        let earlier = self.registry.find_volume(&name).await?.map(|it| it.1);
        let earlier = earlier.filter(|it| can_resume(it, &spec, backup.metadata()));
        let snapshot = Origin {
            volume: name.clone(),
            snapshot: Name::literal("resuming"),
        };
        if_found(self.snapshots.delete(&snapshot, task).await)?;
        if earlier.is_none() {
            if_found(self.volumes.delete(&name, true, task).await)?;
        }
        let restored = async {
            let draft = match earlier {
                Some(earlier) => (self.resume(&mut backup, &snapshot, task).await).and(Ok(earlier)),
                None => self.volumes.put(&name, draft, IfExists::Change, task).await,
            };
            let draft = Name::from(draft?.uuid);
            let writer = VolumeWriter::open(&self.registry, &draft).await?;
            unless_cancelled(task, backup.restore(&writer, &reporter(task))).await?;
            writer.flush().await?;
            self.finish(&draft, &spec.name, &finished).await
        };
        let restored = restored.await;
        if (restored.as_ref()).is_err_and(|it| !TRANSIENT.contains(&it.code()))
            && let Err(error) = if_found(self.volumes.delete(&name, true, task).await)
        {
            tracing::warn!(%name, %error, "the draft of a failed restore stays");
        }
        restored
    }

    /// Finds what an earlier try has written. Only a snapshot can be read below its encryption.
    async fn resume(
        &self,
        backup: &mut StoredBackup,
        path: &Origin,
        task: &TaskHandle,
    ) -> Result<()> {
        self.snapshots.put(path, IfExists::Change, task).await?;
        let compared = match SnapshotReader::open(&self.registry, path).await {
            Ok(partial) => unless_cancelled(task, backup.resume_from(&partial)).await,
            Err(error) => Err(error),
        };
        compared.and(self.snapshots.delete(path, task).await)
    }

    /// The specs of the finished volume and of its draft.
    async fn specs(
        &self,
        spec: &RestoreSpec,
        metadata: &BackupMetadata,
    ) -> Result<(ValidSpec, ValidSpec)> {
        let (wrapped, callers) = (&metadata.wrapped_keys, spec.wrapping_key.as_ref());
        let key = self.keys.store.unwrap_from_backup(wrapped, callers).await?;
        let mut volume = VolumeSpec {
            size: spec.size.unwrap_or(Size(metadata.size)),
            allowed_hosts: Some(spec.allowed_hosts.clone()),
            encryption: Some(key.is_some()),
            pool: spec.pool.clone(),
            node: spec.node.clone(),
            uuid: spec.uuid,
            ..VolumeSpec::default()
        };
        let finished = ValidSpec::try_from(volume.clone())?;
        if finished.size < metadata.size {
            return Err(Error::BackupTooLarge(metadata.size));
        }
        let host = draft_host(metadata).parse()?;
        (volume.allowed_hosts, volume.key) = (Some(vec![host]), key);
        Ok((finished, volume.try_into()?))
    }

    /// Gives the draft its name and its clients.
    async fn finish(&self, draft: &Name, name: &Name, spec: &ValidSpec) -> Result<Volume> {
        let _name = self.volumes.lock_name(name).await;
        self.require_absent(name).await?;
        let draft = self.registry.lock_volume(draft).await?;
        let mut next = spec.for_existing(&draft.volume, draft.desired)?;
        next.name = name.to_string();
        // Whatever it holds is its user's data, which `davit attach` must never format.
        (next.settings.formatted, next.settings.pool) = (true, draft.volume.pool);
        Ok(draft.node.update_volume(next).await?)
    }

    async fn require_absent(&self, name: &Name) -> Result<()> {
        match self.registry.find_volume(name).await? {
            Some(_) => Err(Error::RestoreTargetExists(name.clone())),
            None => Ok(()),
        }
    }
}

/// The only host that a draft admits. No client has this name, and it tells what the draft is for.
fn draft_host(metadata: &BackupMetadata) -> String {
    format!("nqn.2026-01.internal.davit:nobody-{}", metadata.snapshot)
}

/// Whether the draft is for the same data, and where and as large as is asked for now.
fn can_resume(draft: &Volume, spec: &RestoreSpec, metadata: &BackupMetadata) -> bool {
    draft.status == VolumeStatus::Online
        && draft.allowed_hosts == [draft_host(metadata)]
        && draft.size == spec.size.map_or(metadata.size, |it| it.0)
        && spec.uuid.is_none_or(|it| it == draft.uuid)
        && spec.node.as_ref().is_none_or(|it| *it == draft.node)
        && spec.pool.as_ref().map(Name::as_str) == draft.pool.as_deref()
}

/// The same for each try, so that one clears up after the last.
fn draft_name(name: &Name) -> Result<Name> {
    let digest = digest(&SHA256, name.as_str().as_bytes());
    let digits = hex::encode(&digest.as_ref()[..6]);
    Ok(format!("restoring-{:.40}-{digits}", name.as_str()).parse()?)
}

impl Sink for VolumeWriter {
    async fn write(&self, chunk: u64, bytes: Bytes) -> Result<(), Problem> {
        Ok(Self::write(self, chunk, bytes).await?)
    }
}
