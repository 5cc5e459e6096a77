//! The keys of encrypted backups.

use davit_tests::kubernetes::{Namespace, agent};
use davit_tests::{MIB, noise, wait_until};
use serde_json::json;

use crate::{BackupNamespace, CLUSTER};

#[test]
#[ignore = "slow"]
fn a_key_outlives_its_secret_and_its_successor_has_another_name() {
    let ns = BackupNamespace::of(Namespace::on(&["host1", "host2"]));
    let uuid = ns.get(CLUSTER)["status"]["uuid"].take();
    let name = format!("davit-backup-key-{}", uuid.as_str().unwrap());
    let released = json!({"metadata": {"name": name}, "stringData": {"key": "07".repeat(32)}});
    let released = ns.api.call("POST", &ns.core("secrets"), Some(&released));
    ns.add_claim("v", json!({"encryption": true}));
    let data = noise(1, MIB);
    ns.write("v", 0, &data);
    ns.back_up("first", "v");
    let keys = || {
        let mut all = ns.api.get(&ns.core("secrets"))["items"].take();
        let all = all.as_array_mut().unwrap().drain(..);
        let named = all.map(|it| {
            (
                it["metadata"]["name"].as_str().unwrap().to_owned(),
                it["data"].clone(),
            )
        });
        Vec::from_iter(named.filter(|(name, _)| name.starts_with("davit-backup-key-")))
    };
    let (lost, released) = (keys(), released.unwrap());
    for (name, key) in &lost {
        assert_eq!(key, &released["data"]);
        (ns.api
            .call("DELETE", &ns.core(&format!("secrets/{name}")), None))
        .unwrap();
    }

    let second = ns.back_up("second", "v");
    let [(name, _)] = &keys()[..] else {
        panic!("{} keys", keys().len());
    };
    assert!(
        lost.iter().all(|(old, _)| old != name),
        "{name} was made anew"
    );
    assert!(name.ends_with(second["keyFingerprint"].as_str().unwrap()));
    ns.until_event("BackupKeyCreated");
    // This host's own keys have never wrapped the volume's.
    let other_host = if ns.head("v") == "host1" {
        "host2"
    } else {
        "host1"
    };
    for backup in ["first", "second"] {
        let spec = json!({"targetNode": ns.uuid_of(other_host)});
        ns.assert_restored(&ns.ask_for_restore(backup, backup, spec), &data);
    }
}

#[test]
#[ignore = "slow"]
fn a_host_that_joins_later_gets_the_keys_of_earlier_backups() {
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_claim("v", json!({"encryption": true}));
    let data = noise(1, MIB);
    ns.write("v", 0, &data);
    let first = ns.back_up("first", "v")["keyFingerprint"].take();
    let secret = format!("secrets/davit-backup-key-{}", first.as_str().unwrap());
    ns.api.call("DELETE", &ns.core(&secret), None).unwrap();
    let second = ns.back_up("second", "v")["keyFingerprint"].take();

    ns.edit(
        "storagenodesets/s",
        json!({"workerNodes": ["host1", "host2"]}),
    );
    ns.until(&ns.node("host2"), "/status/status", "online");
    ns.list_bucket();
    wait_until("both keys", || {
        let export = agent("host2", "POST", "/v1/keys/export?wraps=backups");
        let keys = export["keys"].as_array().unwrap();
        assert!(keys.iter().all(|it| it["wraps"] == "backups"));
        [&first, &second]
            .iter()
            .all(|wanted| keys.iter().any(|it| it["fingerprint"] == **wanted))
    });
    let spec = json!({"targetNode": ns.uuid_of("host2")});
    ns.assert_restored(&ns.ask_for_restore("first", "first", spec), &data);
}
