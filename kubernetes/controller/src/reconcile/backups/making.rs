//! Making a backup: finding the claim's volume, taking a snapshot, and having an agent copy that.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use davit_api::backup::{Backup, BackupSpec, BackupStatus};
use davit_api::crypto::fingerprint;
use davit_api::{Code, VolumeStatus};
use davit_policy::Reason;
use davit_resources::{
    BackupPhase, CLAIMED, Handle, Leg, LegState, Obstacle, Snapshot, SnapshotSpec,
    StorageBackupStatus, StorageCluster, Volume, obstacle,
};
use kube::{Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use super::backup::{INVALID, Pass, TAKEN_FOR, annotate, snapshot_of};
use super::halt::{Halt, failed, held, waiting};
use super::job::Job;
use super::recovery::Finished;
use super::store::{self, filled};
use super::{claim, record};
use crate::agents::Agent;
use crate::names;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::origin;

const NOT_MADE: Reason = Reason::BackupCreateFailed;
const NO_SNAPSHOT: Reason = Reason::BackupSnapshotFailed;

pub fn job(agent: &Agent, id: Uuid) -> Job<'_> {
    Job {
        agent,
        id,
        reason: NOT_MADE,
        fatal: &[Code::Cancelled],
    }
}

fn as_not_made(halt: Halt) -> Halt {
    match halt {
        Halt::Wait(ref obstacle) if halt.is_trouble() => held(NOT_MADE, &obstacle.message),
        halt => halt,
    }
}

/// Its data may be stale, or half shipped. A primary that only pauses is still the claim's.
fn is_superseded(volume: &Volume) -> bool {
    volume.is_standby() && volume.finalizers().iter().all(|it| it != CLAIMED)
}

impl Pass<'_> {
    /// After etcd was restored, the bucket may have what the status takes for unfinished. So it is
    /// asked before a backup is begun, begun anew or given up.
    pub async fn make(&mut self) -> Result<(), Halt> {
        let outcome = self.copy().await;
        if matches!(&outcome, Err(Halt::Fail(it)) if it.reason != INVALID)
            && let Ok(Some(finished)) = self.find_finished().await
        {
            return self.adopt(finished);
        }
        outcome
    }

    async fn copy(&mut self) -> Result<(), Halt> {
        let cluster = self.cluster()?;
        if self.status.lvol_id.is_none() {
            self.bind(&cluster)?;
        }
        let url = store::url(&cluster)?.to_string();
        let (snapshot, legs) = self.snapshot().await?;
        let (agent, node) = self.reader(&cluster, snapshot, &legs)?;
        let id = match self.attempt(&url, node).await? {
            ControlFlow::Continue(id) => id,
            ControlFlow::Break(finished) => return self.adopt(finished),
        };
        let status = &mut self.status;
        (status.backup_id, status.store) = (Some(id.to_string()), Some(url));
        (status.snapshot_id, status.node_id) = (Some(snapshot.to_string()), Some(node.to_string()));
        record::enter(status, BackupPhase::InProgress);
        // Stored first, so that deleting the object finds whatever was begun.
        self.save().await?;
        self.backup = annotate(self.shared, &self.backup).await?;
        let mut finished = None;
        let request = async {
            let request = self.request(&cluster, id, &agent).await?;
            finished = self.find_finished().await.map_err(as_not_made)?;
            finished
                .is_none()
                .then_some(request)
                .ok_or_else(|| waiting("it was made before"))
        };
        let failures = &self.shared.failures;
        let made = (job(&agent, id).drive(failures, "/v1/backups", request)).await;
        if let Some(finished) = finished {
            return self.adopt(finished);
        }
        let made: Backup = serde_json::from_value(made?).map_err(Error::from)?;
        if made.status != BackupStatus::Complete {
            return Err(failed(NOT_MADE, "an object that it needs is damaged"));
        }
        record::complete(&mut self.status, &made);
        Ok(())
    }

    /// An id is for one node and one bucket, since a host that we have lost may still be copying.
    async fn attempt(
        &mut self,
        url: &str,
        node: Uuid,
    ) -> Result<ControlFlow<Finished, Uuid>, Halt> {
        let Some(old) = record::id(&self.backup) else {
            let first = names::derive(&[&self.backup.uid().unwrap_or_default()]);
            return Ok(ControlFlow::Continue(first));
        };
        let is_same_store = self.status.store.as_deref() == Some(url);
        if is_same_store && self.status.node_id == Some(node.to_string()) {
            return Ok(ControlFlow::Continue(old));
        }
        self.stop().await?;
        // Stored first, so that no later pass returns to an attempt whose data is gone.
        self.status.node_id = None;
        self.save().await?;
        let cleared = match self.find_finished().await {
            Ok(Some(finished)) => return Ok(ControlFlow::Break(finished)),
            Ok(None) => self.delete_data(old).await,
            Err(halt) => Err(halt),
        };
        match cleared {
            Err(halt) if is_same_store || !halt.is_trouble() => Err(halt),
            // The bucket may have been changed because it could not be used.
            _ => Ok(ControlFlow::Continue(names::derive(&[&old.to_string()]))),
        }
    }

    /// Succeeds once no agent that can be reached is copying it.
    pub async fn stop(&self) -> Result<(), Halt> {
        let node = self.status.node_id.as_ref().and_then(|it| it.parse().ok());
        let agent = node.and_then(|node| super::job::agent_of(self.context, node));
        match agent.zip(record::id(&self.backup)) {
            Some((agent, id)) => job(&agent, id).stop().await,
            None => Ok(()),
        }
    }

    /// From here on it is that volume's backup, whatever becomes of the claim.
    fn bind(&mut self, cluster: &StorageCluster) -> Result<(), Halt> {
        let (spec, context) = (&self.backup.spec, self.context);
        let named = spec.pvc_ref.as_ref();
        let named = named.ok_or_else(|| failed(INVALID, "give `pvcRef` or `backupID`"))?;
        let namespace = filled(&named.namespace).map(Into::into);
        let namespace = namespace.or(self.backup.namespace()).unwrap_or_default();
        let Some(claim) = context.claims.get(&namespace, named.name.trim()) else {
            let message = format!("the namespace {namespace} has no claim {:?}", named.name);
            return Err(held(Reason::BackupClaimNotFound, message));
        };
        let bound = claim::volume_of(context, &claim, cluster);
        let bound = bound.map_err(|cause| held(Reason::BackupClaimInvalid, cause))?;
        let (pv, volume) = bound.ok_or_else(|| waiting("its claim is not bound"))?;
        let (source, made) = (pv.spec.clone(), volume.status.clone().unwrap_or_default());
        let source = source.unwrap_or_default();
        let status = &mut self.status;
        status.cluster_uuid = cluster.uuid().map(Into::into);
        (status.pvc_namespace, status.pv_name) = (Some(namespace), Some(pv.name_any()));
        status.pvc_name = Some(claim.name_any());
        status.pool_name = Some(volume.spec.pool.clone());
        status.pool_uuid = made.handle.and_then(|it| it.parse::<Handle>().ok()?.pool);
        status.lvol_id = made.uuid.map(|it| it.to_string());
        (status.lvol_name, status.encryption) = (Some(volume.name_any()), made.encryption);
        status.fs_type = source.csi.and_then(|it| it.fs_type);
        status.volume_mode = source.volume_mode;
        let host = |nqn| BTreeMap::from([("nqn".to_owned(), nqn)]);
        status.allowed_hosts = made.allowed_hosts.into_iter().map(host).collect();
        Ok(())
    }

    /// Its UUID, and where its copies are.
    async fn snapshot(&mut self) -> Result<(Uuid, Vec<Leg>), Halt> {
        let Some(snapshot) = snapshot_of(self.context, &self.backup) else {
            return self
                .ask_for_snapshot()
                .await
                .and(Err(waiting("its snapshot is being taken")));
        };
        let status = snapshot.status.clone().unwrap_or_default();
        let volume = status.volume_uuid.map(|it| it.to_string());
        match (status.uuid, obstacle(&status.conditions)) {
            _ if is_deleted(&*snapshot) => Err(failed(NO_SNAPSHOT, "its snapshot was deleted")),
            _ if volume.is_some() && volume != self.status.lvol_id => {
                Err(failed(NO_SNAPSHOT, "its volume was deleted"))
            }
            (Some(uuid), Some((Obstacle::Lost, _))) if self.all_lack(uuid, &status.legs) => {
                Err(failed(NO_SNAPSHOT, "its snapshot was deleted"))
            }
            (Some(uuid), _) => Ok((uuid, status.legs)),
            (None, _) if self.volume().is_some_and(|it| is_superseded(&it)) => Err(failed(
                NO_SNAPSHOT,
                "its claim was switched to another cluster",
            )),
            (None, Some((Obstacle::SourceNotFound, why))) if self.volume().is_none() => {
                Err(failed(NO_SNAPSHOT, why))
            }
            (None, Some((Obstacle::SourceNotReady, _)) | None) => {
                Err(waiting("its snapshot is being taken"))
            }
            (None, Some((_, why))) => Err(held(NO_SNAPSHOT, why)),
        }
    }

    fn all_lack(&self, snapshot: Uuid, copies: &[Leg]) -> bool {
        copies.iter().all(|copy| {
            let agent = self.context.agents.connected(&copy.host);
            agent.is_some_and(|it| !it.report().snapshots.contains_key(&snapshot))
        })
    }

    async fn ask_for_snapshot(&mut self) -> Result<(), Halt> {
        if self.status.snapshot_id.is_some() {
            return Err(failed(NO_SNAPSHOT, "its snapshot was deleted"));
        }
        let volume = self.volume();
        let volume = volume.ok_or_else(|| failed(NO_SNAPSHOT, "its volume was deleted"))?;
        let name = record::snapshot_name(&self.backup);
        if self.context.snapshots.beside(&self.backup, &name).is_some() {
            let message =
                format!("there is a Snapshot {name} already; give another `snapshotName`");
            return Err(held(NO_SNAPSHOT, message));
        }
        self.status.snapshot_name = Some(name.clone());
        record::enter(&mut self.status, BackupPhase::InProgress);
        self.save().await?;
        let volume = volume.name_any();
        let mut snapshot = Snapshot::new(&name, SnapshotSpec { volume });
        snapshot.metadata.namespace = self.backup.namespace();
        snapshot.metadata.owner_references = Some(Vec::from_iter(self.backup.owner_ref(&())));
        (snapshot.annotations_mut()).insert(TAKEN_FOR.to_owned(), origin::uid(&self.backup));
        match self.context.snapshots.create(&snapshot).await {
            Err(Error::Kubernetes(kube::Error::Api(status))) if status.code == 422 => Err(failed(
                INVALID,
                format!("`snapshotName`: {}", status.message),
            )),
            made => Ok(made?),
        }
    }

    /// The agent that has begun, if it can go on, and else the head's or any other with a copy.
    fn reader(
        &self,
        cluster: &StorageCluster,
        snapshot: Uuid,
        copies: &[Leg],
    ) -> Result<(Arc<Agent>, Uuid), Halt> {
        if !self.context.all_agents_tried(cluster) {
            return Err(waiting("the agents are being asked"));
        }
        let volume = self.volume().and_then(|it| it.status.clone());
        let volume = volume.unwrap_or_default();
        let mut copies = copies.to_vec();
        copies.sort_by_key(|copy| {
            let is_in_sync = |it: &Leg| it.node == copy.node && it.state == LegState::InSync;
            (
                self.status.node_id != Some(copy.node.to_string()),
                !volume.legs.iter().any(is_in_sync),
                volume.head.as_ref() != Some(&copy.host),
            )
        });
        let ready = copies.iter().find_map(|copy| {
            let agent = self.context.agents.connected(&copy.host)?;
            let status = agent.report().snapshots.get(&snapshot)?.status;
            (status == VolumeStatus::Online).then_some((agent, copy.node))
        });
        ready.ok_or_else(|| held(NOT_MADE, "no node that has its snapshot is online"))
    }

    async fn request(
        &self,
        cluster: &StorageCluster,
        id: Uuid,
        agent: &Agent,
    ) -> Result<serde_json::Value, Halt> {
        let name = |uuid: &Option<String>| serde_json::from_value(json!(uuid)).map_err(Error::from);
        let wrapping_key = match self.status.encryption {
            Some(false) => None,
            _ => {
                (self
                    .shared
                    .keys
                    .for_backup(self.context, cluster, &agent.worker))
                .await?
            }
        };
        let described = StorageBackupStatus {
            original_name: self.backup.metadata.name.clone(),
            key_fingerprint: wrapping_key.as_ref().map(|it| fingerprint(it.0)),
            ..self.status.clone()
        };
        Ok(json!(BackupSpec {
            store: store::of(self.context, cluster).await?,
            volume: name(&self.status.lvol_id)?,
            snapshot: Some(name(&self.status.snapshot_id)?),
            id: Some(id),
            compress: store::settings(cluster)?.with_compression == Some(true),
            full: false,
            create_bucket: true,
            wrapping_key,
            labels: record::labels(described, origin::uid(&self.backup)),
        }))
    }
}
