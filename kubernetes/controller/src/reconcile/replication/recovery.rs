//! The record of a slot that has none: a new one, one that is restored without status, or one whose
//! status is older than what its Volumes have learnt from their legs.
//!
//! Each swap of roles raises the term of both copies, and the legs store it. So the newest term
//! tells which copy is primary.

use std::collections::HashSet;
use std::sync::Arc;

use davit_policy::{Cause, Reason};
use davit_resources::{
    HANDLE, Handle, Point, Replica, ReplicationSlot, Shipping, Snapshot, Stance, StorageCluster,
    Volume,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use uuid::Uuid;

use super::course::{self, Health, Role, Shot};
use super::slot::Pass;
use super::{SLOT_LABEL, claims, pair, scene, shapes, uid};
use crate::reconcile::volumes::counterpart;
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::state::Context;

impl Pass<'_> {
    pub fn is_outdated(&self, shipping: &Shipping) -> bool {
        let both = [Role::Primary, Role::Standby].map(|role| self.volume(shipping, role));
        both.iter().flatten().any(|it| it.spec.term > shipping.term)
    }

    pub fn find_copies(&self) -> Result<Shipping, Cause> {
        let (context, uuid) = (self.context, self.volume_uuid()?);
        let mut copies = copies(context, uuid);
        if copies.is_empty() {
            let why = format!("no Volume has the UUID {uuid}");
            return Err(Reason::VolumeNotFound.because(why));
        }
        let role = |it: &Arc<Volume>| (it.spec.term.unwrap_or(0), it.is_standby());
        let roles = Vec::from_iter(copies.iter().map(role));
        let term = copies.iter().filter_map(|it| it.spec.term).max();
        let primary = copies.swap_remove(primary_among(&roles).ok_or_else(|| {
            let why = "its Volumes do not tell which is primary; bring both clusters online, \
                       or else set `spec.standby` on all but the one with the newest data";
            Reason::PrimaryUnknown.because(why)
        })?);

        let pair = self.shared.pair_of(&*self.policy()?)?;
        let source = pair::cluster(context, &*pair, &pair.spec.source_cluster)?;
        let target = pair::cluster(context, &*pair, &pair.spec.target_cluster)?;
        let mut shipping = course::start(uuid, replica(context, &primary, source.0)?);
        let is_on_target = shipping.primary.cluster == target.0;
        let mut standby = None;
        for copy in copies {
            let at = replica(context, &copy, source.0)?;
            if is_on_target || at.cluster == target.0 {
                (shipping.standby, standby) = (Some(at), Some(copy));
            }
        }
        shipping.term = term;
        shipping.stance = match (is_on_target, &standby) {
            (true, Some(_)) => Stance::FailedOver,
            (true, None) if term.is_some() => Stance::CutOver,
            (false, Some(_)) => Stance::Source,
            (false, None) if shipping.primary.cluster == source.0 => Stance::Source,
            _ => {
                let name = &pair.spec.source_cluster;
                let why = format!("its volume is not in the cluster {name}");
                return Err(Reason::WrongCluster.because(why));
            }
        };
        let Some(standby) = standby else {
            let other = if is_on_target { source.1 } else { target.1 };
            return require_no_copy(context, &other, uuid).map(|()| shipping);
        };
        shipping.strayed = true;
        shipping.label = earlier_label(context, &standby);
        shipping.kept = self.rounds_on_target(&shipping);
        shipping.serial = shipping.kept.last().copied().unwrap_or_default();
        Ok(shipping)
    }

    fn volume_uuid(&self) -> Result<Uuid, Cause> {
        let (context, spec) = (self.context, &self.slot.spec);
        let invalid = |why: String| Reason::InvalidSpec.because(why);
        let id = |text: &str| Some(text.parse::<Handle>().ok()?.id);
        let claim = context.claims.beside(&self.slot, &spec.pvc_ref);
        let bound = claim.and_then(|it| id(&claims::handle_of(context, &it)?));
        let uuid = bound.filter(|_| bound == id(&spec.volume_id));
        let uuid = uuid.ok_or_else(|| {
            let (claim, volume) = (&spec.pvc_ref, &spec.volume_id);
            invalid(format!("no claim {claim:?} is bound to {volume:?}"))
        })?;
        let has_it = |it: &ReplicationSlot| {
            let shipping = it.status.as_ref().and_then(|it| it.shipping.as_ref());
            shipping.is_some_and(|it| it.uuid == uuid) && it.uid() != self.slot.uid()
        };
        match self.shared.slots.filter(has_it).pop() {
            Some(other) => Err(invalid(format!(
                "the slot {} has this volume",
                other.name_any()
            ))),
            None => Ok(uuid),
        }
    }

    /// The numbers of the whole snapshots that an earlier record has left there, oldest first.
    fn rounds_on_target(&self, shipping: &Shipping) -> Vec<i64> {
        let label = &shipping.label.clone().unwrap_or_else(|| uid(&self.slot));
        let role = match shipping.stance {
            Stance::Source => Role::Standby,
            _ => Role::Primary,
        };
        let number = |snapshot: &Arc<Snapshot>| {
            let name = snapshot.name_any();
            let number = name.rsplit('-').next()?.parse().ok()?;
            let place = course::locate(shipping, label, Shot::Whole(role, number))?;
            (place == (snapshot.namespace()?, name)).then_some(number)
        };
        let is_own = |it: &Snapshot| it.labels().get(SLOT_LABEL) == Some(label);
        let all = (self.context.snapshots).filter(|it| is_own(it) && !is_deleted(it));
        let mut numbers = Vec::from_iter(all.iter().filter_map(number));
        numbers.sort_unstable();
        numbers
    }

    /// Takes up the rounds that an old record lacks, as their Snapshots are restored. Says whether
    /// there were any.
    pub fn take_up_rounds(&self, shipping: &mut Shipping) -> bool {
        if shipping.stance != Stance::Source || self.volume(shipping, Role::Standby).is_none() {
            return false;
        }
        let shared = course::shared_base(shipping).map(|it| it.number);
        let open = shipping.round.as_ref().map(|it| it.number);
        let is_taken = |number: &i64| {
            let snapshot = self.snapshot(shipping, Shot::Whole(Role::Standby, *number));
            snapshot.is_some_and(|it| it.annotations().contains_key(HANDLE))
        };
        let mut found = self.rounds_on_target(shipping);
        found.retain(|it| Some(*it) > shared && Some(*it) != open && !shipping.kept.contains(it));
        found.retain(is_taken);
        let Some(newest) = found.last().copied() else {
            return false;
        };
        shipping.kept.extend(found);
        shipping.kept.sort_unstable();
        shipping.serial = shipping.serial.max(newest);
        (shipping.base, shipping.round, shipping.strayed) = (None, None, true);
        true
    }

    /// Whether the standby's agent has a snapshot from this time on that Kubernetes does not know.
    pub fn has_unknown_snapshot(&self, shipping: &Shipping, since: &Time) -> bool {
        let Ok(head) = self.head(shipping, Role::Standby) else {
            return false;
        };
        let own = |it: &Snapshot| it.status.as_ref()?.uuid;
        let known = HashSet::<_>::from_iter(self.context.snapshots.all().iter().map(|it| own(it)));
        head.report().snapshots.values().any(|it| {
            it.volume_uuid == shipping.uuid
                && it.created.cast_signed() >= since.0.as_second()
                && !known.contains(&Some(it.uuid))
        })
    }

    /// The target's newest whole snapshot, for a record that lacks one. A failover goes back to it,
    /// so it counts only if the agent has no later one of which Kubernetes has lost track.
    pub fn find_base(&self, shipping: &Shipping) -> Option<Point> {
        let lacks_one = shipping.base.is_none() && shipping.stance == Stance::Source;
        let number = *shipping.kept.last().filter(|_| lacks_one)?;
        let snapshot = self.snapshot(shipping, Shot::Whole(Role::Standby, number))?;
        let taken = Some(scene::taken(&snapshot)).filter(|it| it.health == Health::Well)?;
        let taken_at = snapshot.status.as_ref()?.created_at.clone()?;
        self.head(shipping, Role::Standby).ok()?;
        let has_later = self.has_unknown_snapshot(shipping, &taken_at);
        (!has_later).then_some(Point {
            number,
            taken_at,
            content: taken.content,
            bytes: 0,
            only_on_target: Some(true),
        })
    }

    /// An old spec of the primary may be that of a standby, which admits no one.
    pub async fn take_over_clients(&self, shipping: &Shipping) -> Result<(), Error> {
        let [primary, standby] = [Role::Primary, Role::Standby]
            .map(|role| course::replica(shipping, role))
            .map(|at| self.context.volumes.get(&at?.namespace, &at?.name));
        if let Some((primary, standby)) = primary.zip(standby) {
            (self.reshape(&primary, &shapes::promoted(&primary, &standby))).await?;
        }
        Ok(())
    }
}

/// Given each copy's term and whether it stands by. One that has missed an odd number of swaps has
/// the opposite role by now.
fn primary_among(roles: &[(u32, bool)]) -> Option<usize> {
    let newest = roles.iter().map(|(term, _)| *term).max()?;
    let serving = (roles.iter().enumerate())
        .filter(|(_, (term, stands_by))| !stands_by && (newest - term).is_multiple_of(2));
    match Vec::from_iter(serving)[..] {
        [(index, _)] => Some(index),
        _ => None,
    }
}

/// A slot that is deleted leaves its label only on its snapshots.
fn earlier_label(context: &Context, standby: &Volume) -> Option<String> {
    let snapshots = (context.snapshots).filter(|it| refers(it, &it.spec.volume, standby));
    let of_snapshots = snapshots.iter().filter(|it| !is_deleted(&***it));
    let mut labels = [standby.labels()]
        .into_iter()
        .chain(of_snapshots.map(|it| it.labels()));
    labels.find_map(|it| it.get(SLOT_LABEL).cloned())
}

/// With a counterpart that has not found its data yet, if the two name each other.
fn copies(context: &Context, uuid: Uuid) -> Vec<Arc<Volume>> {
    let own_uuid = |it: &Volume| it.status.as_ref()?.uuid;
    let mut all = context.volumes.filter(|it| own_uuid(it) == Some(uuid));
    let unplaced =
        Vec::from_iter(all.iter().filter_map(|it| {
            counterpart::of(context, it).filter(|other| own_uuid(other).is_none())
        }));
    all.extend(unplaced);
    all.retain(|it| !is_deleted(&**it));
    all
}

/// Only the source may be down, since a failover does without it.
fn replica(context: &Context, volume: &Volume, source: Uuid) -> Result<Replica, Cause> {
    let handle = volume.status.as_ref().and_then(|it| it.handle.as_ref());
    let handle = handle.and_then(|it| it.parse::<Handle>().ok());
    let of_pool = || {
        let cluster = context.cluster_of_volume(volume)?;
        (cluster.uuid()?.parse() == Ok(source)).then_some(source)
    };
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
    let is_being_erased =
        |it: &Volume| is_deleted(it) && it.status.as_ref().and_then(|it| it.uuid) == Some(uuid);
    let has_it = |worker: &String| {
        let agent = context.agents.connected(worker);
        agent.is_some_and(|it| it.report().volumes.contains_key(&uuid))
    };
    let nodes = context.nodes_of(cluster);
    match nodes
        .iter()
        .map(|it| &it.spec.worker_node)
        .find(|it| has_it(it))
    {
        Some(worker) if context.volumes.filter(is_being_erased).is_empty() => {
            let why = format!(
                "{worker} has a copy that no Volume stands for; restore that Volume, \
                 or delete the volume {uuid} on the agent"
            );
            Err(Reason::CopyWithoutVolume.because(why))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_term_tells_the_primary_and_doubt_tells_none() {
        let (serves, stands_by) = (false, true);
        for (roles, primary) in [
            (vec![(0, serves)], Some(0)),
            (vec![(0, serves), (0, stands_by)], Some(0)),
            // The source was down during the failover.
            (vec![(0, serves), (1, serves)], Some(1)),
            // The source has not reported since its failback.
            (vec![(0, serves), (2, stands_by)], Some(0)),
            // The target is paused for a failback.
            (vec![(0, serves), (1, stands_by)], None),
            (vec![(1, stands_by), (0, stands_by)], None),
            (vec![(0, serves), (0, serves)], None),
        ] {
            assert_eq!(primary_among(&roles), primary, "{roles:?}");
        }
    }
}
