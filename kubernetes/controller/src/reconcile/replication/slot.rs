//! One pass over a ReplicationSlot: it takes the steps that `course` names.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Outcome, Reason};
use davit_resources::{
    ReplicationSlot, ReplicationSlotStatus, Shipping, Snapshot, SnapshotSpec, SwitchStage, Volume,
};
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::course::{self, Rest, Role, Shot, Step};
use super::delivery::{Attempt, Failure};
use super::{SLOT_LABEL, Shared, label, scene, shapes, summary};
use crate::runtime::cache::{Cache, Kind};
use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, Trigger, trigger, trigger_all};
use crate::state::Context;

pub const FINALIZER: &str = "storage.simplyblock.io/replicationslot-finalizer";
/// How often a slot is looked at while it ships, and while its clients wait.
pub const WATCH: Duration = Duration::from_millis(500);
const WATCH_CLOSELY: Duration = Duration::from_millis(50);
const LOOK_AGAIN: Duration = Duration::from_secs(2);
const STEPS_PER_PASS: usize = 16;

pub struct Pass<'a> {
    pub shared: &'a Shared,
    pub context: &'a Context,
    /// As it is stored.
    pub slot: ReplicationSlot,
    /// As it will be stored.
    pub status: ReplicationSlotStatus,
}

pub async fn run(shared: &Arc<Shared>) {
    let (context, slots) = (&shared.context, &shared.slots);
    let triggers = vec![
        labelled(shared, &context.volumes),
        labelled(shared, &context.snapshots),
        shared.neighbours(slots, &shared.ops),
        shared.neighbours(slots, &shared.policies),
        shared.neighbours(slots, &shared.pairs),
        trigger_all(slots, context.pools.changes()),
    ];
    let reconcile = |slot, _| reconcile(slot, shared.clone());
    runner::run_fn(context, slots, triggers, reconcile).await;
}

fn labelled<K: Kind>(shared: &Shared, objects: &Cache<K>) -> Trigger<ReplicationSlot> {
    let slots = shared.slots.clone();
    trigger(&shared.context, objects.changes(), move |_, object| {
        let slot = object.labels().get(SLOT_LABEL);
        slot.map_or_else(Vec::new, |value| slots.filter(|it| label(it) == *value))
    })
}

async fn reconcile(slot: Arc<ReplicationSlot>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let mut pass = Pass {
        shared: &shared,
        context: &shared.context,
        status: slot.status.clone().unwrap_or_default(),
        slot: ReplicationSlot::clone(&slot),
    };
    if is_deleted(&*slot) {
        return pass.detach().await;
    }
    pass.slot = shared.slots.add_finalizer(&slot, FINALIZER).await?;
    let mut rest = None;
    for _ in 0..STEPS_PER_PASS {
        rest = pass.step().await?;
        if rest.is_some() {
            break;
        }
    }
    let rest = rest.unwrap_or(Rest::Busy);
    pass.save(&rest).await?;
    let switch = pass
        .status
        .shipping
        .as_ref()
        .and_then(|it| it.switch.as_ref());
    Ok(match rest {
        Rest::Idle(None) => Outcome::Done,
        Rest::Idle(Some(left)) => Outcome::Requeue(left.min(summary::LAG_STEP)),
        Rest::Busy if switch.is_some_and(|it| it.stage >= SwitchStage::Freezing) => {
            Outcome::Requeue(WATCH_CLOSELY)
        }
        Rest::Busy => Outcome::Requeue(WATCH),
        Rest::Troubled(_) => Outcome::Requeue(LOOK_AGAIN),
    })
}

impl Pass<'_> {
    /// `None` if another can follow at once.
    async fn step(&mut self) -> Result<Option<Rest>, Error> {
        let Some(mut shipping) = self.status.shipping.clone() else {
            return match self.find_copies() {
                Ok(shipping) => {
                    self.take_over_clients(&shipping).await?;
                    self.store(shipping).await
                }
                Err(obstacle) => {
                    self.refuse_operation(&obstacle.message);
                    Ok(Some(Rest::Troubled(obstacle)))
                }
            };
        };
        if self.is_outdated(&shipping) {
            let why = "the copies have swapped roles since the slot's status was written";
            self.context.warn(&self.slot, "RecordOutdated", why).await;
            self.refuse_operation(why);
            self.status.shipping = None;
            return self.save(&Rest::Busy).await.map(|()| None);
        }
        if self.take_up_rounds(&mut shipping) {
            return self.store(shipping).await;
        }
        if let Some(base) = self.find_base(&shipping) {
            shipping.base = Some(base);
            return self.store(shipping).await;
        }
        self.shape(&shipping).await?;
        // Clients that wait come first.
        if (shipping.switch.as_ref()).is_none_or(|it| it.stage != SwitchStage::Promoting) {
            self.sweep(Some(&shipping)).await?;
        }
        let scene = self.scene(&shipping);
        match course::next(&mut shipping, &scene) {
            Step::Rest(rest) => return Ok(Some(rest)),
            Step::MakeStandby => return self.make_standby(&shipping).await,
            Step::Take(shot) => return self.take(&shipping, shot).await,
            Step::Store => {}
            Step::Conclude(verdict) => self.status.last_operation = Some(verdict),
            Step::CountClients if self.has_the_clients(&shipping).await => {
                course::clients_have_connected(&mut shipping);
            }
            Step::CountClients => return Ok(Some(Rest::Busy)),
            Step::Deliver(freight) => match self.deliver(&shipping, freight).await {
                // The Volume's status is about to say why, unless the controller has just started.
                Err(Failure::NoHead(_)) => return Ok(Some(Rest::Busy)),
                Ok(Attempt::Running(offset)) => {
                    if !course::arrived_up_to(&mut shipping, offset) {
                        return Ok(Some(Rest::Busy));
                    }
                }
                Ok(Attempt::Done(bytes)) => course::delivered(&mut shipping, Ok(bytes), &scene.now),
                Err(failure) => {
                    course::delivered(&mut shipping, Err(failure.to_string()), &conditions::now());
                }
            },
        }
        self.store(shipping).await
    }

    fn refuse_operation(&mut self, why: &str) {
        if let Some(ops) = self.operation() {
            self.status.last_operation = Some(course::refuse(&scene::order(&ops), why));
        }
    }

    async fn store(&mut self, shipping: Shipping) -> Result<Option<Rest>, Error> {
        self.status.shipping = Some(shipping);
        self.save(&Rest::Busy).await.map(|()| None)
    }

    pub async fn save(&mut self, rest: &Rest) -> Result<(), Error> {
        let before = self.slot.status.clone().unwrap_or_default();
        let primary = (self.status.shipping.as_ref()).and_then(|it| self.volume(it, Role::Primary));
        let nqn = primary.and_then(|it| it.status.as_ref()?.nqn.clone());
        let exclusion = self.exclusion().map(Rest::Troubled);
        let rest = match rest {
            Rest::Troubled(_) => rest,
            _ => exclusion.as_ref().unwrap_or(rest),
        };
        summary::write(&mut self.status, &self.slot, rest, nqn, &conditions::now());
        self.slot = (self.shared.slots.set_status(&self.slot, &self.status)).await?;
        if let Some((reason, note)) = summary::news(&before, &self.status) {
            self.context.note(&self.slot, reason, note).await;
        }
        let news = conditions::changed(&before.conditions, &self.status.conditions, READY);
        if let Some(bad) = news.filter(|it| it.status == "False" && it.reason != summary::ATTACHING)
        {
            self.context.warn(&self.slot, "Error", &bad.message).await;
        }
        Ok(())
    }

    /// The standby is shaped after the primary as that is stored, so no later client is missed.
    pub async fn shape(&self, shipping: &Shipping) -> Result<(), Error> {
        let (slot, mut primary) = (label(&self.slot), None);
        let current =
            |role| (self.volume(shipping, role)).filter(|it| it.spec.term <= shipping.term);
        if let Some(present) = current(Role::Primary) {
            let wanted = shapes::primary(shipping, &slot, &present);
            primary = Some(self.reshape(&present, &wanted).await?);
        }
        if let Some(present) = current(Role::Standby) {
            let wanted = shapes::standby(shipping, &slot, &present, primary.as_ref());
            self.reshape(&present, &wanted).await?;
        }
        Ok(())
    }

    pub async fn reshape(&self, present: &Volume, wanted: &Volume) -> Result<Volume, Error> {
        let (volumes, mut volume) = (&self.context.volumes, present.clone());
        if wanted.spec != volume.spec {
            volume = volumes.set(&volume, "/spec", &wanted.spec).await?;
        }
        let mut finalizers = wanted.finalizers().to_vec();
        if is_deleted(present) {
            finalizers.retain(|it| present.finalizers().contains(it));
        }
        let are_same = finalizers.len() == present.finalizers().len();
        if wanted.labels() != present.labels() || !are_same {
            let labels = json!({SLOT_LABEL: wanted.labels().get(SLOT_LABEL)});
            let patch = json!({"metadata": {"labels": labels, "finalizers": finalizers}});
            volume = volumes.merge(&volume, patch).await?;
        }
        Ok(volume)
    }

    /// Deletes the slot's snapshots and standbys that its record does not name.
    pub async fn sweep(&self, shipping: Option<&Shipping>) -> Result<(), Error> {
        let (context, slot) = (self.context, label(&self.slot));
        let (mut shots, mut volumes) = (Vec::new(), Vec::new());
        if let Some(shipping) = shipping {
            let wanted = course::wanted_shots(shipping).into_iter();
            shots.extend(wanted.filter_map(|it| course::locate(shipping, &slot, it)));
            let both = shipping.standby.iter().chain([&shipping.primary]);
            volumes.extend(both.map(|it| (it.namespace.clone(), it.name.clone())));
        }
        for snapshot in context.snapshots.filter(|it| is_spare(it, &slot, &shots)) {
            context.snapshots.delete(&snapshot).await?;
        }
        for volume in
            (context.volumes).filter(|it| it.is_standby() && is_spare(it, &slot, &volumes))
        {
            let volume = self.reshape(&volume, &shapes::unused(&volume)).await?;
            context.volumes.delete(&volume).await?;
        }
        Ok(())
    }

    async fn make_standby(&self, shipping: &Shipping) -> Result<Option<Rest>, Error> {
        let primary = self.volume(shipping, Role::Primary);
        let standby = primary.and_then(|it| shapes::new_standby(shipping, &label(&self.slot), &it));
        if let Some(standby) = standby {
            self.context.volumes.create(&standby).await?;
        }
        Ok(Some(Rest::Busy))
    }

    async fn take(&self, shipping: &Shipping, shot: Shot) -> Result<Option<Rest>, Error> {
        // What an abandoned delivery wrote after this snapshot would never be put right.
        if matches!(shot, Shot::Stray(_))
            && let Err(failure) = self.stop_deliveries(shipping).await
        {
            return Ok(Some(Rest::Troubled(Reason::Unavailable.because(failure))));
        }
        let slot = label(&self.slot);
        if let Some((namespace, name)) = course::locate(shipping, &slot, shot)
            && let Some(of) = course::replica(shipping, shot.role())
        {
            let volume = of.name.clone();
            let mut snapshot = Snapshot::new(&name, SnapshotSpec { volume });
            snapshot.metadata.namespace = Some(namespace);
            snapshot.labels_mut().insert(SLOT_LABEL.to_owned(), slot);
            self.context.snapshots.create(&snapshot).await?;
        }
        Ok(Some(Rest::Busy))
    }
}

/// `wanted` are namespaces and names.
fn is_spare(object: &impl Resource, slot: &str, wanted: &[(String, String)]) -> bool {
    object.labels().get(SLOT_LABEL).is_some_and(|it| it == slot)
        && !is_deleted(object)
        && !wanted.contains(&(object.namespace().unwrap_or_default(), object.name_any()))
}
