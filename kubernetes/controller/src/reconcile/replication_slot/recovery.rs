//! Finds the copies and snapshots of a slot whose progress is missing or out of date.

use std::sync::Arc;

use davit_policy::replication::RoundSnapshot::Complete;
use davit_policy::replication::{
    Health, RecoveryPoint, Replica, Role, SlotProgress, adopt_rounds, primary_among, primary_side,
};
use davit_policy::{Cause, Reason, Time};
use davit_resources::{
    HANDLE, Handle, ReplicationSlot, SLOT_LABEL, Snapshot, StorageCluster, Volume,
};
use kube::ResourceExt;
use uuid::Uuid;

use super::copies::{Copies, update};
use super::{observe, specs};
use crate::runtime::{Result, is_deleted};
use crate::state::{Context, claims, replication};

pub fn is_outdated(copies: &Copies) -> bool {
    (copies.volumes()).any(|it| it.spec.term > copies.progress.term)
}

pub fn find_copies(context: &Context, slot: &ReplicationSlot) -> Result<SlotProgress, Cause> {
    let uuid = volume_uuid(context, slot)?;
    let mut volumes = volumes(context, uuid);
    if volumes.is_empty() {
        return Err(Reason::VolumeNotFound.because(format!("no Volume has the UUID {uuid}")));
    }
    let role = |it: &Arc<Volume>| (it.spec.term.unwrap_or(0), it.is_standby());
    let term = volumes.iter().filter_map(|it| it.spec.term).max();
    let primary = volumes.swap_remove(primary_among(&Vec::from_iter(volumes.iter().map(role)))?);

    let pair = observe::pair(context, slot)?;
    let (source_uuid, source) = replication::cluster(context, &*pair, &pair.spec.source_cluster)?;
    let (target_uuid, target) = replication::cluster(context, &*pair, &pair.spec.target_cluster)?;
    let mut progress = SlotProgress {
        uuid,
        term,
        primary: replica(context, &primary, source_uuid)?,
        ..SlotProgress::default()
    };
    let is_on_target = progress.primary.cluster == target_uuid;
    let mut standby = None;
    for volume in volumes {
        let at = replica(context, &volume, source_uuid)?;
        if is_on_target || at.cluster == target_uuid {
            (progress.standby, standby) = (Some(at), Some(volume));
        }
    }

    progress.side = primary_side(&progress, source_uuid, target_uuid).ok_or_else(|| {
        let name = &pair.spec.source_cluster;
        Reason::WrongCluster.because(format!("the claim's volume is not in the cluster {name}"))
    })?;
    let Some(standby) = standby else {
        let other = if is_on_target { source } else { target };
        return require_no_copy(context, &other, uuid).map(|()| progress);
    };
    progress.diverged = true;
    progress.label = earlier_label(context, &standby);
    progress.kept = rounds_on_target(&Copies::new(context, slot, &progress));
    progress.serial = progress.kept.last().copied().unwrap_or_default();
    Ok(progress)
}

/// An old spec of the primary may be that of a standby, which admits no one.
pub async fn take_over_clients(context: &Context, progress: &SlotProgress) -> Result {
    let volume = |at: &Replica| context.volumes.get(&at.namespace, &at.name);
    let standby = progress.standby.as_ref().and_then(volume);
    if let Some((primary, standby)) = volume(&progress.primary).zip(standby) {
        update(context, &primary, &specs::promoted(&primary, &standby)).await?;
    }
    Ok(())
}

/// Adds what an old status lacks, as the target's Snapshots are restored. Returns whether it did.
pub fn catch_up(copies: &Copies, progress: &mut SlotProgress) -> bool {
    if !progress.is_source_primary() {
        return false;
    }
    let is_taken = |number: &i64| {
        let snapshot = copies.snapshot(Complete(Role::Standby, *number));
        snapshot.is_some_and(|it| it.annotations().contains_key(HANDLE))
    };
    let taken = || rounds_on_target(copies).into_iter().filter(is_taken);
    if copies.volume(Role::Standby).is_some() && adopt_rounds(progress, taken().collect()) {
        return true;
    }
    if progress.base.is_some() {
        return false;
    }
    progress.base = find_base(copies);
    progress.base.is_some()
}

/// The target's newest complete snapshot. A failover goes back to it, so it counts only if the agent
/// has no later snapshot of which Kubernetes has lost track.
fn find_base(copies: &Copies) -> Option<RecoveryPoint> {
    let number = *copies.progress.kept.last()?;
    let snapshot = copies.snapshot(Complete(Role::Standby, number))?;
    let observed = Some(observe::snapshot(&snapshot)).filter(|it| it.health == Health::Online)?;
    let taken_at = Time(snapshot.status.as_ref()?.created_at.as_ref()?.0);
    copies.head(Role::Standby)?;
    (!copies.has_unknown_snapshot(taken_at)).then_some(RecoveryPoint {
        number,
        taken_at,
        content: observed.content,
        bytes: 0,
        only_on_target: Some(true),
    })
}

/// The numbers of the rounds whose complete snapshots the target has, oldest first.
fn rounds_on_target(copies: &Copies) -> Vec<i64> {
    let number = |snapshot: &Arc<Snapshot>| {
        let name = snapshot.name_any();
        let number = name.rsplit('-').next()?.parse().ok()?;
        let key = copies.snapshot_key(Complete(copies.progress.target_role(), number))?;
        (key == (snapshot.namespace()?, name)).then_some(number)
    };
    let own = (copies.context.snapshots).filter(|it| copies.owns_besides(it, &[]));
    let mut numbers = Vec::from_iter(own.iter().filter_map(number));
    numbers.sort_unstable();
    numbers
}

fn volume_uuid(context: &Context, slot: &ReplicationSlot) -> Result<Uuid, Cause> {
    let (claim, volume) = (&slot.spec.pvc_ref, &slot.spec.volume_id);
    let bound = (context.claims.beside(slot, claim)).and_then(|it| claims::handle(context, &it));
    let is_named = |uuid: &Uuid| volume.parse::<Handle>().is_ok_and(|it| it.id == *uuid);
    let Some(uuid) = bound.map(|it| it.id).filter(is_named) else {
        let why = format!("no claim {claim:?} is bound to {volume:?}");
        return Err(Reason::InvalidSpec.because(why));
    };
    let has_it = |other: &ReplicationSlot| {
        other.progress().is_some_and(|it| it.uuid == uuid) && other.uid() != slot.uid()
    };
    if let Some(other) = context.replication_slots.filter(has_it).pop() {
        let why = format!("the slot {} has this volume", other.name_any());
        return Err(Reason::InvalidSpec.because(why));
    }
    Ok(uuid)
}

/// A slot that is deleted leaves its label only on its snapshots.
fn earlier_label(context: &Context, standby: &Volume) -> Option<String> {
    let snapshots = context.snapshots_of(standby);
    let remaining = snapshots.iter().filter(|it| !is_deleted(&***it));
    let mut labels = ([standby.labels()].into_iter()).chain(remaining.map(|it| it.labels()));
    labels.find_map(|it| it.get(SLOT_LABEL).cloned())
}

/// It includes a counterpart that has not found its data yet, if the two name each other.
fn volumes(context: &Context, uuid: Uuid) -> Vec<Arc<Volume>> {
    let mut all = context.volumes_with_uuid(uuid);
    let counterparts = all.iter().filter_map(|it| context.counterpart(it));
    let unplaced = Vec::from_iter(counterparts.filter(|it| it.uuid().is_none()));
    all.extend(unplaced);
    all.retain(|it| !is_deleted(&**it));
    all
}

/// Only the source may be down, since a failover does without it.
fn replica(context: &Context, volume: &Volume, source: Uuid) -> Result<Replica, Cause> {
    let handle = volume.status.as_ref().and_then(|it| it.handle.as_ref());
    let handle = handle.and_then(|it| it.parse::<Handle>().ok());
    let of_pool =
        || (context.cluster_of_volume(volume)?.uuid()?.parse() == Ok(source)).then_some(source);
    let cluster = handle.map(|it| it.cluster).or_else(of_pool);
    let why = format!("the Volume {} has not found its data", volume.name_any());
    Ok(Replica {
        namespace: volume.namespace().unwrap_or_default(),
        name: volume.name_any(),
        cluster: cluster.ok_or_else(|| Reason::Unavailable.because(why))?,
        pool: volume.spec.pool.clone(),
    })
}

/// A copy whose Volume is yet to be restored may be the newer one.
fn require_no_copy(context: &Context, cluster: &StorageCluster, uuid: Uuid) -> Result<(), Cause> {
    if !context.all_agents_tried(cluster) {
        return Err(Reason::Unavailable.because("the agents are being asked"));
    }
    let is_being_deleted = (context.volumes_with_uuid(uuid).iter()).any(|it| is_deleted(&**it));
    let mut agents = context.connected_agents(cluster).into_iter();
    match agents.find(|it| it.report().volumes.contains_key(&uuid)) {
        Some(agent) if !is_being_deleted => Err(Reason::CopyWithoutVolume.because(format!(
            "{} has a copy that no Volume stands for; restore that Volume, \
                 or delete the volume {uuid} on the agent",
            agent.worker
        ))),
        _ => Ok(()),
    }
}
