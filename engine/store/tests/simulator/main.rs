//! Runs the real store on a simulated drive, and checks what its clients see.
//!
//! A seed fixes a whole history. `DAVIT_HISTORIES` says how many to run and `DAVIT_SEED` where to
//! start; a single history prints each of its steps.
//!
//! `scheduler` orders tasks and I/O, and `drive` loses, tears and damages blocks. `history` starts
//! the store again after each crash, `clients` use it, and `model` knows what they may see.

// Guards can be turned off only in such a build. The workspace optimises this crate all the same.
#![cfg(debug_assertions)]
#![allow(clippy::cast_possible_truncation, clippy::panic, clippy::unwrap_used)]

mod checks;
mod clients;
mod drive;
mod history;
mod model;
mod profile;
mod scheduler;
mod world;

use davit_store::guard::{DISABLED, Guard};
use strum::VariantArray;

use crate::profile::Profile;
use crate::world::{Stats, Violation};

const LONGEST_SEARCH: u64 = 100_000;

/// Where to start looking for a history that needs the guard. The hint only saves time.
fn hint(guard: Guard) -> u64 {
    match guard {
        Guard::VerifyPages => 280,
        Guard::CopyNodes => 238,
        Guard::CopyRoot => 548,
        Guard::RecheckFreeMap => 293,
        Guard::HoldWhileDiscarding => 70,
        Guard::AwaitLogRoom => 123,
        Guard::ChainLogPages => 766,
        Guard::RepairCopies => 19_039,
        Guard::FlushBeforeOpening => 2058,
        Guard::ConfirmCommands => 25_695,
        Guard::RetryMovedReads => 12_284,
        Guard::ReportDroppedWrites => 43_342,
        _ => 0,
    }
}

fn history(seed: u64) -> Result<Stats, Violation> {
    history::run(seed, Profile::random(seed), false)
}

#[test]
fn every_history_keeps_the_promises() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count): (u64, u64) = (setting("DAVIT_SEED", 0), setting("DAVIT_HISTORIES", 3000));
    let (mut all, mut failures) = (Stats::new(), Vec::new());
    for seed in first..first + count {
        match history::run(seed, Profile::random(seed), count == 1) {
            Ok(stats) => stats
                .into_iter()
                .for_each(|(it, count)| *all.entry(it).or_default() += count),
            Err(violation) => failures.push(format!(
                "DAVIT_SEED={seed} DAVIT_HISTORIES=1: {violation:?}"
            )),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    println!("{count} histories passed: {all:?}");
}

#[test]
fn turning_off_any_guard_breaks_a_promise() {
    let mut needless = Vec::new();
    for guard in Guard::VARIANTS {
        DISABLED.set(Some(*guard));
        let mut seeds = (hint(*guard)..).take(LONGEST_SEARCH as usize);
        let found = seeds.find_map(|seed| Some((seed, history(seed).err()?)));
        DISABLED.set(None);
        let Some((seed, violation)) = found else {
            needless.push(guard);
            continue;
        };
        assert_eq!(history(seed).err(), None, "seed {seed} fails anyway");
        println!("{guard:?}: seed {seed}: {violation:?}");
    }
    assert!(needless.is_empty(), "no history misses {needless:?}");
}

/// The store cannot guard against this. Whoever opens the drive must wait for the old process's I/O.
#[test]
fn writes_of_a_killed_process_that_land_after_the_open_break_a_promise() {
    let late = |seed| Profile {
        lands_late: true,
        ..Profile::random(seed)
    };
    let seed = (0..LONGEST_SEARCH).find(|seed| history::run(*seed, late(*seed), false).is_err());
    assert_eq!(history(seed.unwrap()).err(), None);
}

#[test]
fn a_seed_replays_its_history() {
    assert_eq!(history(7), history(7));
    assert_ne!(history(7), history(8));
}
