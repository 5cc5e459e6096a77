//! Random work against an in-memory model, on drives whose power is cut at random. It needs root.
//!
//! `DAVIT_CUTS` says how many cuts to make, and `DAVIT_SEED` where to start. A seed fixes the work
//! and what each cut keeps, though not how the sidecar's threads interleave.

#![allow(clippy::cast_possible_truncation, clippy::panic, clippy::unwrap_used)]

mod content;
mod recovery;
mod work;
mod world;

use content::Content;
use davit_sidecar_protocol::{Command, CommandError};
use davit_tests::{programs, setting, wait_until};
use uuid::Uuid;
use world::{Item, World};

const CUTS_PER_SEED: u64 = 25;

#[test]
fn nothing_flushed_is_lost_no_foreign_byte_appears_and_no_space_leaks() {
    let (first, cuts) = (
        setting("DAVIT_SEED").unwrap_or(1),
        setting("DAVIT_CUTS").unwrap_or(150),
    );
    for seed in (first..).take(cuts.div_ceil(CUTS_PER_SEED) as usize) {
        let mut world = World::with_programs(seed, &programs());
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

#[test]
fn a_change_never_creates_a_volume_again_on_another_drive() {
    let mut world = World::with_programs(1, &programs());
    let (uuid, its_drive) = (Uuid::from_u128(7), world.sources[1].id);
    let item = Item {
        content: Content::default(),
        clusters: 2,
        encrypted: false,
        volume: uuid,
    };
    let create = world.put_volume(uuid, &item, 1, None);
    world.sidecar.call(&create).unwrap();
    world.volumes.insert(uuid, item.clone());
    // From an agent that has not yet heard that the volume has left the first drive.
    let change = world.put_volume(uuid, &item, 0, None);

    world.drives[1].cut_power_after(0);
    wait_until("the drive to fail", || {
        world.sidecar.status().volumes.is_empty()
    });
    let refused = world.sidecar.call(&change);
    assert_eq!(refused, Err(CommandError::DriveOffline(its_drive)));

    let close = Command::CloseDrive { id: its_drive };
    world.sidecar.call(&close).unwrap();
    let refused = world.sidecar.call(&change);
    assert_eq!(refused, Err(CommandError::NotFound(uuid)));
    assert_eq!(world.sidecar.status().volumes, []);
}
