//! Buckets that are folders on a file system.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use davit_tests::{Host, Initiator, MIB, Volume, assert_same, run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{content, id, random, refusal};

fn host_with(folder: &Path) -> Host {
    let mut host = Host::stopped();
    host.configure(&json!({"backupFolder": folder}));
    host.start_agent();
    host.add_node(&[("a.img", "512Mi")]);
    host
}

fn share_with_bucket() -> TempDir {
    let share = TempDir::new().unwrap();
    fs::create_dir(share.path().join("backups")).unwrap();
    share
}

fn command(host: &Host, line: &str) -> Command {
    let mut command = host.davit(&["backup"]);
    command.args(line.split(' '));
    command.args(["--store", "folder://backups/site", "--json"]);
    command
}

#[track_caller]
fn backup(host: &Host, line: &str) -> Value {
    serde_json::from_str(&run(&mut command(host, line))).unwrap()
}

/// Shortest first.
fn objects(share: &TempDir) -> Vec<PathBuf> {
    let mut find = Command::new("find");
    find.arg(share.path()).arg("-ignore_readdir_race");
    let found = run(find.args(["-type", "f", "-path", "*/site/davit/*"]));
    let mut paths: Vec<_> = found.lines().map(PathBuf::from).collect();
    paths.sort_by_key(|it| it.metadata().map_or(0, |it| it.len()));
    paths
}

#[test]
fn another_host_restores_from_the_folder_and_names_a_damaged_file() {
    let share = share_with_bucket();
    let (first, second) = (host_with(share.path()), host_with(share.path()));
    let volume = first.create("v1", "8Mi");
    Initiator::connect(&volume).write(0, &random(8)).unwrap();
    let parent = backup(&first, "create v1");
    Initiator::connect(&volume).write(MIB, &random(1)).unwrap();
    let child = backup(&first, "create v1");
    assert_eq!(child["sent"].as_u64().unwrap() / MIB as u64, 1);

    backup(&second, &format!("delete {}", id(&parent)));
    let restored = backup(&second, &format!("restore {} --as v2", id(&child)));
    assert_same(&content(&Volume(restored)), &content(&volume));

    let chunk = objects(&share).pop().unwrap();
    let name = chunk.strip_prefix(share.path()).unwrap().display();
    let assert_named = |flaw: &str| {
        let (code, detail) = refusal(&mut command(&second, &format!("verify {}", id(&child))));
        assert_eq!(code, "backupDamaged");
        let named = format!("folder://{name} is {flaw}");
        assert!(detail.contains(&named), "{detail}");
    };
    fs::write(&chunk, "other").unwrap();
    assert_named("damaged");
    fs::remove_file(&chunk).unwrap();
    assert_named("missing");

    backup(&first, &format!("delete {}", id(&child)));
    assert!(!share.path().join("backups/site").exists());
}

#[test]
fn a_backup_resumes_after_its_agent_was_killed() {
    let share = share_with_bucket();
    let mut host = host_with(share.path());
    let (volume, data) = (host.create("v1", "64Mi"), random(64));
    Initiator::connect(&volume).write(0, &data).unwrap();
    backup(&host, "create v1 --no-wait");
    wait_until("some objects", || objects(&share).len() > 8);
    host.kill_agent();
    host.start_agent();

    let made = backup(&host, "create v1");
    assert!(made["sent"].as_u64().unwrap() < 60 * MIB as u64);
    let restored = backup(&host, &format!("restore {} --as v2", id(&made)));
    assert_same(&content(&Volume(restored)), &data);
}

#[test]
fn only_a_bucket_that_is_in_the_configured_folder_is_used() {
    let (code, detail) = refusal(&mut command(&Host::start(), "list"));
    assert_eq!(code, "pathNotAllowed");
    assert!(detail.contains("backupFolder"), "{detail}");

    let unmounted = TempDir::new().unwrap();
    let host = host_with(unmounted.path());
    host.create("v1", "8Mi");
    let create = |url| {
        let spec = json!({"store": {"url": url}, "volume": "v1", "createBucket": true});
        host.call("POST /v1/backups", &spec).1["code"].take()
    };
    assert_eq!(create("folder://backups"), "storeUnreachable");
    for outside in ["folder://..", "folder:///tmp", "folder://backups/../.."] {
        assert_eq!(create(outside), "invalidField", "{outside}");
    }
    assert_eq!(fs::read_dir(&unmounted).unwrap().count(), 0);
}

fn statuses(host: &Host) -> Vec<Value> {
    let listed = backup(host, "list");
    let listed = listed.as_array().unwrap().iter();
    listed.map(|it| it["status"].clone()).collect()
}

#[test]
fn damage_that_one_host_finds_is_not_shared_or_called_whole_by_another() {
    let share = share_with_bucket();
    let (first, second) = (host_with(share.path()), host_with(share.path()));
    let (volume, data) = (first.create("v1", "8Mi"), random(8));
    Initiator::connect(&volume).write(0, &data).unwrap();
    let old = backup(&first, "create v1");
    backup(&first, "create v1");
    for chunk in objects(&share).iter().rev().take(3) {
        let mut rotten = fs::read(chunk).unwrap();
        rotten[5000] ^= 1;
        fs::write(chunk, rotten).unwrap();
    }
    let restore = |backup| format!("restore {} --as v2", id(backup));
    let (code, _) = refusal(&mut command(&second, &restore(&old)));
    assert_eq!(code, "backupDamaged");

    let new = backup(&first, "create v1");
    assert_same(&content(&Volume(backup(&second, &restore(&new)))), &data);
    assert_eq!(new["sent"].as_u64().unwrap() / MIB as u64, 3);
    assert_eq!(statuses(&first), ["damaged", "damaged", "whole"]);
}

#[test]
fn a_backup_from_a_clock_that_was_a_year_ahead_is_the_parent_of_only_the_next() {
    let share = share_with_bucket();
    let host = host_with(share.path());
    let volume = host.create("v1", "8Mi");
    let ahead = backup(&host, "create v1");
    let is_done = |it: &PathBuf| it.extension().is_some_and(|it| it == "done");
    let path = objects(&share).into_iter().find(is_done).unwrap();
    let text = fs::read_to_string(&path).unwrap();
    let mut record: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    record["subject"]["created"] = json!(ahead["created"].as_u64().unwrap() + 365 * 86_400);
    fs::write(&path, record.to_string()).unwrap();
    let checksum = run(Command::new("sha256sum").arg(&path));
    fs::write(&path, format!("{record}\n{}\n", &checksum[..64])).unwrap();

    Initiator::connect(&volume).write(0, &random(4)).unwrap();
    let (second, third) = (backup(&host, "create v1"), backup(&host, "create v1"));
    assert_eq!(
        (&second["parent"], &third["parent"]),
        (&ahead["id"], &second["id"])
    );
    assert!(third["sent"].as_u64().unwrap() < 1000);
    let listed = backup(&host, "list");
    let listed: Vec<_> = listed.as_array().unwrap().iter().map(id).collect();
    assert_eq!(listed, [&ahead, &second, &third].map(id));
}
