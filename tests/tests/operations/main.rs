//! Supervision, changes, upgrades and hooks, with the built programs. It needs no privilege.

#![allow(clippy::unwrap_used)]

mod changes;
mod hooks;
mod pods;
mod supervision;

use std::fs;
use std::process::Command;

use davit_tests::{Host, Volume, programs, run, wait_for};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// The spec of `n1`, with these fields added.
fn spec(host: &Host, fields: Value) -> Value {
    let mut spec = host.spec(&[("a.img", "64Mi")]);
    for (field, value) in fields.as_object().unwrap() {
        spec[field] = value.clone();
    }
    spec
}

#[track_caller]
fn put(host: &Host, fields: Value) -> Value {
    host.must("PUT /v1/nodes/n1", &spec(host, fields))
}

#[track_caller]
fn post(host: &Host, operation: &str) -> Value {
    host.must(&format!("POST /v1/nodes/n1/{operation}"), &Value::Null)
}

fn node(host: &Host) -> Value {
    host.get("/v1/nodes/n1")
}

#[track_caller]
fn node_when(host: &Host, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for("a state of the node", || Some(node(host)).filter(&holds))
}

fn signal(node: &Value, signal: Signal) {
    let pid = node["pid"].as_i64().unwrap().try_into().unwrap();
    kill(Pid::from_raw(pid), signal).unwrap();
}

fn says(text: &Value, words: &str) -> bool {
    text.as_str().is_some_and(|text| text.contains(words))
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(says(text, words), "no {words:?} in {text}");
}

fn stamped_volume(host: &Host) -> Volume {
    let volume = host.create("v1", "8Mi");
    volume.stamp();
    volume
}

/// A host whose sidecar program can be replaced.
fn host_with_own_programs() -> Host {
    let mut host = Host::stopped();
    host.programs = host.path("");
    let built = ["davit", "davit-sidecar"].map(|name| programs().join(name));
    run(Command::new("cp").args(built).arg(&host.programs));
    host.start_agent();
    host
}

/// Installs a release whose sidecar runs `prelude`, in its node's folder, before the real one.
fn install(host: &Host, prelude: &str) {
    let real = programs().join("davit-sidecar");
    let script = format!("#!/bin/bash\n{prelude}\nexec {real:?}\n");
    fs::write(host.path("davit-sidecar"), script).unwrap();
}
