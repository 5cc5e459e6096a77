//! Objects come back as Velero restores them: with their annotations, and without their status.

use std::collections::BTreeMap;

use davit_tests::kubernetes::{HOSTS, Site, agent, cluster};
use davit_tests::wait_until;
use serde_json::{Value, json};

use crate::*;

/// The controller must be away.
fn make_again(site: &Site, object: &str, keeps_annotations: bool) {
    let (old, path) = (site.get(object), site.path(object));
    let patch = json!({"metadata": {"finalizers": null}});
    site.api.call("PATCH", &path, Some(&patch)).unwrap();
    site.delete(object);
    let annotations = keeps_annotations.then(|| old["metadata"]["annotations"].clone());
    let new = json!({
        "apiVersion": old["apiVersion"], "kind": old["kind"], "spec": old["spec"],
        "metadata": {"name": old["metadata"]["name"], "annotations": annotations},
    });
    (site
        .api
        .call("POST", path.rsplit_once('/').unwrap().0, Some(&new)))
    .unwrap();
}

/// The UUIDs of the site's notes.
fn notes_on(site: &Site, host: &str) -> Vec<String> {
    let notes: BTreeMap<String, Value> =
        serde_json::from_value(agent(host, "GET", "/v1/witness")).unwrap();
    let is_ours = |note: &Value| note["name"].as_str().unwrap().ends_with(&site.namespace);
    notes
        .into_iter()
        .filter(|it| is_ours(&it.1))
        .map(|it| it.0)
        .collect()
}

fn counts_of_notes(site: &Site, hosts: &[&str]) -> Vec<usize> {
    hosts.iter().map(|it| notes_on(site, it).len()).collect()
}

#[test]
fn a_volume_whose_host_is_down_is_not_made_anew() {
    let site = Site::on(&HOSTS);
    let names = ["annotated", "witnessed"];
    names.iter().for_each(|name| site.add_filled(name, "host1"));
    let handles = names.map(|name| site.status(name)["handle"].take());
    let note = format!(
        "/v1/witness/{}",
        site.status("annotated")["uuid"].as_str().unwrap()
    );
    wait_until("the notes", || counts_of_notes(&site, &HOSTS) == [2; 3]);
    cluster(&["kill", "controller"]);
    cluster(&["kill", "host1"]);
    for host in &HOSTS[1..] {
        agent(host, "DELETE", &note);
    }
    make_again(&site, "volumes/annotated", true);
    make_again(&site, "volumes/witnessed", false);
    cluster(&["start", "controller"]);
    for name in names {
        site.until_reason(&format!("volumes/{name}"), "Ready", "Offline");
        assert_eq!(site.status(name)["uuid"], Value::Null);
    }
    site.add_volume("new", json!({}));

    cluster(&["start", "host1"]);
    for (name, handle) in names.iter().zip(handles) {
        assert_eq!(ready(&site, &format!("volumes/{name}"))["handle"], handle);
        site.assert_intact(name);
    }
}

#[test]
fn a_snapshot_is_not_taken_again_of_another_volume_of_its_name() {
    let site = Site::mirrored(1, &HOSTS);
    site.add_volume("v", json!({}));
    write(&site, "v", 1);
    let before = take_snapshot(&site, "s", "v");
    site.delete("volumes/v");
    site.wait("volumes/v", Value::is_null);
    site.add_volume("v", json!({}));
    write(&site, "v", 2);
    cluster(&["kill", "controller"]);
    make_again(&site, "snapshots/s", true);
    cluster(&["start", "controller"]);
    assert_eq!(ready(&site, "snapshots/s")["handle"], before["handle"]);
    assert_snapshot_holds(&site, "s", 1);
}

#[test]
fn a_note_that_a_host_has_kept_through_a_deletion_neither_holds_the_name_up_nor_stays() {
    let site = Site::on(&HOSTS);
    site.add_filled("v", "host1");
    wait_until("the notes", || counts_of_notes(&site, &HOSTS) == [1; 3]);
    cluster(&["kill", "host3"]);
    site.delete("volumes/v");
    site.wait("volumes/v", Value::is_null);
    assert_eq!(counts_of_notes(&site, &HOSTS[..2]), [0; 2]);
    cluster(&["start", "host3"]);
    site.until("storageclusters/s", "/status/status", "active");
    let uuid = site.add_volume("v", json!({}))["uuid"].take();
    wait_until("only the new note", || {
        notes_on(&site, "host3") == [uuid.as_str().unwrap()]
    });
}
