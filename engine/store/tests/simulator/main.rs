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

use crate::profile::{Crash, Damage, Profile};
use crate::world::{Stats, Violation};

const LONGEST_SEARCH: u64 = 100_000;

/// Some guards matter only when rare things coincide, so their histories have more of those.
fn profile_for(guard: Guard, seed: u64) -> Profile {
    let random = Profile::random(seed);
    let power_cuts = Profile {
        crashes: vec![Crash::PowerCut; 8],
        damage: Some(Damage::Unreadable),
        has_cache: true,
        imported_chunks: 0,
        errors: 0,
        long_records: 0,
        stalled_reads: 0,
        steps: 40,
        ..random.clone()
    };
    match guard {
        Guard::CopyRoot | Guard::RepairCopies | Guard::FlushBeforeOpening => Profile {
            crashes: [Crash::Kill, Crash::PowerCut].repeat(4),
            uptime: 150,
            kept_writes: 500,
            ..power_cuts
        },
        Guard::ConfirmCommands => Profile {
            uptime: 600,
            flushes: 0,
            command_pause: 100,
            ..power_cuts
        },
        Guard::ReportDroppedWrites => Profile {
            uptime: 1500,
            clients: 5,
            ..power_cuts
        },
        Guard::CheckpointLosses => Profile {
            damage: None,
            uptime: 2000,
            flushes: 400,
            stalled_reads: 500,
            clients: 5,
            steps: 600,
            ..power_cuts
        },
        _ => random,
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
        let history = |seed| history::run(seed, profile_for(*guard, seed), false);
        DISABLED.set(Some(*guard));
        let found = (0..LONGEST_SEARCH).find_map(|seed| Some((seed, history(seed).err()?)));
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

#[test]
fn a_read_that_fails_once_beside_an_unreadable_copy_loses_nothing() {
    for seed in 0..2000 {
        let profile = Profile {
            crashes: vec![Crash::PowerCut; 2],
            uptime: 150,
            damage: Some(Damage::Unreadable),
            imported_chunks: 0,
            errors: 20,
            steps: 0,
            ..Profile::random(seed)
        };
        assert_eq!(history::run(seed, profile, false).err(), None, "{seed}");
    }
}
