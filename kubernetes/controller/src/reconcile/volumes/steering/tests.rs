use davit_resources::LegState::{InSync, Out, Syncing};

use super::*;
use crate::reconcile::volumes::record::tests::{node, status};

static CALM: Activity = activity(true, false, None);
static HEADLESS: Activity = activity(false, true, None);

const fn activity(serving: bool, headless: bool, request: Option<ChangeRequest>) -> Activity {
    Activity {
        serving,
        headless,
        unconfirmed: false,
        request,
        retiring: None,
        remaining: std::collections::BTreeMap::new(),
        copied: 0,
    }
}

/// Every leg is online, and a minute has passed since one went out.
pub fn scene(status: &VolumeStatus, wanted: usize) -> Scene<'_> {
    let seen = |leg| Seen {
        leg,
        presence: Presence::Online,
        activity: Some(&CALM),
        is_adjusted: true,
        can_pair: true,
        has_served: false,
        is_departing: false,
        may_depart: false,
    };
    Scene {
        status,
        legs: status.legs.iter().map(seen).collect(),
        arriving: status.arriving.as_ref().map(seen),
        wanted,
        rebuild_after: SignedDuration::from_mins(10),
        now: Timestamp::UNIX_EPOCH + SignedDuration::from_mins(1),
    }
}

pub fn lose(seen: &mut Seen, presence: Presence) {
    (seen.presence, seen.activity) = (presence, None);
}

pub fn change(change: fn(Uuid) -> Change, number: usize) -> [Step; 1] {
    [Step::Change(change(node(number)))]
}

#[test]
fn a_head_is_replaced_only_once_a_leg_misses_it() {
    let status = status(&[InSync, InSync]);
    let mut scene = scene(&status, 2);
    assert_eq!(scene.steps(), []);
    scene.legs[1].activity = Some(&HEADLESS);
    assert_eq!(scene.steps(), [Step::FailOver(node(1))]);
    lose(
        &mut scene.legs[0],
        Presence::Unreachable { for_long: false },
    );
    assert_eq!(scene.steps(), change(Change::Promote, 1));
    scene.legs[1].activity = Some(&CALM);
    assert_eq!(scene.steps(), []);
    lose(&mut scene.legs[0], Presence::Unreachable { for_long: true });
    assert_eq!(scene.steps(), change(Change::Promote, 1));
}

#[test]
fn a_leg_that_is_behind_or_admits_an_expelled_client_never_leads() {
    for (state, is_adjusted) in [(Syncing, true), (Out, true), (InSync, false)] {
        let status = status(&[InSync, state]);
        let mut scene = scene(&status, 2);
        lose(&mut scene.legs[0], Presence::Abandoned);
        (scene.legs[1].activity, scene.legs[1].is_adjusted) = (Some(&HEADLESS), is_adjusted);
        assert_eq!(scene.steps(), []);
    }
}

#[test]
fn an_absent_leg_leaves_at_the_heads_request_or_when_it_is_given_up() {
    let status = status(&[InSync, InSync]);
    let (stuck, asking) = (
        activity(false, false, None),
        activity(true, false, Some(ChangeRequest::Drop(node(1)))),
    );
    let mut scene = scene(&status, 2);
    lose(&mut scene.legs[1], Presence::Unreachable { for_long: true });
    scene.legs[0].activity = Some(&stuck);
    assert_eq!(scene.steps(), []);
    scene.legs[0].activity = Some(&asking);
    assert_eq!(scene.steps(), change(Change::Drop, 1));
    scene.legs[0].activity = Some(&stuck);
    lose(&mut scene.legs[1], Presence::Abandoned);
    assert_eq!(scene.steps(), change(Change::Drop, 1));
}

#[test]
fn a_leg_that_is_out_is_resynced_when_it_returns_and_replaced_when_it_does_not() {
    let status = status(&[InSync, Out]);
    let mut scene = scene(&status, 2);
    assert_eq!(scene.steps(), change(Change::Resync, 1));
    scene.legs[1].may_depart = true;
    assert_eq!(scene.steps(), []);
    lose(&mut scene.legs[1], Presence::Down);
    assert_eq!(scene.steps(), []);
    scene.rebuild_after = SignedDuration::from_secs(60);
    assert_eq!(scene.steps(), [Step::Replace(node(1))]);
    lose(&mut scene.legs[1], Presence::Missing);
    assert_eq!(scene.steps(), change(Change::Remove, 1));
}

#[test]
fn a_leg_with_another_secret_or_protocol_is_neither_resynced_nor_given_up() {
    let status = status(&[InSync, Out]);
    let mut scene = scene(&status, 2);
    (scene.legs[1].can_pair, scene.rebuild_after) = (false, SignedDuration::ZERO);
    assert_eq!(scene.steps(), []);
}

#[test]
fn a_departing_head_hands_over_and_a_departing_leg_retires() {
    let status = status(&[InSync, InSync, InSync]);
    let mut scene = scene(&status, 3);
    (scene.legs[0].is_departing, scene.legs[1].is_departing) = (true, true);
    assert_eq!(scene.steps(), [Step::HandOver(node(2))]);
    assert_eq!(scene.retiring(), Some(node(1)));
}

#[test]
fn only_a_leg_without_a_past_is_added() {
    let mut status = status(&[InSync]);
    assert_eq!(scene(&status, 2).steps(), [Step::Recruit(None)]);
    status.arriving = Some(Leg::new("w9".into(), node(9), Syncing));
    for (presence, has_served, step) in [
        (Presence::Missing, false, Step::Build),
        (Presence::Online, false, Step::Admit),
        (Presence::Online, true, Step::Dismiss),
        (Presence::Down, false, Step::Dismiss),
    ] {
        let mut scene = scene(&status, 2);
        let arriving = scene.arriving.as_mut().unwrap();
        (arriving.presence, arriving.has_served) = (presence, has_served);
        assert_eq!(scene.steps(), [step]);
    }
}
