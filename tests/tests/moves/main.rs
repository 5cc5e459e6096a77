//! The resources that move data, and drains. These run one at a time, inside
//! `scripts/cluster exec` on a cluster of four hosts that is `--bare`.

#![cfg(test)]

mod drain;
mod losses;
mod migration;
mod nodes;
mod paths;
mod snapshots;

use davit_tests::kubernetes::Site;
use serde_json::Value;

fn has_ended(site: &Site, object: &str) -> bool {
    let phase = site.get(object)["status"]["phase"].take();
    ["Completed", "Succeeded", "Failed", "Aborted"]
        .iter()
        .any(|it| phase == *it)
}

/// Gives its status.
#[track_caller]
fn ends_as(site: &Site, object: &str, phase: &str) -> Value {
    site.wait(object, |_| has_ended(site, object));
    let status = site.get(object)["status"].take();
    assert_eq!(status["phase"], phase, "{status:#}");
    status
}
