//! The Volumes and Snapshots that a slot's progress names.

use std::collections::HashSet;
use std::sync::Arc;

use davit_policy::Time;
use davit_policy::replication::{Role, RoundSnapshot, SlotProgress};
use davit_resources::{HANDLE, ReplicationSlot, SLOT_LABEL, Snapshot, SnapshotSpec, Volume};
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::specs;
use crate::agents::Agent;
use crate::names;
use crate::runtime::{Result, is_deleted, uid};
use crate::state::Context;

/// The namespace and name of an object.
type Key = (String, String);

pub struct Copies<'a> {
    pub context: &'a Context,
    pub progress: SlotProgress,
    /// The value of [`SLOT_LABEL`] on the slot's objects.
    pub label: String,
}

impl<'a> Copies<'a> {
    pub fn new(context: &'a Context, slot: &ReplicationSlot, progress: &SlotProgress) -> Self {
        Self {
            context,
            label: progress.label.clone().unwrap_or_else(|| uid(slot)),
            progress: progress.clone(),
        }
    }

    /// `None` if the Volume is gone, or another has taken its name.
    pub fn volume(&self, role: Role) -> Option<Arc<Volume>> {
        let at = self.progress.replica(role)?;
        let volume = self.context.volumes.get(&at.namespace, &at.name)?;
        // A Volume that is restored without status has no UUID while its nodes are down.
        let is_labelled = || volume.labels().get(SLOT_LABEL) == Some(&self.label);
        let uuid = volume.uuid().or(volume.spec.uuid);
        (uuid.map_or_else(is_labelled, |it| it == self.progress.uuid)).then_some(volume)
    }

    pub fn volumes(&self) -> impl Iterator<Item = Arc<Volume>> {
        Role::BOTH.into_iter().filter_map(|role| self.volume(role))
    }

    /// The agent of the copy's head, if it is connected.
    pub fn head(&self, role: Role) -> Option<Arc<Agent>> {
        (self.context.agents).connected(self.volume(role)?.status.as_ref()?.head.as_ref()?)
    }

    /// It stays the same when the roles are swapped.
    pub fn snapshot_key(&self, snapshot: RoundSnapshot) -> Option<Key> {
        let of = self.progress.replica(snapshot.role())?;
        let tag = names::tag(&[&self.label]);
        let stem = format!("{}-{tag}", names::fit(&of.name, 200));
        let name = match snapshot {
            RoundSnapshot::Complete(_, number) => format!("{stem}-{number}"),
            RoundSnapshot::Diverged(number) => format!("{stem}-{number}-stray"),
        };
        Some((of.namespace.clone(), name))
    }

    pub fn snapshot(&self, snapshot: RoundSnapshot) -> Option<Arc<Snapshot>> {
        let (namespace, name) = self.snapshot_key(snapshot)?;
        self.context.snapshots.get(&namespace, &name)
    }

    /// Whether the standby's agent has a snapshot from this time on that Kubernetes does not know.
    pub fn has_unknown_snapshot(&self, since: Time) -> bool {
        let Some(head) = self.head(Role::Standby) else {
            return false;
        };
        let all = self.context.snapshots.all();
        let known = HashSet::<_>::from_iter(all.iter().filter_map(|it| it.status.as_ref()?.uuid));
        head.report().snapshots.values().any(|it| {
            it.volume_uuid == self.progress.uuid
                && it.created.cast_signed() >= since.0.as_second()
                && !known.contains(&it.uuid)
        })
    }

    /// The standby follows the primary as that is stored, so no later client is missed.
    pub async fn apply_specs(&self) -> Result {
        let (progress, mut primary) = (&self.progress, None);
        let current = |role| self.volume(role).filter(|it| it.spec.term <= progress.term);
        if let Some(present) = current(Role::Primary) {
            let desired = specs::primary(progress, &self.label, &present);
            primary = Some(update(self.context, &present, &desired).await?);
        }
        if let Some(present) = current(Role::Standby) {
            let desired = specs::standby(progress, &self.label, &present, primary.as_ref());
            update(self.context, &present, &desired).await?;
        }
        Ok(())
    }

    pub async fn create_standby(&self) -> Result {
        let primary = self.volume(Role::Primary);
        match primary.and_then(|it| specs::new_standby(&self.progress, &self.label, &it)) {
            Some(standby) => self.context.volumes.create(&standby).await,
            None => Ok(()),
        }
    }

    pub async fn create_snapshot(&self, snapshot: RoundSnapshot) -> Result {
        let of = self.progress.replica(snapshot.role());
        let Some(((namespace, name), of)) = self.snapshot_key(snapshot).zip(of) else {
            return Ok(());
        };
        let volume = of.name.clone();
        let mut snapshot = Snapshot::new(&name, SnapshotSpec { volume });
        snapshot.metadata.namespace = Some(namespace);
        (snapshot.labels_mut()).insert(SLOT_LABEL.to_owned(), self.label.clone());
        self.context.snapshots.create(&snapshot).await
    }

    /// Deletes the slot's snapshots and standbys that its progress does not name.
    pub async fn delete_unused(&self) -> Result {
        let snapshots = self.progress.desired_snapshots().into_iter();
        let snapshots = Vec::from_iter(snapshots.filter_map(|it| self.snapshot_key(it)));
        let both = self.progress.standby.iter().chain([&self.progress.primary]);
        let volumes = Vec::from_iter(both.map(|it| (it.namespace.clone(), it.name.clone())));
        self.delete_all_but(&snapshots, &volumes).await
    }

    /// It deletes no Volume that is a primary.
    pub async fn delete_all_but(&self, snapshots: &[Key], volumes: &[Key]) -> Result {
        let context = self.context;
        // A recovered one must find its data first, or deleting it would leave that on the drives.
        let is_recovered =
            |it: &Snapshot| it.status.is_none() && it.annotations().contains_key(HANDLE);
        let unused =
            (context.snapshots).filter(|it| self.owns_besides(it, snapshots) && !is_recovered(it));
        context.snapshots.delete_each(unused).await?;
        let is_unused = |it: &Volume| it.is_standby() && self.owns_besides(it, volumes);
        for volume in context.volumes.filter(is_unused) {
            let volume = update(context, &volume, &specs::without_clients(&volume)).await?;
            context.volumes.delete(&volume).await?;
        }
        Ok(())
    }

    pub fn owns_besides(&self, object: &impl Resource, keys: &[Key]) -> bool {
        object.labels().get(SLOT_LABEL) == Some(&self.label)
            && !is_deleted(object)
            && !keys.contains(&(object.namespace().unwrap_or_default(), object.name_any()))
    }
}

/// Writes the spec, the slot's label and the finalizers, as far as they differ.
pub async fn update(context: &Context, present: &Volume, desired: &Volume) -> Result<Volume> {
    let mut volume = present.clone();
    if desired.spec != volume.spec {
        volume = context.volumes.set(&volume, "/spec", &desired.spec).await?;
    }
    let mut finalizers = desired.finalizers().to_vec();
    if is_deleted(present) {
        finalizers.retain(|it| present.finalizers().contains(it));
    }
    if desired.labels() != present.labels() || finalizers.len() != present.finalizers().len() {
        let labels = json!({SLOT_LABEL: desired.labels().get(SLOT_LABEL)});
        let patch = json!({"metadata": {"labels": labels, "finalizers": finalizers}});
        volume = context.volumes.merge(&volume, patch).await?;
    }
    Ok(volume)
}
