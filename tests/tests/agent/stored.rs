//! Drives that earlier code wrote. A fixture never changes; a new format adds its own.

use std::fs::File;
use std::process::Command;

use davit_tests::kubernetes::CLIENT_NQN;
use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, assert_same, run, wait_for};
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

/// Release 0.1.0 wrote it, and its sidecar was killed. `a` was reverted to `s1`. `b` and `c` are
/// clones of a later snapshot, which was then deleted. The metadata of `wide` takes several pages.
#[test]
fn a_version_1_drive_with_snapshots_clones_and_a_revert_opens_whole() {
    let host = Host::start();
    let name = "/fixtures/v1-drive-with-snapshots.img.xz";
    run(Command::new("xzcat")
        .arg(env!("CARGO_MANIFEST_DIR").to_owned() + name)
        .stdout(File::create(host.path("a.img")).unwrap()));
    host.add_node(&[("a.img", "64Mi")]);
    host.cli("volume create d --from a/s1");
    let assert_chunk = |client: &mut Initiator, offset, byte| {
        let expected = [vec![byte; BLOCK], vec![0; MIB - BLOCK]].concat();
        assert_same(&client.read(offset, MIB).unwrap(), &expected);
    };
    for _ in 0..2 {
        for (name, chunks) in [("a", b"11\0"), ("b", b"b22"), ("c", b"122"), ("d", b"11\0")] {
            let mut client = Initiator::connect(&Volume(host.volume(name)));
            for (offset, byte) in (0..).step_by(MIB).zip(chunks) {
                assert_chunk(&mut client, offset, *byte);
            }
        }
        let mut wide = Initiator::connect(&Volume(host.volume("wide")));
        for (gibibytes, byte) in [(0, b'w'), (1, 0), (100, b'w'), (200, b'w'), (269, 0)] {
            assert_chunk(&mut wide, gibibytes << 30, byte);
        }
        host.crash_sidecar();
    }
    assert_eq!(host.get("/v1/snapshots").as_array().unwrap().len(), 1);
}

/// Its sidecar was killed before the last write and trim of `a` had a checkpoint. `b` is a clone of
/// `a`'s snapshot `s`.
#[test]
fn a_version_2_drive_opens_whole_and_replays_its_log() {
    let host = Host::start();
    let name = "/fixtures/v2-drive.img.xz";
    run(Command::new("xzcat")
        .arg(env!("CARGO_MANIFEST_DIR").to_owned() + name)
        .stdout(File::create(host.path("a.img")).unwrap()));
    host.add_node(&[("a.img", "64Mi")]);
    host.cli("volume create c --from a/s");
    for (name, blocks) in [("a", &[b'2', 0, b'3']), ("b", b"11b"), ("c", b"111")] {
        // The first attempt is refused, since the tail is gone.
        let volume = Volume(host.volume(name));
        let mut client = wait_for("a client", || {
            Initiator::connect_as(&volume, CLIENT_NQN).ok()
        });
        for (offset, byte) in [0, BLOCK, 200 << 40].into_iter().zip(blocks) {
            assert_same(&client.read(offset, BLOCK).unwrap(), &[*byte; BLOCK]);
        }
    }
}
