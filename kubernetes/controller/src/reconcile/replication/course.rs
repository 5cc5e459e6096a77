//! What a slot does next. Nothing here looks beyond its arguments.
//!
//! A round snapshots the primary, has the difference delivered, and snapshots the standby. Only
//! then does it count. A standby that may differ from its last whole snapshot has strayed. Its next
//! round snapshots it first, and so learns which further chunks it has to put right.

mod switching;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use davit_policy::{Cause, Reason};
use davit_resources::{
    Content, Point, Replica, ReplicationAction, ReplicationMode, Round, RoundKind, Shipping,
    Stance, Verdict,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use uuid::Uuid;

use crate::names;
use crate::runtime::conditions;
pub use switching::{clients_have_connected, refuse};

pub const STANDBY_PREFIX: &str = "replica-";
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub interval: Duration,
    pub retention: usize,
}

/// Where a standby goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub namespace: String,
    pub cluster: Uuid,
    pub pool: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Primary,
    Standby,
}

/// One of a slot's snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shot {
    /// What the round of this number shipped.
    Whole(Role, i64),
    /// The standby as this round found it.
    Stray(i64),
}

/// How a Volume or Snapshot is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Absent,
    /// Its status is not up to date.
    Pending,
    Troubled(String),
    Well,
}

#[derive(Clone, Debug)]
pub struct Side {
    pub health: Health,
    /// Its paths are known to be inaccessible.
    pub stands_by: bool,
    pub size: u64,
}

#[derive(Clone, Debug)]
pub struct Taken {
    pub health: Health,
    pub at: Time,
    pub content: Content,
    pub size: u64,
}

/// An operation that runs, and has no verdict from this slot yet.
#[derive(Clone, Debug)]
pub struct Order {
    pub operation: String,
    pub action: ReplicationAction,
    pub delete_source: bool,
}

/// What there is, once both Volumes have the specs that `shapes` gives them.
#[derive(Clone, Debug)]
pub struct Scene {
    pub now: Time,
    /// It starts the names of the slot's standbys.
    pub stem: String,
    pub schedule: Result<Schedule, Cause>,
    pub mode: ReplicationMode,
    pub site: Result<Site, Cause>,
    pub order: Option<Order>,
    pub primary: Side,
    pub standby: Side,
    pub shots: BTreeMap<Shot, Taken>,
    /// During a failover: the target has rounds after the base, of which the record knows nothing.
    pub target_is_ahead: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The record has changed, and is to be stored before anything else.
    Store,
    Conclude(Verdict),
    MakeStandby,
    Take(Shot),
    Deliver(Freight),
    CountClients,
    Rest(Rest),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rest {
    /// Until the next round, if there is to be one.
    Idle(Option<Duration>),
    /// Something is under way.
    Busy,
    Troubled(Cause),
}

/// Each snapshot with the one that it is compared with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Freight {
    pub shipped: (Shot, Option<Shot>),
    pub stray: Option<(Shot, Option<Shot>)>,
}

impl Shot {
    pub fn role(self) -> Role {
        match self {
            Self::Whole(role, _) => role,
            Self::Stray(_) => Role::Standby,
        }
    }
}

pub fn start(uuid: Uuid, primary: Replica) -> Shipping {
    Shipping {
        uuid,
        stance: Stance::Source,
        primary,
        standby: None,
        term: None,
        label: None,
        serial: 0,
        base: None,
        kept: Vec::new(),
        strayed: false,
        round: None,
        switch: None,
    }
}

/// It changes the record only if it answers `Store` or `Conclude`.
pub fn next(shipping: &mut Shipping, scene: &Scene) -> Step {
    if shipping.switch.is_some() || scene.order.is_some() {
        return switching::next(shipping, scene);
    }
    let (Ok(step) | Err(step)) = routine(shipping, scene);
    step
}

/// `Err` is the step that has to come first.
type Flow<T = ()> = Result<T, Step>;

fn routine(shipping: &mut Shipping, scene: &Scene) -> Flow<Step> {
    if shipping.stance != Stance::Source {
        return Ok(Step::Rest(Rest::Idle(None)));
    }
    let schedule = scene.schedule.clone().map_err(troubled)?;
    provide_standby(shipping, scene)?;
    if shipping.round.is_none() {
        let age = shared_base(shipping).map(|it| conditions::age(&it.taken_at, &scene.now));
        let left = age.map_or(Duration::ZERO, |it| schedule.interval.saturating_sub(it));
        if !left.is_zero() {
            trim(shipping, scene)?;
            return Ok(Step::Rest(Rest::Idle(Some(left))));
        }
    }
    ship(shipping, scene).map(|()| Step::Store)
}

fn provide_standby(shipping: &mut Shipping, scene: &Scene) -> Flow {
    let site = scene.site.clone().map_err(troubled)?;
    require("the primary", &scene.primary.health)?;
    let is_in_place = (shipping.standby.as_ref()).is_some_and(|it| it.cluster == site.cluster);
    let is_absent = scene.standby.health == Health::Absent;
    if !is_in_place || is_absent && (shipping.base.is_some() || shipping.round.is_some()) {
        shipping.serial += 1;
        // Its data may have outlived its Volume, and one of the same name adopts that.
        let old = shipping.standby.take().map(|it| it.name);
        let old = old.filter(|it| is_in_place && it.starts_with(STANDBY_PREFIX));
        drop_standby(shipping);
        shipping.strayed = old.is_some();
        shipping.standby = Some(Replica {
            name: old.unwrap_or_else(|| format!("{}-{}", scene.stem, shipping.serial)),
            namespace: site.namespace,
            cluster: site.cluster,
            pool: site.pool,
        });
        return Err(Step::Store);
    }
    if is_absent {
        return Err(Step::MakeStandby);
    }
    require("the standby", &scene.standby.health)?;
    // What an old primary's clients write after its snapshot would never be put right.
    let why = "the standby may still serve clients";
    (scene.standby.stands_by.then_some(())).ok_or_else(|| trouble(Reason::Unavailable, why))
}

fn drop_standby(shipping: &mut Shipping) {
    (shipping.standby, shipping.base, shipping.round) = (None, None, None);
    shipping.strayed = false;
    if shipping.stance == Stance::Source {
        shipping.kept.clear();
    }
}

pub fn shared_base(shipping: &Shipping) -> Option<&Point> {
    (shipping.base.as_ref()).filter(|it| it.only_on_target != Some(true))
}

/// Opens a round if there is none, and takes it on. `Ok` once it has been recorded as the base.
fn ship(shipping: &mut Shipping, scene: &Scene) -> Flow {
    let health = |shot| scene.shots.get(&shot).map(|it| &it.health);
    let is_gone = |shot| health(shot).is_none_or(|it| *it == Health::Absent);
    let base = shared_base(shipping).map(|it| it.number);
    let bases = base.map(|it| [Role::Primary, Role::Standby].map(|role| Shot::Whole(role, it)));
    let bases = bases.filter(|both| !both.iter().copied().any(is_gone));
    let Some(round) = shipping.round.clone() else {
        let kind = bases.map_or(RoundKind::Full, |_| RoundKind::Incremental);
        // What earlier rounds wrote would otherwise stay where the snapshot has nothing.
        shipping.strayed |= kind == RoundKind::Full && shipping.base.is_some();
        return Err(open(shipping, kind, &scene.now));
    };
    let is_incremental = round.kind == RoundKind::Incremental;
    let shot = Shot::Whole(Role::Primary, round.number);
    // Taken again, a snapshot would hold other data than what was delivered.
    let is_spoilt = is_gone(shot) && (round.attempt > 0 || health(shot).is_some());
    if round.kind == RoundKind::Repair || is_spoilt || is_incremental && bases.is_none() {
        abandon(shipping);
        return Err(Step::Store);
    }
    let taken = take(scene, shot)?;
    let since = |role| {
        base.filter(|_| is_incremental)
            .map(|it| Shot::Whole(role, it))
    };
    if scene.standby.size < taken.size {
        let why = "the standby has not grown to the primary's size; its Volume says why";
        return Err(trouble(Reason::Unavailable, why));
    }
    let bytes = deliver(
        shipping,
        scene,
        (shot, since(Role::Primary)),
        since(Role::Standby),
    )?;
    take(scene, Shot::Whole(Role::Standby, round.number))?;
    shipping.base = Some(Point {
        number: round.number,
        taken_at: taken.at.clone(),
        content: taken.content,
        bytes,
        only_on_target: None,
    });
    shipping.kept.push(round.number);
    (shipping.round, shipping.strayed) = (None, false);
    let _is_stored_anyway = trim(shipping, scene);
    Ok(())
}

/// Gives the bytes that were sent once all have arrived. `own_base` is a snapshot of the standby.
fn deliver(
    shipping: &mut Shipping,
    scene: &Scene,
    shipped: (Shot, Option<Shot>),
    own_base: Option<Shot>,
) -> Flow<u64> {
    let is_strayed = shipping.strayed;
    let round = shipping.round.as_mut().ok_or(Step::Rest(Rest::Busy))?;
    if let Some(bytes) = round.bytes {
        return Ok(bytes);
    }
    let stray = is_strayed.then_some((Shot::Stray(round.number), own_base));
    if let Some((shot, _)) = stray {
        take(scene, shot)?;
    }
    if round.attempt == 0 {
        round.attempt = 1;
        return Err(Step::Store);
    }
    match (&round.failure, &round.retry_at) {
        (Some(why), Some(at)) if *at > scene.now => Err(trouble(Reason::DeliveryFailed, why)),
        _ => Err(Step::Deliver(Freight { shipped, stray })),
    }
}

/// Says whether that is news.
pub fn arrived_up_to(shipping: &mut Shipping, offset: Option<u64>) -> bool {
    let round = shipping.round.as_mut().filter(|it| it.offset < offset);
    round.map(|it| it.offset = offset).is_some()
}

/// Takes the end of the present attempt into the record.
pub fn delivered(shipping: &mut Shipping, outcome: Result<u64, String>, now: &Time) {
    let Some(round) = &mut shipping.round else {
        return;
    };
    match outcome {
        Ok(bytes) => {
            (round.bytes, round.failure, round.retry_at) = (Some(bytes), None, None);
            (shipping.switch.iter_mut()).for_each(|it| it.troubled_since = None);
        }
        Err(why) => {
            round.failure = Some(conditions::shortened(&why));
            (round.attempt, round.retry_at) = (round.attempt + 1, Some(Time(now.0 + RETRY)));
        }
    }
}

fn open(shipping: &mut Shipping, kind: RoundKind, now: &Time) -> Step {
    // The record may be an old one, and the agents still know later rounds by their numbers.
    if shipping.strayed && kind != RoundKind::Incremental {
        shipping.serial = shipping.serial.max(now.0.as_second());
    }
    shipping.serial += 1;
    shipping.round = Some(Round {
        number: shipping.serial,
        kind,
        attempt: 0,
        failure: None,
        retry_at: None,
        offset: None,
        bytes: None,
    });
    Step::Store
}

fn abandon(shipping: &mut Shipping) {
    shipping.strayed |= shipping.round.take().is_some_and(|it| it.attempt > 0);
}

fn trim(shipping: &mut Shipping, scene: &Scene) -> Flow {
    let retention = scene
        .schedule
        .as_ref()
        .map_or(usize::MAX, |it| it.retention);
    match shipping.kept.len().saturating_sub(retention) {
        0 => Ok(()),
        surplus => {
            shipping.kept.drain(..surplus);
            Err(Step::Store)
        }
    }
}

fn take(scene: &Scene, shot: Shot) -> Flow<&Taken> {
    let taken = scene.shots.get(&shot).ok_or(Step::Take(shot))?;
    require("a snapshot", &taken.health).map(|()| taken)
}

fn require(what: &str, health: &Health) -> Flow {
    match health {
        Health::Well => Ok(()),
        Health::Pending => Err(Step::Rest(Rest::Busy)),
        Health::Absent => Err(trouble(Reason::VolumeNotFound, format!("{what} is gone"))),
        Health::Troubled(why) => Err(trouble(Reason::Unavailable, format!("{what}: {why}"))),
    }
}

fn trouble(reason: Reason, message: impl ToString) -> Step {
    troubled(reason.because(message))
}

fn troubled(obstacle: Cause) -> Step {
    Step::Rest(Rest::Troubled(obstacle))
}

/// All others are deleted.
pub fn wanted_shots(shipping: &Shipping) -> Vec<Shot> {
    let target = match shipping.stance {
        Stance::Source => Role::Standby,
        _ => Role::Primary,
    };
    let round = shipping.round.as_ref().map(|it| it.number);
    let shared = round
        .into_iter()
        .chain(shipping.base.as_ref().map(|it| it.number));
    let shared =
        shared.flat_map(|it| [Role::Primary, Role::Standby].map(|role| Shot::Whole(role, it)));
    let kept = shipping.kept.iter().map(|it| Shot::Whole(target, *it));
    shared.chain(kept).chain(round.map(Shot::Stray)).collect()
}

pub fn replica(shipping: &Shipping, role: Role) -> Option<&Replica> {
    match role {
        Role::Primary => Some(&shipping.primary),
        Role::Standby => shipping.standby.as_ref(),
    }
}

/// The namespace and name of its object, which stay when the roles are swapped.
pub fn locate(shipping: &Shipping, slot: &str, shot: Shot) -> Option<(String, String)> {
    let of = replica(shipping, shot.role())?;
    let stem = format!("{}-{}", names::fit(&of.name, 200), names::tag(&[slot]));
    let name = match shot {
        Shot::Whole(_, number) => format!("{stem}-{number}"),
        Shot::Stray(number) => format!("{stem}-{number}-stray"),
    };
    Some((of.namespace.clone(), name))
}
