use davit_api::mirror::{self as api, Activity, ChangeRequest};
use davit_mirror::Change;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;
use crate::Time;
use crate::volume::LegState::{InSync, Out, Syncing};
use crate::volume::RelocationPhase::{self, Aborted, Copying, Done, Switching, Undoing};
use crate::volume::{DesiredVolume, Leg, ObservedLeg, Presence, Relocation};

pub fn node(number: usize) -> Uuid {
    Uuid::from_u128(number as u128)
}

/// The head is on node 0.
pub fn status(states: &[LegState]) -> MirrorStatus {
    let leg = |(state, slot): (&LegState, u8)| Leg {
        slot: Some(slot),
        since: (*state == Out).then_some(Time(Timestamp::UNIX_EPOCH)),
        ..Leg::new(format!("w{slot}"), node(slot.into()), *state)
    };
    MirrorStatus {
        epoch: Some(7),
        head: Some("w0".into()),
        size: Some(1 << 20),
        legs: states.iter().zip(0..).map(leg).collect(),
        ..MirrorStatus::default()
    }
}

struct Case {
    status: MirrorStatus,
    desired: DesiredMirror,
    observed: ObservedMirror,
}

impl Case {
    /// Every leg is online and has the membership, and a minute has passed since one went out.
    fn new(status: &MirrorStatus, legs: usize) -> Self {
        let volume = json!({
            "name": "v", "uuid": node(99), "status": "online", "size": status.size, "used": 0,
            "blockSize": 4096, "nqn": "", "serial": "", "nsid": 1, "connections": [],
            "allowedHosts": [], "accessMode": "manyWriters", "authentication": "none",
            "encryption": false, "qos": {}, "formatted": true, "node": "n", "drive": node(99),
            "created": 0,
        });
        let mut volume: davit_api::Volume = serde_json::from_value(volume).unwrap();
        volume.mirror = Some(Box::new(api::Mirror {
            membership: status.membership().unwrap(),
            peers: Default::default(),
            secret_id: None,
            activity: Activity {
                serving: true,
                ..Activity::default()
            },
        }));
        let observe = |leg: &Leg| ObservedLeg {
            leg: leg.clone(),
            presence: Presence::Online,
            volume: Some(volume.clone()),
            protocol: Some(2),
            is_stopping: false,
        };
        let host = |leg: &Leg| ObservedHost {
            name: leg.host.clone(),
            leg: Some((leg.node, volume.clone())),
            ..ObservedHost::default()
        };
        Self {
            status: status.clone(),
            desired: DesiredMirror {
                legs,
                rebuild_after: SignedDuration::from_mins(10),
                volume: Some(DesiredVolume::default()),
            },
            observed: ObservedMirror {
                legs: status.legs.iter().map(observe).collect(),
                arriving: status.arriving.as_ref().map(observe),
                hosts: status.legs.iter().map(host).collect(),
                may_have_unheard_witness: false,
                leading_since_ms: 0,
                now: Timestamp::UNIX_EPOCH + SignedDuration::from_mins(1),
            },
        }
    }

    fn plan(&self) -> Plan {
        plan(&self.status, &self.desired, &self.observed)
    }

    fn actions(&self) -> Actions {
        match self.plan() {
            Plan::Proceed(actions) => actions,
            other => panic!("{other:?}"),
        }
    }

    fn steps(&self) -> Vec<Step> {
        self.actions().steps
    }

    fn retiring(&self) -> Option<Uuid> {
        self.actions().updates.iter().find_map(|it| it.1.retire)
    }

    fn volume(&mut self, leg: usize) -> &mut davit_api::Volume {
        self.observed.legs[leg].volume.as_mut().unwrap()
    }

    fn activity(&mut self, leg: usize) -> &mut Activity {
        &mut self.volume(leg).mirror.as_mut().unwrap().activity
    }

    fn lose(&mut self, leg: usize, presence: Presence) {
        let leg = &mut self.observed.legs[leg];
        (leg.presence, leg.volume) = (presence, None);
    }
}

fn change(change: fn(Uuid) -> Change, number: usize) -> [Step; 1] {
    [Step::Change(change(node(number)))]
}

#[test]
fn a_head_is_replaced_only_once_a_leg_misses_it() {
    let mut case = Case::new(&status(&[InSync, InSync]), 2);
    assert_eq!(case.steps(), []);
    case.activity(1).headless = true;
    assert_eq!(case.steps(), [Step::FailOver(node(1))]);
    case.lose(0, Presence::Unreachable { for_long: false });
    assert_eq!(case.steps(), change(Change::Promote, 1));
    case.activity(1).headless = false;
    assert_eq!(case.steps(), []);
    case.lose(0, Presence::Unreachable { for_long: true });
    assert_eq!(case.steps(), change(Change::Promote, 1));
}

#[test]
fn a_leg_that_is_behind_or_admits_an_expelled_client_never_leads() {
    for (state, client) in [(Syncing, None), (Out, None), (InSync, Some("expelled"))] {
        let mut case = Case::new(&status(&[InSync, state]), 2);
        case.lose(0, Presence::Abandoned);
        case.activity(1).headless = true;
        case.volume(1)
            .allowed_hosts
            .extend(client.map(str::to_owned));
        assert_eq!(case.steps(), []);
    }
}

#[test]
fn an_absent_leg_leaves_at_the_heads_request_or_when_it_is_given_up() {
    let mut case = Case::new(&status(&[InSync, InSync]), 2);
    case.lose(1, Presence::Unreachable { for_long: true });
    case.activity(0).serving = false;
    assert_eq!(case.steps(), []);
    case.activity(0).request = Some(ChangeRequest::Drop(node(1)));
    assert_eq!(case.steps(), change(Change::Drop, 1));
    case.activity(0).request = None;
    case.lose(1, Presence::Abandoned);
    assert_eq!(case.steps(), change(Change::Drop, 1));
}

#[test]
fn a_leg_that_is_out_is_resynced_when_it_returns_and_replaced_when_it_does_not() {
    let mut case = Case::new(&status(&[InSync, Out]), 2);
    assert_eq!(case.steps(), change(Change::Resync, 1));
    case.observed.legs[1].is_stopping = true;
    assert_eq!(case.steps(), []);
    case.lose(1, Presence::Down);
    assert_eq!(case.steps(), []);
    case.desired.rebuild_after = SignedDuration::from_secs(60);
    assert_eq!(case.steps(), [Step::Replace(node(1))]);
    case.lose(1, Presence::Missing);
    assert_eq!(
        case.steps(),
        [Step::ChangeIfMissing(node(1), Change::Remove(node(1)))]
    );
}

#[test]
fn a_leg_with_another_secret_or_protocol_is_neither_resynced_nor_given_up() {
    let mut case = Case::new(&status(&[InSync, Out]), 2);
    case.desired.rebuild_after = SignedDuration::ZERO;
    case.observed.legs[1].protocol = Some(1);
    assert_eq!(case.steps(), []);
    case.observed.legs[1].protocol = Some(2);
    case.volume(1).mirror.as_mut().unwrap().secret_id = Some("other".into());
    assert_eq!(case.steps(), []);
}

#[test]
fn a_stopping_head_hands_over_and_a_stopping_leg_retires() {
    let mut case = Case::new(&status(&[InSync; 3]), 3);
    (case.observed.legs[..2].iter_mut()).for_each(|it| it.is_stopping = true);
    assert_eq!(case.steps(), [Step::HandOver(node(2))]);
    assert_eq!(case.retiring(), Some(node(1)));
}

#[test]
fn only_a_leg_without_a_past_is_added() {
    let mut status = status(&[InSync]);
    assert_eq!(Case::new(&status, 2).steps(), [Step::PlaceLeg(None)]);
    status.arriving = Some(Leg::new("w9".into(), node(9), Syncing));
    for (presence, has_served, step) in [
        (Presence::Missing, false, Step::CreateLeg),
        (Presence::Online, false, Step::AddLeg),
        (Presence::Online, true, Step::CancelLeg),
        (Presence::Down, false, Step::CancelLeg),
    ] {
        let mut case = Case::new(&status, 2);
        let arriving = case.observed.arriving.as_mut().unwrap();
        arriving.presence = presence;
        arriving
            .volume
            .as_mut()
            .unwrap()
            .mirror
            .take_if(|_| has_served);
        assert_eq!(case.steps(), [step]);
    }
}

#[test]
fn a_witness_hears_of_a_dropped_leg_before_the_head_does() {
    let mut case = Case::new(&status(&[InSync, InSync]), 2);
    assert_eq!(
        (case.actions().witnesses, case.actions().updates),
        (Witnesses::Inform, vec![])
    );
    case.lose(1, Presence::Down);
    commit(
        &mut case.status,
        Change::Drop(node(1)),
        true,
        &case.observed,
    )
    .unwrap();
    let actions = case.actions();
    assert_eq!(actions.witnesses, Witnesses::InformAndWait);
    assert_eq!(actions.updates, [(node(0), case.status.spec().unwrap())]);
}

#[test]
fn nothing_is_changed_or_witnessed_while_a_newer_membership_may_exist() {
    let mut case = Case::new(&status(&[InSync, InSync]), 2);
    case.lose(0, Presence::Unreachable { for_long: true });
    case.observed.hosts.remove(0);
    let promote = |case: &Case, is_everyone_heard| {
        let (mut status, change) = (case.status.clone(), Change::Promote(node(1)));
        commit(&mut status, change, is_everyone_heard, &case.observed).ok()?;
        Some(status.epoch())
    };
    assert_eq!(
        [promote(&case, true), promote(&case, false)],
        [Some(8), Some(60_000)]
    );

    case.observed.may_have_unheard_witness = true;
    assert_eq!(
        (case.actions().witnesses, promote(&case, false)),
        (Witnesses::Skip, None)
    );

    let mut newer = case.status.membership().unwrap();
    newer.epoch += 1;
    case.observed.hosts[0].witnessed = Some(newer.clone());
    assert_eq!(
        (case.plan(), promote(&case, false)),
        (Plan::Recover(newer), None)
    );
}

#[test]
fn a_mirror_grows_to_its_largest_leg() {
    let mut case = Case::new(&status(&[InSync, Out]), 2);
    case.volume(1).size = 2 << 20;
    assert_eq!(case.plan(), Plan::Grow(2 << 20));
}

/// From node 0 to node 1.
fn moving(states: &[LegState], phase: RelocationPhase, abort: bool) -> MirrorStatus {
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
    MirrorStatus {
        relocation: Some(relocation),
        ..status(states)
    }
}

#[test]
fn the_old_leg_of_a_move_goes_only_when_the_new_one_is_in_sync_and_leads() {
    let steps = |status: &MirrorStatus| {
        let case = Case::new(status, 1);
        (case.steps(), case.retiring())
    };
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
fn a_switch_that_does_not_happen_is_undone_while_the_old_leg_leads() {
    let mut status = moving(&[InSync, InSync], Switching, true);
    assert_eq!(Case::new(&status, 1).steps(), [Step::Enter(Undoing, None)]);
    status.head = Some("w1".into());
    assert_eq!(Case::new(&status, 1).steps(), []);

    let mut late = Case::new(&moving(&[InSync, InSync], Switching, false), 1);
    late.observed.now += relocation::TIMEOUT;
    assert!(matches!(late.steps()[..], [Step::Enter(Undoing, Some(_))]));
}

#[test]
fn a_move_is_not_undone_once_the_new_leg_is_the_only_one() {
    let mut status = moving(&[InSync, InSync], Undoing, true);
    status.head = Some("w1".into());
    status.legs.remove(0);
    let steps = Case::new(&status, 1).steps();
    assert!(
        matches!(steps[..], [Step::Enter(RelocationPhase::Failed, Some(_))]),
        "{steps:?}"
    );
}

#[test]
fn an_aborted_move_takes_the_new_leg_away_again() {
    let case = |states: &[_], phase| Case::new(&moving(states, phase, true), 1);
    assert_eq!(
        case(&[InSync, Syncing], Copying).steps(),
        [Step::Enter(Undoing, None)]
    );
    assert_eq!(case(&[InSync, Syncing], Undoing).retiring(), Some(node(1)));
    assert_eq!(
        case(&[InSync, Out], Undoing).steps(),
        change(Change::Remove, 1)
    );
    assert_eq!(
        case(&[InSync], Undoing).steps(),
        [Step::Enter(Aborted, None)]
    );
}

#[test]
fn witnesses_that_have_the_note_stay_and_new_ones_avoid_the_legs_domains() {
    use witnesses::Held::{Foreign, Nothing, Own};
    let status = status(&[InSync, Out]);
    let domains = [0, 1, 0, 2, 2].into_iter().enumerate();
    let hosts: Vec<_> = domains
        .map(|(it, domain)| (format!("w{it}"), Some(domain)))
        .collect();
    let choose = |held: [witnesses::Held; 5]| {
        let agents: Vec<_> = hosts.iter().map(|it| &*it.0).zip(held).collect();
        let in_turn = || witnesses::in_turn(&status, node(0), hosts.clone());
        let choice = witnesses::choose(&status, &agents, in_turn);
        (choice.witnesses.concat(), choice.surplus.concat())
    };
    assert_eq!(choose([Nothing; 5]).0, "w0w1w3w4");
    assert_eq!(choose([Own, Own, Own, Foreign, Nothing]).0, "w0w1w2w4");
    assert_eq!(choose([Own; 5]), ("w0w1w2w3".to_owned(), "w4".to_owned()));
    assert!(["w2", "w0", "w1"].is_sorted_by_key(|it| witnesses::rank(&status, it)));
}

#[test]
fn a_diverged_leg_is_kept_until_the_user_chooses_a_side() {
    use divergence::{Divergence, Plan};
    // Node 1 went on alone at epoch 8, which the present history has skipped.
    let mut lost = status(&[Out, InSync]);
    (lost.epoch, lost.head) = (Some(8), Some("w1".into()));
    let leg = Case::new(&lost, 2).observed.legs.remove(1);
    let mut case = Case::new(&status(&[InSync, InSync]), 2);
    commit(
        &mut case.status,
        Change::Drop(node(1)),
        false,
        &case.observed,
    )
    .unwrap();
    let with = |choice| Divergence {
        status: &case.status,
        choice,
    };
    let legs = [leg.clone()];

    assert_eq!(with(None).plan(&legs), Plan::Isolate(vec![leg.leg.clone()]));
    assert!(with(None).must_keep(&leg) && !with(Some("w0")).must_keep(&leg));
    let Plan::Keep(next) = with(Some("w1")).plan(&legs) else {
        panic!("the choice is ignored");
    };
    assert_eq!(
        (next.head, next.legs.len(), next.epoch),
        (node(1), 1, case.status.epoch() + 1)
    );
}
