//! Drives that release 0.1.0 wrote, opened by today's sidecar. It needs root.
//!
//! `DAVIT_CUTS` says how many pairs of drives to convert, and `DAVIT_SEED` where to start.

#![allow(clippy::cast_possible_truncation, clippy::panic, clippy::unwrap_used)]

#[path = "../model/content.rs"]
mod content;
mod limits;
#[path = "../model/recovery.rs"]
mod recovery;
#[path = "../model/work.rs"]
mod work;
#[path = "../model/world.rs"]
mod world;

use davit_tests::{installed, programs, setting};
use world::World;

/// The release's last cut interrupts whatever it is doing, moves and merges of snapshots too. The
/// conversion is then cut several times.
#[test]
fn whatever_a_power_cut_leaves_converts_whole_though_the_power_goes_again() {
    let first = setting("DAVIT_SEED").unwrap_or(1);
    for seed in (first..).take(setting("DAVIT_CUTS").unwrap_or(40) as usize) {
        let mut world = World::with_programs(seed, &installed("release/bin"));
        for _ in 0..seed % 3 {
            world.work_until_the_power_goes();
            world.recover();
        }
        world.work_until_the_power_goes();
        world.power_cycle();
        world.sidecar.replace_program(&programs());
        for _ in 0..seed % 4 {
            world.drives[world.rng.usize(..2)].cut_power_after(world.rng.u64(..60));
            world.open_drives();
            world.power_cycle();
        }
        world.recover();
        world.work_until_the_power_goes();
        world.recover();
        world.assert_no_space_leaks();
        println!("seed {seed} passed; done: {:?}", world.tally);
    }
}
