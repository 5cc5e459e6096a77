//! The rounds that keep a standby current.
//!
//! A round snapshots the primary, sends the difference, and snapshots the standby. Only then does
//! the round count. A standby that may differ from its last complete snapshot has diverged. The next
//! round snapshots that standby first, and so learns which further chunks it must overwrite.

use std::time::Duration;

use super::observed::{Health, ObservedRoundSnapshot, ObservedSlot};
use super::progress::RoundSnapshot::{self, Complete, Diverged};
use super::progress::{RecoveryPoint, Replica, Role, RoundKind, SlotProgress, SwitchResult};
use super::settings::STANDBY_PREFIX;
use crate::{Cause, Outcome, Reason};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The progress has changed, and must be stored before anything else.
    Store,
    /// The operation has ended for this slot.
    Finish(SwitchResult),
    CreateStandby,
    TakeSnapshot(RoundSnapshot),
    Transfer(Transfer),
    CountClients,
    /// There is nothing more to do for now.
    Stop(Outcome),
}

/// The standby gets the data of `sent.snapshot` for each chunk that is in either diff.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub sent: Diff,
    pub diverged: Option<Diff>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Diff {
    pub snapshot: RoundSnapshot,
    pub since: Option<RoundSnapshot>,
}

impl From<Cause> for Step {
    fn from(cause: Cause) -> Self {
        Self::Stop(Outcome::Blocked(cause))
    }
}

/// `Err` is the step that must come first.
pub type Flow<T = ()> = Result<T, Step>;

pub fn next(progress: &mut SlotProgress, slot: &ObservedSlot) -> Flow<Step> {
    if !progress.is_source_primary() {
        return Ok(Step::Stop(Outcome::Done));
    }
    let interval = slot.schedule.clone()?.interval;
    ensure_standby(progress, slot)?;
    if progress.round.is_none() {
        let age = progress.shared_base().map(|it| it.taken_at.age(slot.now.0));
        let left = age.map_or(Duration::ZERO, |it| interval.saturating_sub(it));
        if !left.is_zero() {
            return Ok(match prune(progress, slot) {
                true => Step::Store,
                false => Step::Stop(Outcome::Requeue(left)),
            });
        }
    }
    run_round(progress, slot).map(|()| Step::Store)
}

pub fn ensure_standby(progress: &mut SlotProgress, slot: &ObservedSlot) -> Flow {
    let location = slot.standby_location.clone()?;
    require_online("the primary", &slot.primary.health)?;
    let is_in_place = (progress.standby.as_ref()).is_some_and(|it| it.cluster == location.cluster);
    let is_absent = slot.standby.health == Health::Absent;
    if !is_in_place || is_absent && (progress.base.is_some() || progress.round.is_some()) {
        progress.serial += 1;
        // The standby's data may have outlived its Volume, and a Volume of the same name adopts it.
        let old = progress.standby.take().map(|it| it.name);
        let old = old.filter(|it| is_in_place && it.starts_with(STANDBY_PREFIX));
        progress.drop_standby();
        progress.diverged = old.is_some();
        progress.standby = Some(Replica {
            name: old.unwrap_or_else(|| format!("{}-{}", slot.standby_stem, progress.serial)),
            namespace: location.namespace,
            cluster: location.cluster,
            pool: location.pool,
        });
        return Err(Step::Store);
    }
    if is_absent {
        return Err(Step::CreateStandby);
    }
    require_online("the standby", &slot.standby.health)?;
    // What an old primary's clients write after its snapshot would never be overwritten.
    let why = "the standby may still serve clients";
    require(slot.standby.stands_by, why)
}

/// Opens a round if there is none, and advances it. `Ok` once it has been recorded as the base.
pub fn run_round(progress: &mut SlotProgress, slot: &ObservedSlot) -> Flow {
    let exists = |snapshot| *slot.health(snapshot) != Health::Absent;
    let base = progress.shared_base().map(|it| it.number);
    let base = base.filter(|it| Role::BOTH.iter().all(|role| exists(Complete(*role, *it))));
    let Some(round) = progress.round.clone() else {
        let kind = base.map_or(RoundKind::Full, |_| RoundKind::Incremental);
        // What earlier rounds wrote would otherwise stay where the snapshot has nothing.
        progress.diverged |= kind == RoundKind::Full && progress.base.is_some();
        progress.open_round(kind, slot.now);
        return Err(Step::Store);
    };
    let is_incremental = round.kind == RoundKind::Incremental;
    let snapshot = Complete(Role::Primary, round.number);
    // Taken again, the snapshot would hold other data than what was sent.
    let was_taken = round.attempt > 0 || slot.snapshots.contains_key(&snapshot);
    let is_lost = was_taken && !exists(snapshot);
    if round.kind == RoundKind::Repair || is_lost || is_incremental && base.is_none() {
        progress.abandon_round();
        return Err(Step::Store);
    }
    let taken = ensure_snapshot(slot, snapshot)?;
    let why = "the standby has not grown to the primary's size; its Volume says why";
    require(slot.standby.size >= taken.size, why)?;
    let base = base.filter(|_| is_incremental);
    let [since, standby_base] = Role::BOTH.map(|role| base.map(|it| Complete(role, it)));
    let bytes = transfer(progress, slot, Diff { snapshot, since }, standby_base)?;
    ensure_snapshot(slot, Complete(Role::Standby, round.number))?;
    progress.base = Some(RecoveryPoint {
        number: round.number,
        taken_at: taken.taken_at,
        content: taken.content,
        bytes,
        only_on_target: None,
    });
    progress.kept.push(round.number);
    (progress.round, progress.diverged) = (None, false);
    prune(progress, slot);
    Ok(())
}

/// Returns the bytes that were sent, once all have arrived.
pub fn transfer(
    progress: &mut SlotProgress,
    slot: &ObservedSlot,
    sent: Diff,
    standby_base: Option<RoundSnapshot>,
) -> Flow<u64> {
    let round = progress.round.as_mut().ok_or_else(wait)?;
    if let Some(bytes) = round.bytes {
        return Ok(bytes);
    }
    let diverged = progress.diverged.then_some(Diff {
        snapshot: Diverged(round.number),
        since: standby_base,
    });
    if let Some(diff) = diverged {
        ensure_snapshot(slot, diff.snapshot)?;
    }
    if round.attempt == 0 {
        round.attempt = 1;
        return Err(Step::Store);
    }
    Err(match (&round.failure, round.retry_at) {
        (Some(why), Some(at)) if at > slot.now => Reason::DeliveryFailed.because(why).into(),
        _ => Step::Transfer(Transfer { sent, diverged }),
    })
}

/// Returns whether the target kept more snapshots than the policy asks for.
fn prune(progress: &mut SlotProgress, slot: &ObservedSlot) -> bool {
    let retention = (slot.schedule.as_ref()).map_or(usize::MAX, |it| it.retention);
    let surplus = progress.kept.len().saturating_sub(retention);
    progress.kept.drain(..surplus).count() > 0
}

fn ensure_snapshot(slot: &ObservedSlot, snapshot: RoundSnapshot) -> Flow<&ObservedRoundSnapshot> {
    let taken = (slot.snapshots.get(&snapshot)).ok_or(Step::TakeSnapshot(snapshot))?;
    require_online("a snapshot", &taken.health).map(|()| taken)
}

pub fn require_online(what: &str, health: &Health) -> Flow {
    let cause = match health {
        Health::Online => return Ok(()),
        Health::Pending => return Err(wait()),
        Health::Absent => Reason::VolumeNotFound.because(format!("{what} is gone")),
        Health::Unavailable(why) => Reason::Unavailable.because(format!("{what}: {why}")),
    };
    Err(cause.into())
}

pub fn require(holds: bool, otherwise: &str) -> Flow {
    (holds.then_some(())).ok_or_else(|| Reason::Unavailable.because(otherwise).into())
}

pub fn wait() -> Step {
    Step::Stop(Outcome::waiting("a Volume or Snapshot is changing"))
}
