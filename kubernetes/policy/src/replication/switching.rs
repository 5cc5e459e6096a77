//! Failover, failback and migration: the stages by which a slot's two copies swap roles.
//!
//! The Volumes' specs follow from the stage. So a switch that is dropped from the progress undoes
//! itself, and the primary is demoted before the standby is promoted.

use std::time::Duration;

use super::observed::{Health, ObservedReplica, ObservedSlot, SwitchRequest};
use super::progress::ReplicationAction::{self, Failback, Failover, Migration};
use super::progress::RoundSnapshot::Complete;
use super::progress::SlotOutcome::{self, Failed, Skipped, Succeeded};
use super::progress::{
    PrimarySide, Role, RoundKind, SlotProgress, Switch, SwitchResult, SwitchStage,
};
use super::rounds::{self, Diff, Flow, Step, require, require_online, wait};
use super::settings::ReplicationMode;
use crate::{Outcome, Reason};

/// How long a stage may be blocked, and how long while clients are paused.
const TIMEOUT: Duration = Duration::from_secs(90);
const FROZEN_TIMEOUT: Duration = Duration::from_secs(30);

pub fn next(progress: &mut SlotProgress, slot: &ObservedSlot) -> Step {
    let Some(switch) = progress.switch.clone() else {
        return (slot.request.as_ref()).map_or_else(wait, |it| begin(progress, slot, it));
    };
    let is_requested = (slot.request.as_ref()).is_some_and(|it| it.operation == switch.operation);
    if !is_requested && switch.stage < SwitchStage::Promoting {
        return finish(progress, &switch, Failed, "it was called off");
    }
    let (Ok(step) | Err(step)) = advance(progress, slot, &switch);
    let is_frozen = matches!(switch.stage, SwitchStage::Freezing | SwitchStage::Finishing);
    let not_connected = "not all clients have connected to the standby's paths";
    let (why, timeout) = match &step {
        Step::Stop(Outcome::Blocked(it)) if is_frozen => (it.message.as_str(), FROZEN_TIMEOUT),
        Step::Stop(Outcome::Blocked(it)) => (it.message.as_str(), TIMEOUT),
        Step::CountClients => (not_connected, TIMEOUT),
        // Only a transfer may keep clients paused without a limit.
        Step::Stop(_) | Step::TakeSnapshot(_) if is_frozen => {
            ("the last round does not advance", TIMEOUT)
        }
        _ => return step,
    };
    match (switch.blocked_since, &mut progress.switch) {
        (None, Some(switch)) => {
            switch.blocked_since = Some(slot.now);
            Step::Store
        }
        (Some(since), _) if since.age(slot.now.0) > timeout => {
            let roles = match switch.stage {
                SwitchStage::Confirming => "the roles are swapped, but",
                _ => "the roles are unchanged, since",
            };
            finish(progress, &switch, Failed, &format!("{roles} {why}"))
        }
        _ => step,
    }
}

fn begin(progress: &mut SlotProgress, slot: &ObservedSlot, request: &SwitchRequest) -> Step {
    let end = |outcome, why| Step::Finish(SwitchResult::new(&request.operation, outcome, why));
    let has_no_snapshot = progress.base.is_none() && progress.kept.is_empty();
    let stage = match (request.action, progress.side, &slot.standby_location) {
        (Failback, PrimarySide::Source, _) => return end(Skipped, "the source is primary already"),
        (Failover | Migration, PrimarySide::FailedOver | PrimarySide::CutOver, _) => {
            return end(Skipped, "the target is primary already");
        }
        (Failover, ..) if has_no_snapshot || slot.standby.health == Health::Absent => {
            return end(Failed, "no snapshot has reached the target yet");
        }
        (Migration, ..) if slot.mode != ReplicationMode::Migration => {
            let why = "the policy has the mode failover; set that to migration";
            return end(Failed, why);
        }
        (Failback | Migration, _, Err(cause)) => return end(Failed, &cause.message),
        (Failback | Migration, ..) => SwitchStage::CatchingUp,
        (Failover, ..) => {
            progress.abandon_round();
            // A status that has been restored does not know of a round that began after it.
            let base = (progress.base.as_ref()).map(|it| Complete(Role::Standby, it.number));
            progress.diverged |= base.is_some_and(|it| *slot.health(it) != Health::Absent);
            SwitchStage::Repairing
        }
    };
    progress.switch = Some(Switch {
        operation: request.operation.clone(),
        action: request.action,
        delete_source: request.delete_source && request.action == Migration,
        stage,
        blocked_since: None,
    });
    Step::Store
}

fn advance(progress: &mut SlotProgress, slot: &ObservedSlot, switch: &Switch) -> Flow<Step> {
    let require_both_online = || {
        require_online("the primary", &slot.primary.health)?;
        require_online("the standby", &slot.standby.health)
    };
    let stage = match switch.stage {
        SwitchStage::Repairing => {
            roll_back_standby(progress, slot)?;
            SwitchStage::Promoting
        }
        SwitchStage::CatchingUp => {
            rounds::ensure_standby(progress, slot)?;
            rounds::run_round(progress, slot)?;
            SwitchStage::Connecting
        }
        SwitchStage::Connecting => return require_both_online().map(|()| Step::CountClients),
        SwitchStage::Freezing => {
            require_both_online()?;
            require_frozen(&slot.primary)?;
            SwitchStage::Finishing
        }
        SwitchStage::Finishing => {
            require_both_online()?;
            rounds::run_round(progress, slot)?;
            SwitchStage::Promoting
        }
        SwitchStage::Promoting => {
            swap_roles(progress, switch.action);
            SwitchStage::Confirming
        }
        SwitchStage::Confirming => return confirm(progress, slot, switch),
    };
    progress.enter(stage);
    Ok(Step::Store)
}

/// Takes back what an unfinished round has written.
fn roll_back_standby(progress: &mut SlotProgress, slot: &ObservedSlot) -> Flow {
    require_online("the standby", &slot.standby.health)?;
    let Some(base) = progress.base.as_ref().filter(|_| !slot.target_is_ahead) else {
        let why =
            "Kubernetes lacks the target's newest snapshots; run `davit-controller --recover`";
        return Err(Reason::SnapshotsUnknown.because(why).into());
    };
    if !progress.diverged {
        return Ok(());
    }
    let snapshot = Complete(Role::Standby, base.number);
    require_online("the standby's last whole snapshot", slot.health(snapshot))?;
    if progress.round.is_none() {
        progress.open_round(RoundKind::Repair, slot.now);
        return Err(Step::Store);
    }
    let since = Some(snapshot);
    rounds::transfer(progress, slot, Diff { snapshot, since }, since)?;
    (progress.round, progress.diverged) = (None, false);
    Ok(())
}

fn swap_roles(progress: &mut SlotProgress, action: ReplicationAction) {
    if let Some(standby) = &mut progress.standby {
        std::mem::swap(&mut progress.primary, standby);
    }
    progress.term = Some(progress.term.unwrap_or(0).saturating_add(1));
    // Only a failover leaves writes behind.
    (progress.side, progress.diverged) = match action {
        Failover => (PrimarySide::FailedOver, true),
        Failback => (PrimarySide::Source, false),
        Migration => (PrimarySide::CutOver, false),
    };
}

/// Ends the switch once both copies have taken their new roles.
fn confirm(progress: &mut SlotProgress, slot: &ObservedSlot, switch: &Switch) -> Flow<Step> {
    require_online("the new primary", &slot.primary.health)?;
    require(!slot.primary.stands_by, "the new primary still stands by")?;
    // An old primary that cannot be reached is demoted when it returns.
    match slot.standby.health {
        Health::Pending => return Err(wait()),
        Health::Online => require_frozen(&slot.standby)?,
        Health::Absent | Health::Unavailable(_) => {}
    }
    if switch.delete_source && progress.standby.is_some() {
        progress.drop_standby();
        return Ok(Step::Store);
    }
    let name = &progress.primary.name;
    let detail = match progress.base.as_ref().filter(|_| switch.action == Failover) {
        Some(base) => format!("Volume {name} serves the data of {}", base.taken_at.0),
        None => format!("Volume {name} serves it"),
    };
    Ok(finish(progress, switch, Succeeded, &detail))
}

fn require_frozen(old_primary: &ObservedReplica) -> Flow {
    let why = "the old primary does not stand by; is its node of an earlier release?";
    require(old_primary.stands_by, why)
}

fn finish(progress: &mut SlotProgress, switch: &Switch, outcome: SlotOutcome, why: &str) -> Step {
    progress.abandon_round();
    progress.switch = None;
    Step::Finish(SwitchResult::new(&switch.operation, outcome, why))
}
