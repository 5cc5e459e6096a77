//! Single faults with the default timing. A random history shows only that I/O resumes once all is
//! well; these show that it resumes, or is held, while a fault lasts.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::guard::{DISABLED, Guard};
use davit_mirror::history::skip_to;
use davit_mirror::{Change, DriveError, RequestError};
use davit_policy::failover;
use davit_types::membership::LegState;

use crate::host::{HostId, node_id};
use crate::profile::{Fault, Profile};
use crate::world::World;

const LONG: Duration = Duration::from_secs(30);
const BRIEF: Duration = Duration::from_millis(600);

/// Clients have written, and not flushed.
fn busy(legs: usize) -> World {
    let mut world = World::new(1, Profile::quiet(legs));
    assert_eq!(
        world.run_until(Duration::from_secs(2), |_| false),
        Ok(false)
    );
    assert!(world.stats.writes > 0);
    world
}

impl World {
    fn inject_all(&mut self, faults: &[(Fault, HostId, Duration)]) {
        for (fault, host, length) in faults {
            self.inject(*fault, *host, *length).unwrap();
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
        self.controller.membership.state(node_id(host))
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
        for fault in [
            Fault::PowerCut,
            Fault::Isolation,
            Fault::Pause,
            Fault::DeadDrive,
        ] {
            let mut world = busy(legs);
            lost.iter()
                .for_each(|host| world.inject_all(&[(fault, *host, LONG)]));
            assert!(world.writes_within(4000), "{fault:?} of {lost:?}");
            assert!(
                lost.iter()
                    .all(|host| world.state(*host) != Some(LegState::InSync))
            );
            assert_eq!(world.recover(), Ok(()));
        }
    }
}

#[test]
fn a_restart_needs_no_controller() {
    for (fault, host) in [
        (Fault::Crash, 0),
        (Fault::Crash, 1),
        (Fault::PowerCut, 0),
        (Fault::PowerCut, 1),
    ] {
        let mut world = busy(2);
        world.inject_all(&[(Fault::ControllerDown, 0, LONG), (fault, host, BRIEF)]);
        assert!(world.writes_within(1700), "{fault:?} of {host}");
        assert_eq!(world.recover(), Ok(()));
    }
}

#[test]
fn a_handover_waits_for_no_lease() {
    let mut world = busy(3);
    world.inject_all(&[(Fault::Handover, 1, BRIEF)]);
    assert_eq!(world.expect("head", |it| it.serving() == Some(1)), Ok(()));
    assert!(world.now < Duration::from_millis(2100), "{:?}", world.now);
    assert_eq!(world.controller.membership.in_sync().count(), 3);
    assert_eq!(world.recover(), Ok(()));
}

#[test]
fn a_leg_that_lost_power_waits_for_one_that_did_not() {
    let mut world = busy(2);
    world.inject_all(&[(Fault::Isolation, 1, LONG), (Fault::PowerCut, 0, BRIEF)]);
    assert!(!world.writes_within(29_000));
    assert_eq!(world.state(1), Some(LegState::InSync));
    assert_eq!(world.recover(), Ok(()));
}

#[test]
fn only_the_last_full_leg_fails_a_write() {
    let mut world = busy(2);
    world.inject_all(&[(Fault::FullDrive, 0, LONG)]);
    assert!(world.writes_within(100));
    assert_eq!(world.state(0), Some(LegState::Out));
    // That answer only sends a client to the new head's path.
    (world.clients.failures).retain(|it| *it != RequestError::NotHead);
    assert_eq!(world.clients.failures, []);

    world.inject_all(&[(Fault::FullDrive, 1, LONG)]);
    let reads = world.stats.reads;
    assert!(!world.writes_within(5000));
    assert!(world.stats.reads > reads);
    assert!(
        world
            .clients
            .failures
            .contains(&RequestError::Drive(DriveError::Full))
    );
    assert_eq!(world.recover(), Ok(()));
}

#[test]
fn a_source_that_cannot_be_read_leaves_instead_of_its_partner() {
    let mut world = busy(2);
    world.clients.is_paused = true;
    world
        .expect("quiet", |it| it.clients.pending.is_empty())
        .unwrap();
    world.inject_all(&[(Fault::BadBlock, 0, LONG), (Fault::Crash, 1, BRIEF)]);
    world
        .expect("a drop", |it| {
            it.controller.membership.in_sync().count() == 1
        })
        .unwrap();
    assert_eq!(world.state(1), Some(LegState::InSync));
    world.clients.is_paused = false;
    assert_eq!(world.recover(), Ok(()));
}

#[test]
fn a_leg_that_does_not_grow_is_dropped() {
    let mut world = busy(2);
    world.clients.is_paused = true;
    world.expect("rest", World::is_converged).unwrap();
    world.inject_all(&[(Fault::DeadDrive, 1, LONG), (Fault::Growth, 0, BRIEF)]);
    assert_eq!(
        world.expect("a drop", |it| it.state(1) == Some(LegState::Out)),
        Ok(())
    );
}

/// Host 0 goes on alone. Then a controller that knows nothing of that goes on with host 1.
fn is_overwritten_by_a_stale_leg() -> bool {
    let mut world = busy(2);
    let saved = Arc::clone(&world.controller.membership);
    world.inject_all(&[(Fault::Crash, 1, Duration::from_secs(4))]);
    assert!(world.writes_within(3000) && world.writes_within(100));
    world.clients.is_paused = true;
    (world.expect("quiet", |it| it.clients.pending.is_empty())).unwrap();
    world.inject_all(&[(Fault::Isolation, 0, LONG)]);
    let content = world.hosts[0].drive.content;

    let mut fork = (Change::Promote(node_id(1)).apply(&saved)).unwrap();
    let now = world.wall_clock();
    skip_to(&mut fork, now.as_millisecond().unsigned_abs());
    failover::adopt(&mut world.controller.status, &fork, &[], |_| None, now);
    world.controller.refresh_membership();
    world.begin_term();
    world.clients.is_paused = false;
    world.hosts[0].node = None;
    world.after(LONG, super::world::Action::Start(0));
    // Every other promise is broken by now, and a history stops at each breach.
    let end = world.now + LONG * 2;
    while world.now < end {
        world.clients.is_paused = world.now + LONG + BRIEF > end;
        let _violation = world.run_until(BRIEF / 4, |_| false);
    }
    assert_ne!(world.hosts[1].drive.content, content);
    world.hosts[0].drive.content != content
}

#[test]
fn a_diverged_leg_is_never_overwritten() {
    assert!(!is_overwritten_by_a_stale_leg());
    DISABLED.set(Some(Guard::KeepOwnHistory));
    assert!(is_overwritten_by_a_stale_leg());
}
