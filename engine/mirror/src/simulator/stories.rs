//! Single faults with the default timing. A random history shows only that I/O resumes once all is
//! well; these show that it resumes, or is held, while a fault lasts.

use std::sync::Arc;
use std::time::Duration;

use super::faults::Trouble;
use super::host::{HostId, node_id};
use super::profile::Profile;
use super::world::World;
use crate::guard::{Guard, TAKEN_OUT};
use crate::{Change, Epoch, Failure, Fault, LegState};

const LONG: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(600);

/// Clients have written, and not flushed.
fn busy(legs: usize) -> World {
    let mut world = World::new(1, Profile::quiet(legs));
    assert_eq!(
        world.run_until(Duration::from_secs(2), |_| false),
        Ok(false)
    );
    assert!(world.tally.writes > 0);
    world
}

impl World {
    fn suffer(&mut self, troubles: &[(Trouble, HostId, Duration)]) {
        for (trouble, host, length) in troubles {
            self.inflict(*trouble, *host, *length).unwrap();
        }
    }

    /// In simulated time.
    fn writes_within(&mut self, millis: u64) -> bool {
        let since = self.now;
        let wrote = |world: &Self| world.clients.last_success > since;
        self.run_until(Duration::from_millis(millis), wrote)
            .unwrap()
    }

    fn state(&self, host: HostId) -> Option<LegState> {
        self.controller.record.state(node_id(host))
    }
}

#[test]
fn writes_resume_without_any_one_host_of_two_or_any_two_of_three() {
    let cases: [(_, &[_]); 5] = [
        (2, &[0]),
        (2, &[1]),
        (3, &[0, 1]),
        (3, &[0, 2]),
        (3, &[1, 2]),
    ];
    for (legs, lost) in cases {
        for trouble in [
            Trouble::PowerCut,
            Trouble::Isolation,
            Trouble::Pause,
            Trouble::DeadDrive,
        ] {
            let mut world = busy(legs);
            lost.iter()
                .for_each(|host| world.suffer(&[(trouble, *host, LONG)]));
            assert!(world.writes_within(4000), "{trouble:?} of {lost:?}");
            assert!(
                lost.iter()
                    .all(|host| world.state(*host) != Some(LegState::InSync))
            );
            assert_eq!(world.calm(), Ok(()));
        }
    }
}

#[test]
fn a_restart_needs_no_controller() {
    for (trouble, host) in [
        (Trouble::Crash, 0),
        (Trouble::Crash, 1),
        (Trouble::PowerCut, 0),
        (Trouble::PowerCut, 1),
    ] {
        let mut world = busy(2);
        world.suffer(&[(Trouble::ControllerDown, 0, LONG), (trouble, host, MOMENT)]);
        assert!(world.writes_within(1700), "{trouble:?} of {host}");
        assert_eq!(world.calm(), Ok(()));
    }
}

#[test]
fn a_handover_waits_for_no_lease() {
    let mut world = busy(3);
    world.suffer(&[(Trouble::Handover, 1, MOMENT)]);
    assert_eq!(world.expect("head", |it| it.serving() == Some(1)), Ok(()));
    assert!(world.now < Duration::from_millis(2100), "{:?}", world.now);
    assert_eq!(world.controller.record.in_sync().count(), 3);
    assert_eq!(world.calm(), Ok(()));
}

#[test]
fn a_leg_that_lost_power_waits_for_one_that_did_not() {
    let mut world = busy(2);
    world.suffer(&[
        (Trouble::Isolation, 1, LONG),
        (Trouble::PowerCut, 0, MOMENT),
    ]);
    assert!(!world.writes_within(29_000));
    assert_eq!(world.state(1), Some(LegState::InSync));
    assert_eq!(world.calm(), Ok(()));
}

#[test]
fn only_the_last_full_leg_fails_a_write() {
    let mut world = busy(2);
    world.suffer(&[(Trouble::FullDrive, 0, LONG)]);
    assert!(world.writes_within(100));
    assert_eq!(world.state(0), Some(LegState::Out));
    assert_eq!(world.clients.failures, []);

    world.suffer(&[(Trouble::FullDrive, 1, LONG)]);
    let reads = world.tally.reads;
    assert!(!world.writes_within(5000));
    assert!(world.tally.reads > reads);
    assert!(
        world
            .clients
            .failures
            .contains(&Failure::Fault(Fault::Full))
    );
    assert_eq!(world.calm(), Ok(()));
}

#[test]
fn a_source_that_cannot_be_read_leaves_instead_of_its_partner() {
    let mut world = busy(2);
    world.clients.resting = true;
    world
        .expect("quiet", |it| it.clients.pending.is_empty())
        .unwrap();
    world.suffer(&[(Trouble::BadBlock, 0, LONG), (Trouble::Crash, 1, MOMENT)]);
    world
        .expect("a drop", |it| it.controller.record.in_sync().count() == 1)
        .unwrap();
    assert_eq!(world.state(1), Some(LegState::InSync));
    world.clients.resting = false;
    assert_eq!(world.calm(), Ok(()));
}

#[test]
fn a_leg_that_does_not_grow_is_dropped() {
    let mut world = busy(2);
    world.clients.resting = true;
    world.expect("rest", World::is_at_rest).unwrap();
    world.suffer(&[(Trouble::DeadDrive, 1, LONG), (Trouble::Growth, 0, MOMENT)]);
    assert_eq!(
        world.expect("a drop", |it| it.state(1) == Some(LegState::Out)),
        Ok(())
    );
}

/// Host 0 goes on alone. Then a controller that knows nothing of that goes on with host 1.
fn is_overwritten_by_a_stale_leg() -> bool {
    let mut world = busy(2);
    let saved = Arc::clone(&world.controller.record);
    world.suffer(&[(Trouble::Crash, 1, Duration::from_secs(4))]);
    assert!(world.writes_within(3000) && world.writes_within(100));
    world.clients.resting = true;
    (world.expect("quiet", |it| it.clients.pending.is_empty())).unwrap();
    world.suffer(&[(Trouble::Isolation, 0, LONG)]);
    let (lost, content) = (world.controller.record.epoch, world.hosts[0].drive.content);

    let mut fork = (saved.changed(saved.epoch, Change::Promote(node_id(1)))).unwrap();
    fork.skip_to(Epoch(lost.0 + 1000));
    (world.controller.record, world.clients.resting) = (Arc::new(fork), false);
    world.hosts[0].node = None;
    world.after(LONG, super::world::Happening::Start(0));
    // Every other promise is broken by now, and a history stops at each breach.
    let end = world.now + LONG * 2;
    while world.now < end {
        world.clients.resting = world.now + LONG + MOMENT > end;
        let _breach = world.run_until(MOMENT / 4, |_| false);
    }
    assert_ne!(world.hosts[1].drive.content, content);
    world.hosts[0].drive.content != content
}

#[test]
fn a_leg_is_never_overwritten_from_a_history_that_it_has_outrun() {
    assert!(!is_overwritten_by_a_stale_leg());
    TAKEN_OUT.set(Some(Guard::KeepOwnHistory));
    assert!(is_overwritten_by_a_stale_leg());
}
