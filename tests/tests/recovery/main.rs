//! Kubernetes goes back in time, or is lost. These run one at a time, inside `scripts/cluster exec`
//! on a cluster that is `--bare`.

#![cfg(test)]

mod lost;
mod restored;
mod teardown;
mod without_status;

use std::process::Output;

use davit_tests::kubernetes::{Multipath, Namespace, cluster, controller, state};
use davit_tests::{BLOCK, MIB, assert_same, noise};
use serde_json::{Value, json};

/// Past what `add_filled` writes.
const OFFSET: usize = 2 * MIB;

fn write(ns: &Namespace, volume: &str, seed: u64) {
    Multipath::new(ns, volume).run(|it| it.write_durably(OFFSET, &noise(seed, BLOCK)));
}

#[track_caller]
fn assert_holds(ns: &Namespace, volume: &str, seed: u64) {
    let found = Multipath::new(ns, volume).run(|it| it.read(OFFSET, BLOCK));
    assert_same(&found, &noise(seed, BLOCK));
}

#[track_caller]
fn take_snapshot(ns: &Namespace, name: &str, volume: &str) -> Value {
    ns.create("Snapshot", name, json!({"volume": volume}));
    ready(ns, &format!("snapshots/{name}"))
}

/// Gives the status.
#[track_caller]
fn ready(ns: &Namespace, object: &str) -> Value {
    ns.until_reason(object, "Ready", "Ready");
    ns.get(object)["status"].take()
}

#[track_caller]
fn assert_snapshot_holds(ns: &Namespace, snapshot: &str, seed: u64) {
    let clone = format!("of-{snapshot}");
    ns.add_volume(&clone, json!({"from": {"snapshot": snapshot}}));
    assert_holds(ns, &clone, seed);
}

fn annotate(ns: &Namespace, object: &str, key: &str, value: Option<&str>) {
    let patch = json!({"metadata": {"annotations": {format!("davit.internal/{key}"): value}}});
    ns.api.patch(&ns.path(object), patch);
}

/// `verb` is `save` or `restore`.
fn etcd(verb: &str) {
    cluster(&[verb, state().join("etcd.db").to_str().unwrap()]);
}

fn try_to_recover() -> Output {
    (controller("recovery", 0).arg("--recover").output()).unwrap()
}

/// Gives what it has made.
#[track_caller]
fn recover() -> Vec<String> {
    let Output { status, stdout, .. } = try_to_recover();
    let text = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{text}");
    let made = text.lines().filter(|it| !it.ends_with(" objects"));
    let mut made: Vec<_> = made.map(|it| it.replace("made ", "")).collect();
    made.sort();
    made
}
