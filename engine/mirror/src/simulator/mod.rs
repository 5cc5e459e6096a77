//! Runs the real rules on simulated hosts, drives and networks, and judges what clients see.
//!
//! A seed fixes a whole history. `DAVIT_HISTORIES` says how many to run and `DAVIT_SEED` where to
//! start; a single history prints each of its events.

#![allow(clippy::cast_possible_truncation)]

mod checks;
mod clients;
mod controller;
mod drive;
mod faults;
mod host;
mod oracle;
mod profile;
mod restore;
mod stories;
mod world;

use self::checks::Violation;
use self::profile::Profile;
use self::world::World;
use crate::guard::{ALL, Guard, TAKEN_OUT};

const LONGEST_SEARCH: u64 = 1_000_000;

/// Where to start looking for a history that needs the guard. It only saves time.
fn hint(guard: Guard) -> u64 {
    match guard {
        Guard::PromoteInSyncOnly => 5026,
        Guard::RefuseOtherHeads => 12_612,
        Guard::AllowForDrift => 8121,
        Guard::CopyBeforeFlushing => 13_178,
        Guard::DistrustOldCopies => 178_146,
        Guard::KeepViewsApart => 5311,
        Guard::AwaitSecondHost => 22_546,
        _ => 0,
    }
}

fn history(seed: u64, traced: bool) -> (World, Result<(), Violation>) {
    let mut world = World::new(seed, Profile::random(seed));
    world.traced = traced;
    let verdict = world.storm().and_then(|()| world.calm());
    (world, verdict)
}

#[test]
fn every_history_keeps_the_promises() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count): (u64, u64) = (setting("DAVIT_SEED", 0), setting("DAVIT_HISTORIES", 5000));
    let mut tally = world::Tally::default();
    for seed in first..first + count {
        let (world, verdict) = history(seed, count == 1);
        assert_eq!(
            verdict,
            Ok(()),
            "DAVIT_SEED={seed} DAVIT_HISTORIES=1 replays it"
        );
        tally.add(&world.tally);
    }
    println!("{count} histories passed: {tally:?}");
}

#[test]
fn rare_histories_with_restores_keep_the_promises() {
    // A leg grows or joins in a lost history, two records have one epoch, or a lost record turns up
    // that its in-sync leg has never stored.
    for seed in [
        35_518_503,
        23_892_427,
        110_614_076,
        425_440_385,
        817_231_603,
        817_623_225,
    ] {
        assert_eq!(history(seed, false).1, Ok(()), "seed {seed}");
    }
}

#[test]
fn taking_out_any_guard_breaks_a_promise() {
    // No random history leaves its promise, as one that needs this guard must. It has a story.
    for guard in ALL.iter().filter(|it| **it != Guard::KeepOwnHistory) {
        TAKEN_OUT.set(Some(*guard));
        let mut seeds = hint(*guard)..LONGEST_SEARCH;
        let found = seeds.find_map(|seed| Some((seed, history(seed, false).1.err()?)));
        let (seed, violation) = found.unwrap_or_else(|| panic!("nothing misses {guard:?}"));
        TAKEN_OUT.set(None);
        assert_eq!(history(seed, false).1, Ok(()), "seed {seed} fails anyway");
        println!("{guard:?}: seed {seed}: {violation:?}");
    }
}

#[test]
fn a_seed_replays_its_history() {
    let outcome = |seed| {
        let (mut world, _) = history(seed, false);
        (world.now, world.tally, world.random.u64(..))
    };
    assert_eq!(outcome(7), outcome(7));
    assert_ne!(outcome(7), outcome(8));
}
