//! Failover, failback and migration: the stages by which a slot's two copies swap roles.
//!
//! `shapes` turns the stage into the Volumes' specs. So a switch that is dropped from the record
//! undoes itself, and the primary is demoted before the standby is promoted.

use davit_policy::Reason;
use std::time::Duration;

use davit_resources::{
    ReplicationAction, ReplicationMode, RoundKind, Shipping, SlotOutcome, Stance, Switch,
    SwitchStage, Verdict,
};

use super::{
    Flow, Health, Order, Rest, Role, Scene, Shot, Side, Step, abandon, deliver, drop_standby, open,
    provide_standby, require, ship, trouble,
};
use crate::runtime::conditions;

/// How long a stage may meet obstacles, and how long while clients wait.
const PATIENCE: Duration = Duration::from_secs(90);
const PATIENCE_FROZEN: Duration = Duration::from_secs(30);

pub fn next(shipping: &mut Shipping, scene: &Scene) -> Step {
    let Some(switch) = shipping.switch.clone() else {
        return (scene.order.as_ref())
            .map_or(Step::Rest(Rest::Busy), |it| begin(shipping, scene, it));
    };
    let is_wanted = (scene.order.as_ref()).is_some_and(|it| it.operation == switch.operation);
    if !is_wanted && switch.stage < SwitchStage::Promoting {
        return end(shipping, &switch, SlotOutcome::Failed, "it was called off");
    }
    let (Ok(step) | Err(step)) = advance(shipping, scene, &switch);
    let is_frozen = matches!(switch.stage, SwitchStage::Freezing | SwitchStage::Finishing);
    let (why, patience) = match &step {
        Step::Rest(Rest::Troubled(it)) if is_frozen => (it.message.as_str(), PATIENCE_FROZEN),
        Step::Rest(Rest::Troubled(it)) => (it.message.as_str(), PATIENCE),
        Step::CountClients => (
            "not all clients have connected to the standby's paths",
            PATIENCE,
        ),
        // Only a delivery may keep clients waiting without a limit.
        Step::Rest(_) | Step::Take(_) if is_frozen => ("the last round does not advance", PATIENCE),
        _ => return step,
    };
    match (&switch.troubled_since, &mut shipping.switch) {
        (None, Some(switch)) => {
            switch.troubled_since = Some(scene.now.clone());
            Step::Store
        }
        (Some(since), _) if conditions::age(since, &scene.now) > patience => {
            let state = match switch.stage {
                SwitchStage::Settling => "the roles are swapped, but",
                _ => "the roles are unchanged, since",
            };
            end(
                shipping,
                &switch,
                SlotOutcome::Failed,
                format!("{state} {why}"),
            )
        }
        _ => step,
    }
}

fn begin(shipping: &mut Shipping, scene: &Scene, order: &Order) -> Step {
    use ReplicationAction::{Failback, Failover, Migration};
    let skip = |why: &str| Step::Conclude(verdict(&order.operation, SlotOutcome::Skipped, why));
    let fail = |why: &str| Step::Conclude(refuse(order, why));
    let has_no_snapshot = shipping.base.is_none() && shipping.kept.is_empty();
    let stage = match (order.action, shipping.stance, &scene.site) {
        (Failback, Stance::Source, _) => return skip("the source is primary already"),
        (Failover | Migration, Stance::FailedOver | Stance::CutOver, _) => {
            return skip("the target is primary already");
        }
        (Failover, ..) if has_no_snapshot || scene.standby.health == Health::Absent => {
            return fail("no snapshot has reached the target yet");
        }
        (Migration, ..) if scene.mode != ReplicationMode::Migration => {
            return fail("its policy has the mode failover; set that to migration");
        }
        (Failback | Migration, _, Err(obstacle)) => return fail(&obstacle.message),
        (Failback | Migration, ..) => SwitchStage::CatchingUp,
        (Failover, ..) => {
            abandon(shipping);
            // A record that has been restored does not know of a round that began after it.
            let base = shipping.base.as_ref();
            let whole = base.and_then(|it| scene.shots.get(&Shot::Whole(Role::Standby, it.number)));
            shipping.strayed |= whole.is_some_and(|it| it.health != Health::Absent);
            SwitchStage::Repairing
        }
    };
    shipping.switch = Some(Switch {
        operation: order.operation.clone(),
        action: order.action,
        delete_source: order.delete_source && order.action == Migration,
        stage,
        troubled_since: None,
    });
    Step::Store
}

fn advance(shipping: &mut Shipping, scene: &Scene, switch: &Switch) -> Flow<Step> {
    let both_are_well = || {
        require("the primary", &scene.primary.health)?;
        require("the standby", &scene.standby.health)
    };
    let stage = match switch.stage {
        SwitchStage::Repairing => {
            repair(shipping, scene)?;
            SwitchStage::Promoting
        }
        SwitchStage::CatchingUp => {
            provide_standby(shipping, scene)?;
            ship(shipping, scene)?;
            SwitchStage::Connecting
        }
        SwitchStage::Connecting => return both_are_well().map(|()| Step::CountClients),
        SwitchStage::Freezing => {
            both_are_well()?;
            require_frozen(&scene.primary)?;
            SwitchStage::Finishing
        }
        SwitchStage::Finishing => {
            both_are_well()?;
            ship(shipping, scene)?;
            SwitchStage::Promoting
        }
        SwitchStage::Promoting => {
            swap(shipping, switch.action);
            SwitchStage::Settling
        }
        SwitchStage::Settling => return settle(shipping, scene, switch),
    };
    enter(shipping, stage);
    Ok(Step::Store)
}

pub fn clients_have_connected(shipping: &mut Shipping) {
    enter(shipping, SwitchStage::Freezing);
}

fn enter(shipping: &mut Shipping, stage: SwitchStage) {
    if let Some(switch) = &mut shipping.switch {
        (switch.stage, switch.troubled_since) = (stage, None);
    }
}

/// Takes back what a round that never ended has written.
fn repair(shipping: &mut Shipping, scene: &Scene) -> Flow {
    require("the standby", &scene.standby.health)?;
    if scene.target_is_ahead || shipping.base.is_none() {
        let why =
            "Kubernetes lacks the target's newest snapshots; run `davit-controller --recover`";
        return Err(trouble(Reason::SnapshotsUnknown, why));
    }
    let Some(base) = shipping.base.as_ref().filter(|_| shipping.strayed) else {
        return Ok(());
    };
    let whole = Shot::Whole(Role::Standby, base.number);
    let health = scene
        .shots
        .get(&whole)
        .map_or(&Health::Absent, |it| &it.health);
    require("the standby's last whole snapshot", health)?;
    if shipping.round.is_none() {
        return Err(open(shipping, RoundKind::Repair, &scene.now));
    }
    deliver(shipping, scene, (whole, Some(whole)), Some(whole))?;
    (shipping.round, shipping.strayed) = (None, false);
    Ok(())
}

fn swap(shipping: &mut Shipping, action: ReplicationAction) {
    if let Some(standby) = &mut shipping.standby {
        std::mem::swap(&mut shipping.primary, standby);
    }
    shipping.term = Some(shipping.term.unwrap_or(0).saturating_add(1));
    // Only a failover leaves writes behind.
    (shipping.stance, shipping.strayed) = match action {
        ReplicationAction::Failover => (Stance::FailedOver, true),
        ReplicationAction::Failback => (Stance::Source, false),
        ReplicationAction::Migration => (Stance::CutOver, false),
    };
}

fn settle(shipping: &mut Shipping, scene: &Scene, switch: &Switch) -> Flow<Step> {
    require("the new primary", &scene.primary.health)?;
    if scene.primary.stands_by {
        return Err(trouble(
            Reason::Unavailable,
            "the new primary still stands by",
        ));
    }
    // One that cannot be reached is stopped when it returns.
    match scene.standby.health {
        Health::Pending => return Err(Step::Rest(Rest::Busy)),
        Health::Well => require_frozen(&scene.standby)?,
        Health::Absent | Health::Troubled(_) => {}
    }
    if switch.delete_source && shipping.standby.is_some() {
        drop_standby(shipping);
        return Ok(Step::Store);
    }
    let (name, base) = (&shipping.primary.name, shipping.base.as_ref());
    let detail = match base.filter(|_| switch.action == ReplicationAction::Failover) {
        Some(base) => format!("Volume {name} serves the data of {}", base.taken_at.0),
        None => format!("Volume {name} serves it"),
    };
    Ok(end(shipping, switch, SlotOutcome::Succeeded, detail))
}

fn require_frozen(side: &Side) -> Flow {
    let why = "the old primary does not stand by; is its node of an earlier release?";
    side.stands_by
        .then_some(())
        .ok_or_else(|| trouble(Reason::Unavailable, why))
}

fn end(
    shipping: &mut Shipping,
    switch: &Switch,
    outcome: SlotOutcome,
    why: impl AsRef<str>,
) -> Step {
    abandon(shipping);
    shipping.switch = None;
    Step::Conclude(verdict(&switch.operation, outcome, why.as_ref()))
}

pub fn refuse(order: &Order, why: &str) -> Verdict {
    verdict(&order.operation, SlotOutcome::Failed, why)
}

fn verdict(operation: &str, outcome: SlotOutcome, detail: &str) -> Verdict {
    Verdict {
        operation: operation.to_owned(),
        outcome,
        detail: conditions::shortened(detail),
    }
}
