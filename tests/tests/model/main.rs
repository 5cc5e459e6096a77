//! Random work against an in-memory model, on drives whose power is cut at random. It needs root.
//!
//! `DAVIT_CUTS` says how many cuts to make, and `DAVIT_SEED` where to start. A seed fixes the work
//! and what each cut keeps, though not how the sidecar's threads interleave.

#![allow(clippy::cast_possible_truncation, clippy::panic, clippy::unwrap_used)]

mod content;
mod recovery;
mod work;
mod world;

use davit_tests::setting;
use world::World;

const CUTS_PER_SEED: u64 = 25;

#[test]
fn nothing_flushed_is_lost_no_foreign_byte_appears_and_no_space_leaks() {
    let (first, cuts) = (
        setting("DAVIT_SEED").unwrap_or(1),
        setting("DAVIT_CUTS").unwrap_or(150),
    );
    for seed in (first..).take(cuts.div_ceil(CUTS_PER_SEED) as usize) {
        let mut world = World::new(seed);
        for _ in 0..CUTS_PER_SEED {
            world.work_until_the_power_goes();
            world.recover();
        }
        world.assert_no_space_leaks();
        println!(
            "seed {seed}: {CUTS_PER_SEED} cuts passed; done: {:?}",
            world.tally
        );
    }
}
