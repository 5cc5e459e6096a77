use davit_tests::kubernetes::{HOSTS, Load, Multipath, Site};
use davit_tests::{BLOCK, MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

use crate::{ends_as, has_ended};

fn migrate(site: &Site, name: &str, pv: &str, target: Value) -> String {
    site.create(
        "VolumeMigration",
        name,
        json!({"pvName": pv, "targetNodeUUID": target}),
    );
    format!("volumemigrations/{name}")
}

#[test]
fn a_mirror_moves_under_load_while_the_controller_dies_and_then_its_head_alone() {
    let site = Site::mirrored(1, &HOSTS);
    site.add_filled("v", "host1");
    let (pv, load, partner) = (site.add_pv("v"), Load::start(&site, "v"), site.partner("v"));
    let target = if partner == "host2" { "host3" } else { "host2" };
    site.with_dying_controller(
        || drop(migrate(&site, "m", &pv, site.uuid_of(target))),
        || has_ended(&site, "volumemigrations/m"),
    );
    let done = ends_as(&site, "volumemigrations/m", "Completed");
    assert_eq!(done["sourceNodeUUID"], site.uuid_of("host1"));
    assert_eq!(site.until_on("v", &HOSTS[1..])["head"], target);
    assert!(site.leg("v", "host1").is_null());

    ends_as(
        &site,
        &migrate(&site, "head", &pv, site.uuid_of(&partner)),
        "Completed",
    );
    assert_eq!(site.until_on("v", &HOSTS[1..])["head"], partner);
    site.until("storageclusters/s", "/status/volumeMoveGeneration", 2);
    load.finish();
    site.assert_intact("v");
    site.assert_legs_equal("v");
}

#[test]
fn a_lone_leg_waits_for_its_clients_can_be_aborted_and_takes_its_snapshot_along() {
    let site = Site::on(&HOSTS[..2]);
    site.add_filled("v", "host1");
    let (pv, target) = (site.add_pv("v"), site.uuid_of("host2"));
    for (name, pv, target, cause) in [
        ("no-pv", "absent", target.clone(), "no PersistentVolume"),
        (
            "no-node",
            &pv,
            json!("00000000-0000-4000-8000-000000000000"),
            "has no node",
        ),
    ] {
        let status = ends_as(&site, &migrate(&site, name, pv, target), "Failed");
        assert!(
            status["errorMessage"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }

    let (mut single_path, offset) = (site.connect("v"), MIB + 2 * BLOCK);
    single_path.write(offset, &noise(1, BLOCK)).unwrap();
    site.create("Snapshot", "early", json!({"volume": "v"}));
    site.until_reason("snapshots/early", "Ready", "Ready");
    single_path.write(offset, &noise(2, BLOCK)).unwrap();
    let held = migrate(&site, "held", &pv, target.clone());
    site.wait(&held, |it| {
        it["status"]["connections"][0]["ip"] == "192.0.2.12"
    });
    site.wait("volumes/v", |it| {
        it["status"]["relocation"]["message"].is_string()
    });
    assert_eq!(site.get(&held)["status"]["phase"], "Validating");
    site.edit(&held, json!({"abort": true}));
    ends_as(&site, &held, "Aborted");
    site.until_on("v", &["host1"]);
    assert!(site.leg("v", "host2").is_null());
    drop(single_path);

    let load = Load::start(&site, "v");
    ends_as(&site, &migrate(&site, "m", &pv, target), "Completed");
    site.until_on("v", &["host2"]);
    load.finish();
    site.assert_intact("v");
    assert_eq!(
        site.add_volume("past", json!({"from": {"snapshot": "early"}}))["head"],
        "host2"
    );
    for (name, seed) in [("past", 1), ("v", 2)] {
        assert_same(
            &Multipath::new(&site, name).run(|it| it.read(offset, BLOCK)),
            &noise(seed, BLOCK),
        );
    }
}

#[test]
fn a_pin_on_a_claim_moves_its_volume() {
    let site = Site::on(&HOSTS[..2]);
    site.add_filled("v", "host1");
    let (pv, pin) = (site.add_pv("v"), "simplyblock.io/selected-storage-node");
    let claims = format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims",
        site.namespace
    );
    let claim = json!({
        "metadata": {"name": "c"},
        "spec": {"volumeName": pv, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}},
    });
    let made = site.api.call("POST", &claims, Some(&claim)).unwrap();
    let binding = json!({"name": "c", "namespace": site.namespace, "uid": made["metadata"]["uid"]});
    let path = format!("/api/v1/persistentvolumes/{pv}");
    site.api
        .call(
            "PATCH",
            &path,
            Some(&json!({"spec": {"claimRef": binding}})),
        )
        .unwrap();

    let (path, target) = (format!("{claims}/c"), site.uuid_of("host2"));
    site.api
        .call(
            "PATCH",
            &path,
            Some(&json!({"metadata": {"annotations": {pin: target}}})),
        )
        .unwrap();
    wait_until("the pin", || {
        site.api.get(&path)["metadata"]["annotations"][format!("{pin}-applied")] == target
    });
    site.until_on("v", &["host2"]);
    site.assert_intact("v");
}
