//! Secrets on drives, and the keys that wrap them.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use davit_tests::spdk_tools::Client;
use davit_tests::{BLOCK, Host, Initiator, TcpHost, Volume, noise, run, wait_until};
use serde_json::{Value, json};

use crate::protection::{FRIEND, SECOND_SECRET, SECRET};

const DRIVE: [(&str, &str); 1] = [("a.img", "32Mi")];

fn mirror_secret(host: &Host, volume: &str) -> Value {
    let request = format!("POST /v1/volumes/{volume}/introduction");
    host.must(&request, &Value::Null)["secret"].clone()
}

/// How many of the DH-HMAC-CHAP secrets and this mirror's the drive shows.
fn readable_secrets(host: &Host, of_mirror: &Value) -> usize {
    let is_there = |text: &&str| {
        let mut grep = Command::new("grep");
        grep.args(["-qaF", text]).arg(host.path("a.img"));
        grep.status().unwrap().success()
    };
    let texts = [SECRET, SECOND_SECRET, &of_mirror.to_string()];
    texts.into_iter().filter(is_there).count()
}

/// Another host takes the drive over, with nothing of the first.
fn move_drive(mut from: Host) -> Host {
    from.cli("node shutdown n1");
    from.kill_all();
    let host = Host::start();
    fs::rename(from.path("a.img"), host.path("a.img")).unwrap();
    host.add_node(&DRIVE);
    host
}

fn unexported(host: &Host) -> [bool; 2] {
    let metrics = host.get("/metrics");
    let doctor = host.davit(&["doctor"]).output().unwrap().stdout;
    [
        !metrics
            .as_str()
            .unwrap()
            .contains("davit_host_unexported_keys 0"),
        String::from_utf8_lossy(&doctor).contains("davit keys export"),
    ]
}

#[test]
fn a_drive_shows_no_secret_and_another_host_serves_it_only_with_new_ones() {
    let host = Host::start();
    host.add_node(&DRIVE);
    let data = noise(1, BLOCK);
    let mut client = Initiator::connect(&host.create("v", "4Mi"));
    client.write(0, &data).unwrap();
    let secrets = json!({"host": SECRET, "controller": SECOND_SECRET});
    let change = json!({"allowedHosts": [FRIEND], "dhchap": secrets});
    host.must("PATCH /v1/volumes/v", &change);
    let secret = mirror_secret(&host, "v");
    assert_eq!(readable_secrets(&host, &secret), 0);
    host.crash_sidecar();
    assert_eq!(host.volume("v")["status"], "online");
    assert_eq!(mirror_secret(&host, "v"), secret);
    let id = host.volume("v")["mirror"]["secretId"].clone();

    let host = move_drive(host);
    let volume = Volume(host.create("v", "5Mi").0);
    assert_eq!(
        json!([
            volume.0["status"],
            volume.0["secretsUnreadable"],
            volume.0["authentication"]
        ]),
        json!(["locked", true, "mutual"])
    );
    assert!(Initiator::connect_as(&volume, FRIEND).is_err());
    let (_, problem) = host.call("POST /v1/volumes/v/introduction", &Value::Null);
    assert_eq!(problem["code"], "keyUnavailable");

    let renewed = host.must(
        "PATCH /v1/volumes/v",
        &json!({"dhchap": {"host": SECOND_SECRET}}),
    );
    assert_eq!(renewed["status"], "online");
    assert!(Initiator::connect_as(&volume, FRIEND).is_err());
    assert_eq!(
        Client::with_secret(&volume, FRIEND, SECOND_SECRET).read(0, BLOCK),
        data
    );

    assert_eq!(renewed["mirror"]["secretId"], Value::Null);
    let given = host.must(
        "PUT /v1/volumes/v/mirror/secret",
        &json!({"secret": secret}),
    );
    assert!(id.is_string() && given["mirror"]["secretId"] == id);
    let other = json!(vec![7; 32]);
    host.must("PUT /v1/volumes/v/mirror/secret", &json!({"secret": other}));
    host.crash_sidecar();
    assert_eq!(mirror_secret(&host, "v"), other);
    assert_eq!(readable_secrets(&host, &other), 0);
}

#[test]
fn the_plain_secrets_of_a_version_1_drive_are_wrapped_and_still_hold() {
    let host = Host::start();
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/v1-drive-with-secrets.img.xz"
    );
    let image = File::create(host.path("a.img")).unwrap();
    run(Command::new("xzcat").arg(fixture).stdout(image));
    let secret = json!([
        5, 6, 115, 64, 197, 251, 7, 145, 37, 117, 234, 241, 172, 104, 43, 21, 242, 20, 72, 125,
        169, 90, 104, 144, 47, 47, 9, 52, 135, 237, 138, 163
    ]);
    assert_eq!(readable_secrets(&host, &secret), 3);
    host.add_node(&DRIVE);
    wait_until("the secrets to be wrapped", || {
        readable_secrets(&host, &secret) == 0
    });
    host.crash_sidecar();
    assert_eq!(mirror_secret(&host, "old"), secret);
    let volume = Volume(host.volume("old"));
    assert!(Initiator::connect_as(&volume, FRIEND).is_err());
    assert_eq!(
        Client::with_secret(&volume, FRIEND, SECRET).read(0, BLOCK),
        [0; BLOCK]
    );
}

#[test]
fn exported_keys_open_the_volumes_on_another_host() {
    let (host, elsewhere) = (Host::start(), Host::stopped());
    let export = |name: &str| format!("keys export {}", elsewhere.path(name).display());
    host.add_node(&DRIVE);
    assert_eq!(unexported(&host), [false; 2]);
    let mut create = host.davit(&["volume", "create", "v", "--size", "4Mi", "--encrypt"]);
    assert!(String::from_utf8_lossy(&create.output().unwrap().stderr).contains("keys export"));
    let data = noise(1, BLOCK);
    let mut client = Initiator::connect(&Volume(host.volume("v")));
    client.write(0, &data).unwrap();
    let change = json!({"allowedHosts": [FRIEND], "dhchap": {"host": SECRET}});
    host.must("PATCH /v1/volumes/v", &change);

    let fails = |line: String| {
        let mut command = host.davit(&line.split(' ').collect::<Vec<_>>());
        !command.output().unwrap().status.success()
    };
    assert!(fails(export("absent/keys")));
    assert_eq!(unexported(&host), [true; 2]);
    host.cli(&export("first"));
    assert_eq!(unexported(&host), [false; 2]);
    assert!(fails(export("first")));
    for _ in 0..10 {
        host.cli("keys rotate");
    }
    host.cli("keys rewrap");
    assert_eq!(unexported(&host), [true; 2]);
    host.cli(&export("second"));
    let file = elsewhere.path("second");
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );

    let host = move_drive(host);
    assert_eq!(host.volume("v")["status"], "locked");
    let mut damaged: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    damaged["keys"][1]["secret"] = "0".repeat(64).into();
    assert_eq!(
        host.refused("POST /v1/keys/import", &damaged),
        "invalidField"
    );
    assert!(!host.path("state-keys").exists());
    let import = format!("keys import {}", file.display());
    assert!(host.cli(&import).contains("22"));
    assert!(host.cli(&import).contains(": 0"));
    let volume = Volume(host.volume("v"));
    assert_eq!(volume.0["status"], "online");
    assert_eq!(
        Client::with_secret(&volume, FRIEND, SECRET).read(0, BLOCK),
        data
    );
    assert_eq!(unexported(&host), [false; 2]);
}

#[test]
fn a_version_1_export_is_read_and_a_reader_gets_none() {
    let tcp = TcpHost::start(json!({}));
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/keys-export-v1.json");
    tcp.host.cli(&format!("keys import {fixture}"));
    let export: Value = serde_json::from_str(&tcp.host.cli("keys export -")).unwrap();
    let stored: Value = serde_json::from_slice(&fs::read(fixture).unwrap()).unwrap();
    assert_eq!(export, stored);
    let token = tcp.read_only_token();
    let reply = tcp.call(Some(&token), "POST /v1/keys/export", &Value::Null);
    assert_eq!(reply.status, 403);
}

#[test]
fn damage_to_the_policy_or_to_vaults_file_stops_only_what_needs_them() {
    let mut host = Host::start();
    host.add_node(&DRIVE);
    host.cli("pool create p");
    host.cli("volume create v --size 4Mi --encrypt --pool p");
    host.kill_all();
    for file in ["state/policy.json", "state-keys/vault"] {
        fs::write(host.path(file), "{").unwrap();
    }
    host.start_agent();
    host.sidecar_pid();
    Initiator::connect(&Volume(host.volume("v")))
        .read(0, BLOCK)
        .unwrap();
    let complaint = |request: &str, body: Value| host.call(request, &body).1["detail"].to_string();
    assert!(complaint("PUT /v1/pools/q", json!({})).contains("policy.json"));
    assert!(complaint("PUT /v1/volumes/w", json!({"size": "1Mi"})).contains("policy.json"));
    let policy = host.path("state/policy.json");
    assert_eq!(fs::read_to_string(&policy).unwrap(), "{");

    fs::remove_file(policy).unwrap();
    host.cli("pool create p");
    host.create("w", "1Mi");
    let encrypted = json!({"size": "1Mi", "encryption": true});
    assert!(complaint("PUT /v1/volumes/x", encrypted).contains("state-keys/vault"));
}
