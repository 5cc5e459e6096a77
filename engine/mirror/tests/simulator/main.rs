//! Runs the real rules and the real failover policy on simulated hosts, drives and networks, and checks what clients see.
//!
//! A seed fixes a whole history. `DAVIT_HISTORIES` says how many to run and `DAVIT_SEED` where to
//! start; a single history prints each of its events. The seeds below depend on the order of random
//! draws.
//!
//! `world` holds all state and the time line. `clients`, `controller`, `restore` and `faults` act
//! on it, `observe` gives the controller its view of it, `checks` and the `oracle` state the promises, and `run` is the event loop.

// Guards can be turned off only in such a build. The workspace optimises this crate all the same.
#![cfg(debug_assertions)]
#![allow(clippy::cast_possible_truncation, clippy::unwrap_used)]

mod checks;
mod clients;
mod controller;
mod drive;
mod faults;
mod host;
mod observe;
mod oracle;
mod profile;
mod restore;
mod run;
mod scenarios;
mod state;
mod violation;
mod world;

use davit_mirror::guard::{ALL, DISABLED, Guard};

use crate::profile::Profile;
use crate::violation::Violation;
use crate::world::{Stats, World};

const LONGEST_SEARCH: u64 = 1_000_000;

/// Where to start looking for a history that needs the guard. The hint only saves time.
fn hint(guard: Guard) -> u64 {
    match guard {
        Guard::StoreBeforeFollowing => 7986,
        Guard::CopyAtomically => 4023,
        Guard::AwaitSecondHost => 3079,
        Guard::DistrustOldCopies => 16_575,
        Guard::FlushBeforeMarkingClean => 157,
        Guard::RequireJoiningLeg => 1159,
        Guard::StoreJoiningLeg => 2118,
        Guard::CompareEpoch => 730,
        Guard::PromoteInSyncOnly => 11_649,
        Guard::RefuseOtherHeads => 7133,
        Guard::KeepViewsApart => 4984,
        Guard::CopyBeforeFlushing => 44_448,
        Guard::AllowForDrift => 66_785,
        Guard::CountFromAsking => 67_549,
        _ => 0,
    }
}

fn history(seed: u64, traced: bool) -> (World, Result<(), Violation>) {
    let mut world = World::new(seed, Profile::random(seed));
    world.traced = traced;
    let result = world.run_faults().and_then(|()| world.recover());
    (world, result)
}

#[test]
fn every_history_keeps_the_promises() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count): (u64, u64) = (setting("DAVIT_SEED", 0), setting("DAVIT_HISTORIES", 5000));
    let mut stats = Stats::default();
    for seed in first..first + count {
        let (world, result) = history(seed, count == 1);
        assert_eq!(
            result,
            Ok(()),
            "DAVIT_SEED={seed} DAVIT_HISTORIES=1 replays it"
        );
        stats.add(&world.stats);
    }
    println!("{count} histories passed: {stats:?}");
}

#[test]
fn turning_off_any_guard_breaks_a_promise() {
    // That guard matters only after a promise is broken, which no random history does. It has a
    // scenario.
    for guard in ALL.iter().filter(|it| **it != Guard::KeepOwnHistory) {
        DISABLED.set(Some(*guard));
        let mut seeds = hint(*guard)..LONGEST_SEARCH;
        let found = seeds.find_map(|seed| Some((seed, history(seed, false).1.err()?)));
        let (seed, violation) = found.unwrap_or_else(|| panic!("nothing misses {guard:?}"));
        DISABLED.set(None);
        assert_eq!(history(seed, false).1, Ok(()), "seed {seed} fails anyway");
        println!("{guard:?}: seed {seed}: {violation:?}");
    }
}

#[test]
fn a_seed_replays_its_history() {
    let outcome = |seed| {
        let (mut world, _) = history(seed, false);
        (world.now, world.stats, world.random.u64(..))
    };
    assert_eq!(outcome(7), outcome(7));
    assert_ne!(outcome(7), outcome(8));
}
