//! Faults at random. `DAVIT_FAULTS` says how many, and `DAVIT_SEED` which.

use davit_tests::kubernetes::{HOSTS, Load, Site, cluster, in_sync};

use crate::{busy_volume, conclude};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|it| it.parse().unwrap())
}

/// Two volumes, so that a fault meets a head and a leg.
#[test]
#[ignore = "it takes long; run scripts/test faults"]
fn nothing_flushed_is_lost() {
    let seed = setting("DAVIT_SEED").unwrap_or_else(|| fastrand::u64(..));
    let mut random = fastrand::Rng::with_seed(seed);
    let site = Site::mirrored(random.u8(1..=2), &HOSTS);
    let load = busy_volume(&site);
    site.add_filled("w", "host2");
    let loads = [load, Load::start(&site, "w")];
    let homes = ["v", "w"].map(|name| (name, site.status(name)));
    let until_whole = || {
        homes
            .iter()
            .for_each(|(name, home)| drop(site.until_on(name, &in_sync(home))))
    };

    let mut is_whole = true;
    for count in 1..=setting("DAVIT_FAULTS").unwrap_or(200) {
        let mut hosts = HOSTS;
        random.shuffle(&mut hosts);
        let [a, b, c] = hosts;
        let (orders, is_survivable): (&[&[&str]], _) = match random.u8(..10) {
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
            "seed {seed}, fault {count} on {} legs: {orders:?}",
            in_sync(&homes[0].1).len()
        );
        for order in orders {
            cluster(order);
        }
        if is_survivable && is_whole {
            loads.iter().for_each(Load::goes_on);
        }
        cluster(&["heal"]);
        // Else the next fault meets the resync.
        is_whole = random.u8(..3) > 0;
        if is_whole {
            loads.iter().for_each(Load::goes_on);
            until_whole();
        }
    }
    until_whole();
    let [first, second] = loads;
    second.finish();
    site.assert_legs_equal("w");
    conclude(&site, first, &in_sync(&homes[0].1));
}
