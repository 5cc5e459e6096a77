//! What the caches show of a slot's surroundings.

use std::sync::Arc;

use davit_policy::{Cause, Reason};
use davit_resources::{
    OpsPhase, ReplicationAction, ReplicationOps, ReplicationPolicy, Shipping, Snapshot, Stance,
    SwitchStage, Volume, VolumeState, obstacle,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::course::{self, Health, Order, Role, STANDBY_PREFIX, Scene, Shot, Side, Site, Taken};
use super::slot::Pass;
use super::{SLOT_LABEL, label, pair, uid};
use crate::names;
use crate::runtime::conditions;
use crate::runtime::object::is_deleted;
use crate::runtime::one_time;

impl Pass<'_> {
    pub fn scene(&self, shipping: &Shipping) -> Scene {
        let (policy, ops) = (self.policy(), self.operation());
        let taken = |shot| Some((shot, taken(&*self.snapshot(shipping, shot)?)));
        Scene {
            now: conditions::now(),
            stem: format!(
                "{STANDBY_PREFIX}{}-{}",
                shipping.uuid,
                names::tag(&[&uid(&self.slot)])
            ),
            mode: policy.as_ref().map(|it| it.spec.mode).unwrap_or_default(),
            schedule: policy.and_then(|it| self.shared.schedule(&it)),
            site: self.site(shipping, ops.as_deref()),
            order: ops.as_deref().map(order),
            target_is_ahead: (shipping.switch.as_ref().zip(shipping.base.as_ref())).is_some_and(
                |(switch, base)| {
                    switch.stage == SwitchStage::Repairing
                        && self.has_unknown_snapshot(shipping, &base.taken_at)
                },
            ),
            primary: side(self.volume(shipping, Role::Primary).as_deref()),
            standby: side(self.volume(shipping, Role::Standby).as_deref()),
            shots: course::wanted_shots(shipping)
                .into_iter()
                .filter_map(taken)
                .collect(),
        }
    }

    /// Unless it is gone, or another of its name.
    pub fn volume(&self, shipping: &Shipping, role: Role) -> Option<Arc<Volume>> {
        let at = course::replica(shipping, role)?;
        let volume = self.context.volumes.get(&at.namespace, &at.name)?;
        let uuid = volume
            .status
            .as_ref()
            .and_then(|it| it.uuid)
            .or(volume.spec.uuid);
        // One that is restored without status has no UUID while its nodes are down.
        let is_labelled = || volume.labels().get(SLOT_LABEL) == Some(&label(&self.slot));
        (uuid.map_or_else(is_labelled, |it| it == shipping.uuid)).then_some(volume)
    }

    /// A worker of the claim that the standby's pool would turn away after a failover.
    pub fn exclusion(&self) -> Option<Cause> {
        let shipping = self.status.shipping.as_ref();
        let shipping = shipping.filter(|it| it.base.is_some() && it.switch.is_none())?;
        let (primary, standby) = (
            self.volume(shipping, Role::Primary)?,
            self.volume(shipping, Role::Standby)?,
        );
        let pool = self.context.pools.beside(&*standby, &standby.spec.pool)?;
        let allowed = Some(&pool.spec.allowed_nodes).filter(|it| !it.is_empty())?;
        let mut workers = primary.spec.attachments.keys();
        let worker = workers.find(|worker| allowed.iter().all(|it| it.trim() != *worker))?;
        let why = format!(
            "after a failover {worker} could not connect; add it to `allowedNodes` of the pool {}",
            pool.name_any()
        );
        Some(Reason::WorkerNotAllowed.because(why))
    }

    pub fn snapshot(&self, shipping: &Shipping, shot: Shot) -> Option<Arc<Snapshot>> {
        let (namespace, name) = course::locate(shipping, &label(&self.slot), shot)?;
        self.context.snapshots.get(&namespace, &name)
    }

    /// The one that waits for this slot's verdict.
    pub fn operation(&self) -> Option<Arc<ReplicationOps>> {
        let (name, last) = (self.slot.name_any(), self.status.last_operation.as_ref());
        let waits = |ops: &ReplicationOps| {
            ops.metadata.namespace == self.slot.metadata.namespace
                && !is_deleted(ops)
                && !one_time::is_restored(ops)
                && last.is_none_or(|it| it.operation != uid(ops))
                && ops.status.as_ref().is_some_and(|it| {
                    it.phase == Some(OpsPhase::Running)
                        && it.slots.contains(&name)
                        && it.results.iter().all(|it| it.slot_ref != name)
                })
        };
        self.shared.ops.filter(waits).pop()
    }

    pub fn policy(&self) -> Result<Arc<ReplicationPolicy>, Cause> {
        let name = &self.slot.spec.policy_ref;
        self.shared
            .policies
            .beside(&self.slot, name)
            .ok_or_else(|| {
                let why = format!("this namespace has no ReplicationPolicy {name:?}");
                Reason::PolicyNotFound.because(why)
            })
    }

    fn site(&self, shipping: &Shipping, ops: Option<&ReplicationOps>) -> Result<Site, Cause> {
        let (context, pair) = (self.context, || self.shared.pair_of(&*self.policy()?));
        let failback = ops.filter(|it| it.spec.action == ReplicationAction::Failback);
        let named = failback.and_then(|it| it.spec.source_cluster_id.as_deref());
        let named = named.filter(|it| !it.trim().is_empty());
        let site = match (shipping.stance, named, &shipping.standby) {
            (Stance::Source, ..) => pair::target(context, &*pair()?)?,
            (_, Some(named), _) => pair::site(context, &self.slot, named, None)?,
            (_, None, Some(standby)) => {
                let cluster = standby.cluster.to_string();
                pair::site(context, &self.slot, &cluster, Some(&standby.pool))?
            }
            (_, None, None) => pair::site(context, &self.slot, &pair()?.spec.source_cluster, None)?,
        };
        if site.cluster == shipping.primary.cluster {
            let why = format!("both copies would lie in the cluster {}", site.cluster);
            return Err(Reason::WrongCluster.because(why));
        }
        Ok(site)
    }
}

pub fn order(ops: &ReplicationOps) -> Order {
    Order {
        operation: uid(ops),
        action: ops.spec.action,
        delete_source: ops.spec.delete_source == Some(true),
    }
}

fn side(volume: Option<&Volume>) -> Side {
    let status = volume.and_then(|it| it.status.as_ref());
    let health = match (volume, status) {
        (None, _) => Health::Absent,
        (Some(it), _) if is_deleted(it) => Health::Troubled("it is being deleted".to_owned()),
        (Some(it), Some(status)) if status.observed_generation == it.metadata.generation => {
            health(status.state, &status.conditions)
        }
        _ => Health::Pending,
    };
    Side {
        health,
        stands_by: status.is_some_and(|it| it.standby == Some(true)),
        size: status.and_then(|it| it.size).unwrap_or_default(),
    }
}

pub fn taken(snapshot: &Snapshot) -> Taken {
    let status = snapshot.status.clone().unwrap_or_default();
    // The object is never younger than its data, so the lag is never understated.
    let made = snapshot.metadata.creation_timestamp.clone();
    Taken {
        health: match is_deleted(snapshot) || status.state == Some(VolumeState::Lost) {
            true => Health::Absent,
            false => health(status.state, &status.conditions),
        },
        at: made.unwrap_or_else(conditions::now),
        content: status.content.unwrap_or_default(),
        size: status.size.unwrap_or_default(),
    }
}

/// A volume that cannot grow, or cannot admit some host, still serves.
fn health(state: Option<VolumeState>, conditions: &[Condition]) -> Health {
    match (state, obstacle(conditions)) {
        (Some(VolumeState::Online), _) => Health::Well,
        (_, Some((_, why))) => Health::Troubled(why.to_owned()),
        (_, None) => Health::Pending,
    }
}
