//! Mirrors through faults, and their services. These run one at a time, inside
//! `scripts/cluster exec` on a cluster that is `--bare`.

#![cfg(test)]

mod claims;
mod drives;
mod faults;
mod history;
mod random_faults;
mod repair;
mod secrets;
mod services;
mod upgrade;
mod wire;

use davit_tests::kubernetes::{Load, Namespace};

/// Its head is on the first host.
fn busy_volume(ns: &Namespace) -> Load {
    ns.add_filled("v", "host1");
    Load::start(ns, "v")
}

/// Every leg is in sync and has all that was flushed.
#[track_caller]
fn finish_and_verify(ns: &Namespace, load: Load, hosts: &[&str]) {
    ns.until_on("v", hosts);
    load.finish();
    ns.assert_intact("v");
    ns.assert_legs_equal("v");
}

#[track_caller]
fn until_leg(ns: &Namespace, host: &str, state: &str) {
    ns.wait("volumes/v", |it| {
        let mut legs = it["status"]["legs"].as_array().unwrap().iter();
        legs.any(|leg| leg["host"] == host && leg["state"] == state)
    });
}
