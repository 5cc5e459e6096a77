//! Mirrors through faults, and their services. These run one at a time, inside
//! `scripts/cluster exec` on a cluster that is `--bare`.

#![cfg(test)]

mod claims;
mod drives;
mod faults;
mod history;
mod repair;
mod secrets;
mod services;
mod soak;
mod upgrade;
mod wire;

use davit_tests::kubernetes::{Load, Site};

/// Its head is on the first host.
fn busy_volume(site: &Site) -> Load {
    site.add_filled("v", "host1");
    Load::start(site, "v")
}

/// Every leg is in sync and has all that was flushed.
#[track_caller]
fn conclude(site: &Site, load: Load, hosts: &[&str]) {
    site.until_on("v", hosts);
    load.finish();
    site.assert_intact("v");
    site.assert_legs_equal("v");
}

#[track_caller]
fn until_leg(site: &Site, host: &str, state: &str) {
    site.wait("volumes/v", |it| {
        let mut legs = it["status"]["legs"].as_array().unwrap().iter();
        legs.any(|leg| leg["host"] == host && leg["state"] == state)
    });
}
