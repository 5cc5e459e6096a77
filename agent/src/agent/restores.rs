//! Restoring a backup. A draft volume that admits no client is filled, and then gets its name.

use bytes::Bytes;
use davit_api::backup::RestoreSpec;
use davit_api::{Code, Name, Origin, Problem, Size, Volume, VolumeSpec, VolumeStatus};
use davit_backup::{Sink, Stored, Subject};
use davit_sidecar_protocol::DesiredVolume;
use ring::digest::{SHA256, digest};

use super::backups::{gone, unless_cancelled, watcher};
use super::chunks::VolumeChunks;
use super::volumes::{Taken, not_found};
use super::{Agent, IfExists, Wish};
use crate::tasks::TaskHandle;

/// No client has a name that starts so. The draft's goes on with the UUID of the backup's snapshot.
const NOBODY: &str = "nqn.2026-01.internal.davit:nobody";
/// After these the draft stays, so that repeating the call resumes.
const PASSING: [Code; 3] = [
    Code::Interrupted,
    Code::SidecarFailed,
    Code::StoreUnreachable,
];

impl Agent {
    pub async fn restore(
        &self,
        id: uuid::Uuid,
        spec: RestoreSpec,
        task: TaskHandle,
    ) -> Result<Volume, Problem> {
        let bucket = self.bucket(&spec.store)?;
        let name = draft_name(&spec.name)?;
        let _draft = self.transferring.lock(&name).await;
        if self.find_volume(&spec.name).await?.is_some() {
            return Err(taken(&spec.name));
        }
        let mut backup = bucket.open(id).await?;
        let (wish, draft) = self.wishes(&spec, &backup).await?;
        let _slot = self.begin_transfer(&task).await?;
        let discard = async || gone(self.delete_volume(name.clone(), true, task.clone()).await);
        let earlier = self.find_volume(&name).await?.map(|(_, volume)| volume);
        let earlier = earlier.filter(|it| can_resume(it, &spec, backup.subject()));
        let snapshot = Origin {
            volume: name.clone(),
            snapshot: Name::literal("resuming"),
        };
        gone(self.delete_snapshot(snapshot.clone(), task.clone()).await)?;
        if earlier.is_none() {
            discard().await?;
        }
        let restored = async {
            let uuid = match earlier {
                Some(earlier) => self
                    .resume(&mut backup, snapshot, &task)
                    .await
                    .map(|()| earlier)?,
                None => {
                    self.put_volume(name.clone(), draft, IfExists::Change, task.clone())
                        .await?
                }
            }
            .uuid;
            let chunks = self.open_volume(&uuid.into()).await?;
            unless_cancelled(&task, backup.restore(&chunks, &watcher(&task))).await?;
            chunks.flush().await?;
            self.christen(&uuid.into(), &spec.name, &wish).await
        };
        let restored = restored.await;
        if restored
            .as_ref()
            .is_err_and(|it| !PASSING.contains(&it.code))
            && let Err(error) = discard().await
        {
            tracing::warn!(%name, %error, "the draft of a failed restore stays");
        }
        restored
    }

    /// Only a snapshot can be read below its encryption.
    async fn resume(
        &self,
        backup: &mut Stored,
        snapshot: Origin,
        task: &TaskHandle,
    ) -> Result<(), Problem> {
        self.put_snapshot(snapshot.clone(), task.clone()).await?;
        let compared = async {
            let partial = self.open_snapshot(&snapshot).await?;
            unless_cancelled(task, backup.resume_from(&partial)).await
        };
        let compared = compared.await;
        compared.and(self.delete_snapshot(snapshot, task.clone()).await)
    }

    /// Those for the finished volume, and for its draft.
    async fn wishes(&self, spec: &RestoreSpec, backup: &Stored) -> Result<(Wish, Wish), Problem> {
        let subject = backup.subject();
        let callers = spec.wrapping_key.as_ref();
        let key = self.keys.unpack(&subject.wrapped_keys, callers).await?;
        let volume = VolumeSpec {
            size: spec.size.unwrap_or(Size(subject.size)),
            allowed_hosts: Some(spec.allowed_hosts.clone()),
            encryption: Some(key.is_some()),
            pool: spec.pool.clone(),
            node: spec.node.clone(),
            uuid: spec.uuid,
            ..VolumeSpec::default()
        };
        let wish = Wish::try_from(volume.clone())?;
        if wish.size() < subject.size {
            return Err(Code::CannotShrink.because(format!(
                "the backup has {} bytes; give at least that `size`, or none",
                subject.size
            )));
        }
        let mut draft = Wish::try_from(VolumeSpec {
            allowed_hosts: Some(vec![
                nobody(subject)
                    .parse()
                    .map_err(|it| Code::Internal.because(it))?,
            ]),
            ..volume
        })?;
        draft.key = key;
        Ok((wish, draft))
    }

    async fn christen(&self, draft: &Name, name: &Name, wish: &Wish) -> Result<Volume, Problem> {
        let _name = self.volume_names.lock(name).await;
        if self.find_volume(name).await?.is_some() {
            return Err(taken(name));
        }
        let Taken {
            turn,
            volume,
            current,
        } = (self.take_volume(draft).await?).ok_or_else(|| not_found(draft))?;
        let mut next = DesiredVolume {
            name: name.to_string(),
            ..wish.for_existing(&volume, current)?
        };
        // Whatever it holds is its user's data, which `davit attach` must never format.
        (next.services.formatted, next.services.pool) = (true, volume.pool);
        turn.put_volume(next).await
    }
}

fn nobody(subject: &Subject) -> String {
    format!("{NOBODY}-{}", subject.snapshot)
}

/// Whether the draft is for the same data, and where and as large as is asked for now.
fn can_resume(draft: &Volume, spec: &RestoreSpec, subject: &Subject) -> bool {
    draft.status == VolumeStatus::Online
        && draft.allowed_hosts == [nobody(subject)]
        && draft.size == spec.size.map_or(subject.size, |it| it.0)
        && spec.uuid.is_none_or(|it| it == draft.uuid)
        && spec.node.as_ref().is_none_or(|it| *it == draft.node)
        && spec.pool.as_ref().map(Name::as_str) == draft.pool.as_deref()
}

/// The same for each try, so that one clears up after the last.
fn draft_name(name: &Name) -> Result<Name, Problem> {
    let digest = digest(&SHA256, name.as_str().as_bytes());
    let digits = hex::encode(&digest.as_ref()[..6]);
    let draft = format!("restoring-{:.40}-{digits}", name.as_str());
    draft.parse().map_err(|it| Code::Internal.because(it))
}

fn taken(name: &Name) -> Problem {
    Code::CannotChange.because(format!(
        "volume {name} exists, and a restore overwrites nothing; choose another name"
    ))
}

impl Sink for VolumeChunks {
    async fn write(&self, chunk: u64, bytes: Bytes) -> Result<(), Problem> {
        Self::write(self, chunk, bytes).await
    }
}
