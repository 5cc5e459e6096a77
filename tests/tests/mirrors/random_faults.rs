//! Faults at random, which are the tier `faults`.
//!
//! `DAVIT_FAULTS` says how many, and `DAVIT_SEED` which.

use davit_tests::kubernetes::{HOSTS, Load, Namespace, cluster, in_sync};
use davit_tests::setting;

use crate::{busy_volume, finish_and_verify};

/// Two volumes, so that a fault meets a head and a leg.
#[test]
fn nothing_flushed_is_lost() {
    let seed = setting("DAVIT_SEED").unwrap_or_else(|| fastrand::u64(..));
    let mut random = fastrand::Rng::with_seed(seed);
    let ns = Namespace::mirrored(random.u8(1..=2), &HOSTS);
    let load = busy_volume(&ns);
    ns.add_filled("w", "host2");
    let loads = [load, Load::start(&ns, "w")];
    let homes = ["v", "w"].map(|name| (name, ns.status(name)));
    let until_in_sync = || {
        homes
            .iter()
            .for_each(|(name, home)| drop(ns.until_on(name, &in_sync(home))))
    };

    let mut is_in_sync = true;
    for count in 1..=setting("DAVIT_FAULTS").unwrap_or(200) {
        let mut hosts = HOSTS;
        random.shuffle(&mut hosts);
        let [a, b, c] = hosts;
        let (commands, is_survivable): (&[&[&str]], _) = match random.u8(..10) {
            0..3 => (&[&["kill", a]], true),
            3 => (&[&["mute", a, b]], true),
            4 => (&[&["mute", a, b], &["mute", b, a]], true),
            5 => (
                &[&["mute", a, b], &["mute", a, c], &["mute", a, "controller"]],
                true,
            ),
            6 => (&[&["pause", a]], true),
            7 => (&[&["kill", "controller"], &["kill", a]], false),
            8 => (&[&["kill", a], &["kill", b]], false),
            _ => (&[&["kill", a], &["kill", b], &["kill", c]], false),
        };
        eprintln!(
            "seed {seed}, fault {count} on {} legs: {commands:?}",
            in_sync(&homes[0].1).len()
        );
        for command in commands {
            cluster(command);
        }
        if is_survivable && is_in_sync {
            loads.iter().for_each(Load::goes_on);
        }
        cluster(&["heal"]);
        // Else the next fault meets the resync.
        is_in_sync = random.u8(..3) > 0;
        if is_in_sync {
            loads.iter().for_each(Load::goes_on);
            until_in_sync();
        }
    }
    until_in_sync();
    let [first, second] = loads;
    second.finish();
    ns.assert_legs_equal("w");
    finish_and_verify(&ns, first, &in_sync(&homes[0].1));
}
