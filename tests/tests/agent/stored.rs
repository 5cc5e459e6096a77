//! Drives that earlier code wrote. A fixture never changes; a new format adds its own.

use std::fs::File;
use std::process::Command;

use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, assert_same, run};
use serde_json::json;

/// Its sidecar was killed. Its blob predates the rule that sizes are multiples of 512 clusters.
#[test]
fn a_version_1_drive_opens_whole_and_takes_snapshots() {
    let host = Host::start();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1-drive.img.xz");
    run(Command::new("xzcat")
        .arg(fixture)
        .stdout(File::create(host.path("a.img")).unwrap()));
    host.add_node(&[("a.img", "32Mi")]);
    let mut expected = vec![0; 3 * MIB];
    expected[MIB..][..2 * BLOCK].fill(b'D');

    let old = Volume(host.volume("old"));
    assert_eq!(old.0["uuid"], "3155062c-b24b-44d7-a03a-a59d03f90ada");
    assert_same(
        &Initiator::connect(&old).read(0, 3 * MIB).unwrap(),
        &expected,
    );

    host.must("PUT /v1/volumes/old/snapshots/s", &json!({}));
    host.create("old", "1Gi");
    host.must("DELETE /v1/volumes/old/snapshots/s", &json!(null));
    host.crash_sidecar();
    assert_same(
        &Initiator::connect(&old).read(0, 3 * MIB).unwrap(),
        &expected,
    );
}
