//! Objects come back as Velero restores them: with their annotations, and without their status.

use std::collections::BTreeMap;

use davit_tests::kubernetes::{HOSTS, Namespace, agent, cluster};
use davit_tests::wait_until;
use serde_json::{Value, json};

use crate::*;

/// The controller must be away.
fn make_again(ns: &Namespace, object: &str, keeps_annotations: bool) {
    let (old, path) = (ns.get(object), ns.path(object));
    let patch = json!({"metadata": {"finalizers": null}});
    ns.api.patch(&path, patch);
    ns.delete(object);
    let annotations = keeps_annotations.then(|| old["metadata"]["annotations"].clone());
    let new = json!({
        "apiVersion": old["apiVersion"], "kind": old["kind"], "spec": old["spec"],
        "metadata": {"name": old["metadata"]["name"], "annotations": annotations},
    });
    (ns.api
        .call("POST", path.rsplit_once('/').unwrap().0, Some(&new)))
    .unwrap();
}

/// The UUIDs of the namespace's notes.
fn notes_on(ns: &Namespace, host: &str) -> Vec<String> {
    let notes: BTreeMap<String, Value> =
        serde_json::from_value(agent(host, "GET", "/v1/witness")).unwrap();
    let is_ours = |note: &Value| note["name"].as_str().unwrap().ends_with(&ns.namespace);
    notes
        .into_iter()
        .filter(|it| is_ours(&it.1))
        .map(|it| it.0)
        .collect()
}

fn counts_of_notes(ns: &Namespace, hosts: &[&str]) -> Vec<usize> {
    hosts.iter().map(|it| notes_on(ns, it).len()).collect()
}

#[test]
#[ignore = "slow"]
fn a_volume_whose_host_is_down_is_not_made_anew() {
    let ns = Namespace::on(&HOSTS);
    let names = ["annotated", "witnessed"];
    names.iter().for_each(|name| ns.add_filled(name, "host1"));
    let handles = names.map(|name| ns.status(name)["handle"].take());
    let note = format!(
        "/v1/witness/{}",
        ns.status("annotated")["uuid"].as_str().unwrap()
    );
    wait_until("the notes", || counts_of_notes(&ns, &HOSTS) == [2; 3]);
    cluster(&["kill", "controller"]);
    cluster(&["kill", "host1"]);
    for host in &HOSTS[1..] {
        agent(host, "DELETE", &note);
    }
    make_again(&ns, "volumes/annotated", true);
    make_again(&ns, "volumes/witnessed", false);
    cluster(&["start", "controller"]);
    for name in names {
        ns.until_reason(&format!("volumes/{name}"), "Ready", "Offline");
        assert_eq!(ns.status(name)["uuid"], Value::Null);
    }
    ns.add_volume("new", json!({}));

    cluster(&["start", "host1"]);
    for (name, handle) in names.iter().zip(handles) {
        assert_eq!(ready(&ns, &format!("volumes/{name}"))["handle"], handle);
        ns.assert_intact(name);
    }
}

#[test]
#[ignore = "slow"]
fn a_snapshot_is_not_taken_again_of_another_volume_of_its_name() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_volume("v", json!({}));
    write(&ns, "v", 1);
    let before = take_snapshot(&ns, "s", "v");
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);
    ns.add_volume("v", json!({}));
    write(&ns, "v", 2);
    cluster(&["kill", "controller"]);
    make_again(&ns, "snapshots/s", true);
    cluster(&["start", "controller"]);
    assert_eq!(ready(&ns, "snapshots/s")["handle"], before["handle"]);
    assert_snapshot_holds(&ns, "s", 1);
}

#[test]
#[ignore = "slow"]
fn a_note_that_a_host_has_kept_through_a_deletion_neither_holds_the_name_up_nor_stays() {
    let ns = Namespace::on(&HOSTS);
    ns.add_filled("v", "host1");
    wait_until("the notes", || counts_of_notes(&ns, &HOSTS) == [1; 3]);
    cluster(&["kill", "host3"]);
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);
    assert_eq!(counts_of_notes(&ns, &HOSTS[..2]), [0; 2]);
    cluster(&["start", "host3"]);
    ns.until("storageclusters/s", "/status/status", "active");
    let uuid = ns.add_volume("v", json!({}))["uuid"].take();
    wait_until("only the new note", || {
        notes_on(&ns, "host3") == [uuid.as_str().unwrap()]
    });
}
