//! Encrypted volumes and the key folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use davit_tests::{Host, Initiator, MIB, Volume, assert_same, wait_until};
use serde_json::{Value, json};

const PHRASE: &str = "sixteen letters!";

fn secret() -> Vec<u8> {
    PHRASE.repeat(MIB / PHRASE.len()).into_bytes()
}

fn with_encrypted_volume() -> (Host, Volume) {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    let volume = Volume(host.must(
        "PUT /v1/volumes/v1",
        &json!({"size": "8Mi", "encryption": true}),
    ));
    assert_eq!(volume.0["status"], "online");
    Initiator::connect(&volume)
        .write_durably(0, &secret())
        .unwrap();
    (host, volume)
}

fn contains(host: &Host, path: &str, text: &str) -> bool {
    let mut grep = Command::new("grep");
    let status = grep
        .args(["-rqaF", "--exclude=davit-sidecar*", text])
        .arg(host.path(path))
        .status()
        .unwrap();
    assert_ne!(status.code(), Some(2));
    status.success()
}

#[test]
fn a_drive_holds_no_plaintext_and_the_agent_shows_no_key() {
    let (host, _) = with_encrypted_volume();
    host.cli("snapshot create v1 s1");
    host.cli("volume create v2 --from v1/s1");
    let clone = Volume(host.volume("v2"));
    assert_eq!(clone.0["encryption"], true);
    Initiator::connect(&clone)
        .write_durably(MIB, &secret())
        .unwrap();
    host.crash_sidecar();
    let found = Initiator::connect(&clone).read(0, 3 * MIB).unwrap();
    assert_same(&found, &[secret(), secret(), vec![0; MIB]].concat());
    assert!(!contains(&host, "a.img", PHRASE));
    assert_eq!(
        host.refused(
            "PUT /v1/volumes/v1",
            &json!({"size": "8Mi", "encryption": false})
        ),
        "cannotChange"
    );

    let wrapped = "folder1:1:";
    assert!(contains(&host, "a.img", wrapped));
    assert!(!contains(&host, "state", wrapped) && !contains(&host, "agent.log", wrapped));
    for route in ["/v1/volumes", "/v1/snapshots", "/v1/tasks", "/metrics"] {
        assert!(!host.get(route).to_string().contains(wrapped));
    }
    assert_eq!(
        fs::metadata(host.path("state-keys"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o700
    );

    // The search does find what is there.
    Initiator::connect(&host.create("plain", "8Mi"))
        .write_durably(0, &secret())
        .unwrap();
    assert!(contains(&host, "a.img", PHRASE));
}

#[test]
fn a_volume_is_locked_while_its_key_is_away() {
    let (mut host, volume) = with_encrypted_volume();
    let plain = host.create("plain", "8Mi");
    host.kill_all();
    fs::remove_dir_all(host.path("state")).unwrap();
    fs::rename(host.path("state-keys"), host.path("away")).unwrap();
    host.start_agent();
    host.add_node(&[("a.img", "64Mi")]);
    assert_eq!(host.volume("v1")["status"], "locked");
    Initiator::connect(&plain).read(0, MIB).unwrap();
    assert!(Initiator::connect_as(&volume, "nqn.2026-12.internal.davit:early").is_err());
    let another = json!({"size": "8Mi", "encryption": true});
    let (_, problem) = host.call("PUT /v1/volumes/v2", &another);
    assert_eq!(problem["code"], "keyUnavailable");
    assert!(!host.path("state-keys").exists());

    fs::rename(host.path("away"), host.path("state-keys")).unwrap();
    wait_until("the volume to unlock", || {
        host.volume("v1")["status"] == "online"
    });
    assert_same(
        &Initiator::connect(&volume).read(0, MIB).unwrap(),
        &secret(),
    );
}

#[test]
fn after_a_rewrap_the_old_key_is_not_needed() {
    let (host, volume) = with_encrypted_volume();
    host.cli("snapshot create v1 s1");
    let old = fs::read_dir(host.path("state-keys"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    host.cli("keys rotate");
    assert_eq!(
        host.must("POST /v1/keys/rewrap", &Value::Null),
        json!({"rewrapped": 2})
    );
    fs::remove_file(old).unwrap();
    host.crash_sidecar();
    assert_eq!(
        host.volume("v1")["wrappedBy"],
        json!({"provider": "folder", "version": 2})
    );
    host.cli("volume create v2 --from v1/s1");
    for volume in [volume, Volume(host.volume("v2"))] {
        assert_same(
            &Initiator::connect(&volume).read(0, MIB).unwrap(),
            &secret(),
        );
    }
}
