//! The phases of a move. Nothing here looks beyond its arguments.

use davit_resources::RelocationPhase::{
    Aborted, Copying, Done, Failed, Preparing, Switching, Undoing, Validating,
};
use davit_resources::{LegState, Relocation, VolumeStatus};
use k8s_openapi::jiff::SignedDuration;
use uuid::Uuid;

use super::record;
use super::steering::{Scene, Step};

/// How long a move waits for a node or for clients.
const PATIENCE: SignedDuration = SignedDuration::from_secs(180);
/// A new leg's pause is this long after its fourth failure.
const HOPELESS: SignedDuration = SignedDuration::from_secs(8);

pub fn underway(status: &VolumeStatus) -> Option<&Relocation> {
    status.relocation.as_ref().filter(|it| !it.has_ended())
}

/// Whether the move needs this leg gone now.
pub fn gives_up(scene: &Scene, node: Uuid) -> bool {
    underway(scene.status).is_some_and(|it| match it.phase {
        Switching => it.from == Some(node) && scene.seen(it.to).is_some_and(|to| to.is_in_sync()),
        Undoing => it.from.is_some() && it.to == node,
        _ => false,
    })
}

pub fn step(scene: &Scene) -> Option<Step> {
    let relocation = underway(scene.status)?;
    let Relocation {
        from,
        to: node,
        phase,
        ..
    } = *relocation;
    let (to, head) = (scene.seen(node), scene.head()?);
    let arriving = scene.arriving.as_ref().filter(|it| it.node() == node);
    let is_late = scene.now.duration_since(relocation.since.0) > PATIENCE;
    let enter = |phase| Some(Step::Enter(phase, None));
    let undo = |why: &str| Some(Step::Enter(Undoing, Some(why.to_owned())));
    let message = relocation.message.as_deref();
    match (phase, to) {
        (Preparing | Validating | Copying, _) if relocation.abort == Some(true) => enter(Undoing),
        (Preparing, Some(_)) => enter(Validating),
        (Preparing, None) if from.is_none() => undo("the target has lost its leg"),
        (Preparing, None) if arriving.is_some_and(|it| it.presence.runs() && !it.has_served) => {
            enter(Validating)
        }
        (Preparing, None) if is_late => {
            undo(message.unwrap_or("the new leg could not be made in time"))
        }
        (Preparing, None) => {
            (scene.arriving.is_none() && head.presence.runs()).then_some(Step::Recruit(Some(node)))
        }
        (Validating | Copying | Switching, None) if arriving.is_none() => {
            undo("the new leg has been lost")
        }
        (Validating, _) if is_late => {
            undo("not every client has connected to the new path in time")
        }
        (Validating, _) => Some(Step::Validate(node)),
        (Copying, Some(to)) if to.is_in_sync() => enter(Switching),
        (Copying, Some(to)) if to.leg.state == LegState::Out => {
            let has_failed = record::pause(to.leg) >= HOPELESS || scene.time_out(to.leg) > PATIENCE;
            has_failed.then(|| {
                undo("the new leg cannot be written; its node may be down, or its drive full")
            })?
        }
        (Switching, Some(to)) => {
            let is_left = from.is_none_or(|from| scene.seen(from).is_none());
            let must_lead = relocation.lead || from == Some(head.node());
            let can_go_back = from.is_none_or(|from| from == head.node());
            let too_late = "the head could not be handed over in time";
            match must_lead && head.node() != node {
                _ if !to.is_in_sync() && !is_left => enter(Copying),
                true if can_go_back && relocation.abort == Some(true) => enter(Undoing),
                true if can_go_back && is_late => undo(too_late),
                true if is_left && is_late => {
                    let message = format!("the leg has moved, but {too_late}");
                    Some(Step::Enter(Failed, Some(message)))
                }
                true if to.is_in_sync() => to.can_lead().then_some(Step::HandOver(node)),
                _ => is_left.then(|| enter(Done))?,
            }
        }
        // A failover has made it the head meanwhile.
        (Undoing, Some(_)) if from.is_some() && head.node() == node => {
            let mut heirs = scene
                .legs
                .iter()
                .filter(|it| it.can_lead() && it.node() != node);
            heirs.next().map(|it| Step::HandOver(it.node()))
        }
        (Undoing, _) if from.is_none() || to.or(arriving).is_none() => {
            let end = if relocation.abort == Some(true) {
                Aborted
            } else {
                Failed
            };
            Some(Step::Enter(end, relocation.message.clone()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use davit_mirror::Change;
    use davit_policy::Time;
    use davit_resources::LegState::{InSync, Out, Syncing};
    use davit_resources::RelocationPhase;
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::reconcile::volumes::record::tests::{node, status};
    use crate::reconcile::volumes::steering::tests::{change, scene};

    /// From node 0 to node 1.
    fn moving(states: &[LegState], phase: RelocationPhase, abort: bool) -> VolumeStatus {
        let relocation = Relocation {
            by: "test".into(),
            from: Some(node(0)),
            to: node(1),
            lead: true,
            abort: Some(abort),
            phase,
            since: Time(Timestamp::UNIX_EPOCH),
            message: None,
        };
        let mut status = status(states);
        status.relocation = Some(relocation);
        status
    }

    #[test]
    fn the_old_leg_goes_only_when_the_new_one_is_in_sync_and_leads() {
        let steps = |status: &VolumeStatus| (scene(status, 1).steps(), scene(status, 1).retiring());
        assert_eq!(
            steps(&moving(&[InSync, Syncing], Copying, false)),
            (vec![], None)
        );
        let mut status = moving(&[InSync, InSync], Switching, false);
        assert_eq!(steps(&status), (vec![Step::HandOver(node(1))], None));
        status.head = Some("w1".into());
        assert_eq!(steps(&status), (vec![], Some(node(0))));
        status.legs[0].state = Out;
        assert_eq!(steps(&status).0, change(Change::Remove, 0));
        status.legs.remove(0);
        assert_eq!(steps(&status).0, [Step::Enter(Done, None)]);
    }

    #[test]
    fn a_switch_that_does_not_come_about_is_undone_while_the_old_leg_leads() {
        let mut status = moving(&[InSync, InSync], Switching, true);
        assert_eq!(scene(&status, 1).steps(), [Step::Enter(Undoing, None)]);
        status.head = Some("w1".into());
        assert_eq!(scene(&status, 1).steps(), []);

        let status = moving(&[InSync, InSync], Switching, false);
        let mut late = scene(&status, 1);
        late.now += PATIENCE;
        assert!(matches!(late.steps()[..], [Step::Enter(Undoing, Some(_))]));
    }

    #[test]
    fn an_abort_takes_the_new_leg_away_again() {
        let steps = |states: &[_], phase| scene(&moving(states, phase, true), 1).steps();
        assert_eq!(
            steps(&[InSync, Syncing], Copying),
            [Step::Enter(Undoing, None)]
        );
        assert_eq!(
            scene(&moving(&[InSync, Syncing], Undoing, true), 1).retiring(),
            Some(node(1))
        );
        assert_eq!(steps(&[InSync, Out], Undoing), change(Change::Remove, 1));
        assert_eq!(steps(&[InSync], Undoing), [Step::Enter(Aborted, None)]);
    }
}
