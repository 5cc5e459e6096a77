use davit_tests::kubernetes::{HOSTS, Load, Multipath, Namespace};
use davit_tests::{BLOCK, MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

fn migrate(ns: &Namespace, name: &str, pv: &str, target: Value) -> String {
    ns.create(
        "VolumeMigration",
        name,
        json!({"pvName": pv, "targetNodeUUID": target}),
    );
    format!("volumemigrations/{name}")
}

#[test]
fn a_mirror_moves_under_load_while_the_controller_dies_and_then_its_head_alone() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_filled("v", "host1");
    let (pv, load, partner) = (ns.add_pv("v"), Load::start(&ns, "v"), ns.partner("v"));
    let target = if partner == "host2" { "host3" } else { "host2" };
    ns.with_dying_controller(
        || drop(migrate(&ns, "m", &pv, ns.uuid_of(target))),
        || ns.has_ended("volumemigrations/m"),
    );
    let done = ns.ends_as("volumemigrations/m", "Completed");
    assert_eq!(done["sourceNodeUUID"], ns.uuid_of("host1"));
    assert_eq!(ns.until_on("v", &HOSTS[1..])["head"], target);
    assert!(ns.leg("v", "host1").is_null());

    ns.ends_as(
        &migrate(&ns, "head", &pv, ns.uuid_of(&partner)),
        "Completed",
    );
    assert_eq!(ns.until_on("v", &HOSTS[1..])["head"], partner);
    ns.until("storageclusters/s", "/status/volumeMoveGeneration", 2);
    load.finish();
    ns.assert_intact("v");
    ns.assert_legs_equal("v");
}

#[test]
#[ignore = "slow"]
fn a_lone_leg_waits_for_its_clients_can_be_aborted_and_takes_its_snapshot_along() {
    let ns = Namespace::on(&HOSTS[..2]);
    ns.add_filled("v", "host1");
    let (pv, target) = (ns.add_pv("v"), ns.uuid_of("host2"));
    for (name, pv, target, cause) in [
        ("no-pv", "absent", target.clone(), "no PersistentVolume"),
        (
            "no-node",
            &pv,
            json!("00000000-0000-4000-8000-000000000000"),
            "has no node",
        ),
    ] {
        let status = ns.ends_as(&migrate(&ns, name, pv, target), "Failed");
        assert!(
            status["errorMessage"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }

    let (mut single_path, offset) = (ns.connect("v"), MIB + 2 * BLOCK);
    single_path.write(offset, &noise(1, BLOCK)).unwrap();
    ns.create("Snapshot", "early", json!({"volume": "v"}));
    ns.until_reason("snapshots/early", "Ready", "Ready");
    single_path.write(offset, &noise(2, BLOCK)).unwrap();
    let held = migrate(&ns, "held", &pv, target.clone());
    ns.wait(&held, |it| {
        it["status"]["connections"][0]["ip"] == "192.0.2.12"
    });
    ns.wait("volumes/v", |it| {
        it["status"]["relocation"]["message"].is_string()
    });
    assert_eq!(ns.get(&held)["status"]["phase"], "Validating");
    ns.edit(&held, json!({"abort": true}));
    ns.ends_as(&held, "Aborted");
    ns.until_on("v", &["host1"]);
    assert!(ns.leg("v", "host2").is_null());
    drop(single_path);

    let load = Load::start(&ns, "v");
    ns.ends_as(&migrate(&ns, "m", &pv, target), "Completed");
    ns.until_on("v", &["host2"]);
    load.finish();
    ns.assert_intact("v");
    assert_eq!(
        ns.add_volume("past", json!({"from": {"snapshot": "early"}}))["head"],
        "host2"
    );
    for (name, seed) in [("past", 1), ("v", 2)] {
        assert_same(
            &Multipath::new(&ns, name).run(|it| it.read(offset, BLOCK)),
            &noise(seed, BLOCK),
        );
    }
}

#[test]
#[ignore = "slow"]
fn a_pin_on_a_claim_moves_its_volume() {
    let ns = Namespace::on(&HOSTS[..2]);
    ns.add_filled("v", "host1");
    let (pv, pin) = (ns.add_pv("v"), "simplyblock.io/selected-storage-node");
    let claims = format!("/api/v1/namespaces/{}/persistentvolumeclaims", ns.namespace);
    let claim = json!({
        "metadata": {"name": "c"},
        "spec": {"volumeName": pv, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}},
    });
    let made = ns.api.call("POST", &claims, Some(&claim)).unwrap();
    let binding = json!({"name": "c", "namespace": ns.namespace, "uid": made["metadata"]["uid"]});
    let path = format!("/api/v1/persistentvolumes/{pv}");
    ns.api.patch(&path, json!({"spec": {"claimRef": binding}}));

    let (path, target) = (format!("{claims}/c"), ns.uuid_of("host2"));
    ns.api
        .patch(&path, json!({"metadata": {"annotations": {pin: target}}}));
    wait_until("the pin", || {
        ns.api.get(&path)["metadata"]["annotations"][format!("{pin}-applied")] == target
    });
    ns.until_on("v", &["host2"]);
    ns.assert_intact("v");
}
