//! Backups on a real S3 server, and in folders. It needs `scripts/setup s3`.

#![allow(clippy::unwrap_used)]

mod credentials;
mod diagnosis;
mod faults;
mod folders;
mod interruptions;
mod kills;
mod mock;
mod restores;
mod servers;

use std::process::Command;

use davit_tests::{Host, Initiator, MIB, S3, Volume, assert_same, run};
use serde_json::Value;

fn host() -> Host {
    let host = Host::start();
    host.add_node(&[("a.img", "512Mi")]);
    host
}

/// `davit backup`, with the store.
fn command(host: &Host, s3: &S3, line: &str) -> Command {
    let mut command = host.davit(&["backup"]);
    command.args(line.split(' ')).envs(s3.environment());
    command.args(["--store", "s3://backups", "--json"]);
    command
}

#[track_caller]
fn backup(host: &Host, s3: &S3, line: &str) -> Value {
    serde_json::from_str(&run(&mut command(host, s3, line))).unwrap()
}

/// The problem's code and detail.
#[track_caller]
fn refusal(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?}");
    let problem: Value = serde_json::from_slice(&output.stderr).unwrap();
    let text = |field: &str| problem[field].as_str().unwrap().to_owned();
    (text("code"), text("detail"))
}

fn id(backup: &Value) -> &str {
    backup["id"].as_str().unwrap()
}

fn listed(host: &Host, s3: &S3, line: &str) -> Vec<String> {
    let backups = backup(host, s3, line);
    let ids = backups.as_array().unwrap().iter().map(id);
    ids.map(str::to_owned).collect()
}

/// Bytes that do not compress.
fn random(mebibytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; mebibytes * MIB];
    fastrand::fill(&mut bytes);
    bytes
}

fn content(volume: &Volume) -> Vec<u8> {
    let mut client = Initiator::connect(volume);
    let size = client.size();
    client.read(0, size).unwrap()
}

#[track_caller]
fn assert_restores(host: &Host, s3: &S3, id: &str, expected: &[u8]) {
    let volume = Volume(backup(host, s3, &format!("restore {id} --as restored")));
    assert_same(&content(&volume), expected);
    host.cli("volume delete restored");
}
