//! The runbook's procedures for a lone host that loses a drive, or is lost.

use std::fs;
use std::path::Path;

use davit_tests::{Host, Initiator, MIB, Volume, assert_same, noise, run, runbook, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

const STORE: &str = "folder://backups";
const DRIVE: &str = "Replacing a drive on a lone host";
const HOST: &str = "Replacing a lone host";

fn host_with(share: &Path) -> Host {
    let mut host = Host::stopped();
    fs::create_dir_all(share.join("backups")).unwrap();
    host.configure(&json!({"backupFolder": share}));
    host.start_agent();
    host
}

/// Makes the node `n1` on one drive, with the volume `v`.
fn fill(host: &Host, encryption: bool) {
    host.add_node(&[("a.img", "64Mi")]);
    let spec = json!({"size": "8Mi", "encryption": encryption});
    let mut client = Initiator::connect(&Volume(host.must("PUT /v1/volumes/v", &spec)));
    client.write_durably(0, &noise(1, MIB)).unwrap();
}

fn back_up(host: &Host) -> String {
    let backup = host.cli(&format!("backup create v --store {STORE} --json"));
    let backup: Value = serde_json::from_str(&backup).unwrap();
    backup["id"].as_str().unwrap().to_owned()
}

/// Moves its file aside, and gives its id.
fn lose_drive(host: &Host) -> String {
    fs::rename(host.path("a.img"), host.path("old.img")).unwrap();
    host.crash_sidecar();
    assert_eq!(host.volume("v")["status"], "lost");
    host.drives()[0]["id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn follow(host: &Host, heading: &str, block: usize, values: &[(&str, &str)]) {
    let path = format!(
        "{}:{}",
        host.programs.display(),
        std::env::var("PATH").unwrap()
    );
    run(runbook(heading, block)
        .env("PATH", path)
        .env("DAVIT_SOCKET", host.path("socket"))
        .envs([("NODE", "n1"), ("VOLUME", "v"), ("DAVIT_STORE", STORE)])
        .envs(values.iter().copied()));
}

#[track_caller]
fn assert_holds(host: &Host, seed: u64) {
    wait_until("the volume", || host.volume("v")["status"] == "online");
    let mut client = Initiator::connect(&Volume(host.volume("v")));
    assert_same(&client.read(0, MIB).unwrap(), &noise(seed, MIB));
}

#[test]
fn the_only_drive_is_replaced_and_its_volume_stays_lost_until_it_is_restored() {
    let share = TempDir::new().unwrap();
    let host = host_with(share.path());
    fill(&host, false);
    let (backup, drives) = (back_up(&host), host.drives());
    let replace = format!(
        "POST /v1/nodes/n1/drives/{}/replace",
        drives[0]["id"].as_str().unwrap()
    );
    assert_eq!(host.refused(&replace, &Value::Null), "driveNotEmpty");

    let old = lose_drive(&host);
    fs::write(host.path("a.img"), noise(2, 64 * MIB)).unwrap();
    assert_eq!(host.refused(&replace, &Value::Null), "foreignData");
    assert_eq!(host.drives()[0]["id"], old);
    fs::remove_file(host.path("a.img")).unwrap();
    follow(&host, DRIVE, 0, &[("DRIVE", &old)]);
    assert_eq!(host.drives()[0]["status"], "online");
    assert_eq!(
        host.refused("PUT /v1/volumes/v", &json!({"size": "8Mi"})),
        "volumeLost"
    );
    assert_eq!(host.refused(&replace, &Value::Null), "notFound");

    follow(&host, DRIVE, 1, &[("BACKUP", &backup)]);
    assert_holds(&host, 1);
}

#[test]
fn a_replaced_drive_that_is_added_again_brings_its_volume_back() {
    let host = Host::start();
    fill(&host, false);
    let old = lose_drive(&host);
    host.cli(&format!(
        "drive replace n1 {old} --file {}:128Mi",
        host.path("b.img").display()
    ));
    assert_eq!(
        host.get("/v1/nodes/n1")["spec"]["deviceFiles"][1],
        Value::Null
    );
    assert_eq!(host.drives()[0]["size"], 128 * MIB);
    host.cli(&format!(
        "drive add n1 --file {}",
        host.path("old.img").display()
    ));
    assert_holds(&host, 1);
}

#[test]
fn the_uuid_of_a_lost_volume_that_was_deleted_is_free_and_its_old_data_never_returns() {
    let mut host = Host::start();
    fill(&host, false);
    let uuid = host.volume("v")["uuid"].take();
    host.add_node(&[("a.img", "64Mi"), ("b.img", "64Mi")]);
    lose_drive(&host);
    host.cli("volume delete v");
    let again = host.must("PUT /v1/volumes/v", &json!({"size": "8Mi", "uuid": uuid}));
    (Initiator::connect(&Volume(again)).write_durably(0, &noise(2, MIB))).unwrap();

    host.kill_all();
    fs::rename(host.path("old.img"), host.path("a.img")).unwrap();
    host.start_agent();
    assert_holds(&host, 2);
    let drives = host.drives();
    assert_eq!(
        (&drives[0]["status"], &drives[0]["volumes"]),
        (&json!("online"), &json!(0))
    );
}

#[test]
fn a_lost_host_is_replaced_with_its_drives_or_from_a_backup() {
    let share = TempDir::new().unwrap();
    let mut lost = host_with(share.path());
    fill(&lost, true);
    let (backup, keys) = (back_up(&lost), share.path().join("keys.json"));
    lost.cli(&format!("keys export {}", keys.display()));
    lost.kill_all();

    for has_the_drive in [true, false] {
        let host = host_with(share.path());
        let spec = host.path("n1.json");
        fs::write(&spec, host.spec(&[("a.img", "64Mi")]).to_string()).unwrap();
        if has_the_drive {
            fs::rename(lost.path("a.img"), host.path("a.img")).unwrap();
        }
        let values = [
            ("KEYS", keys.to_str().unwrap()),
            ("SPEC", spec.to_str().unwrap()),
        ];
        follow(&host, HOST, 0, &values);
        if !has_the_drive {
            follow(&host, HOST, 1, &[("BACKUP", &backup)]);
        }
        assert_holds(&host, 1);
    }
}
