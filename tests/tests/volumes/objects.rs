//! Volumes and snapshots that are made by hand.

use std::collections::BTreeSet;

use davit_tests::{MIB, assert_same, noise, wait_for};
use serde_json::json;

use crate::api::*;

#[test]
fn a_volume_serves_its_hosts_grows_and_goes() {
    let it = volume("life", json!({"size": " 7.5 mib", "qos": {"iops": 9000}}));
    fill(&it, 1);
    let status = it.ready();
    let [cluster, pool] = [("StorageCluster", "local"), ("StoragePool", "default")]
        .map(|(kind, name)| Object::named(kind, name).status());
    let handle = [&cluster, &pool, &status]
        .map(|it| it["uuid"].as_str().unwrap())
        .join(":");
    assert_eq!(
        (&status["handle"], &status["epoch"], &status["size"]),
        (&json!(handle), &json!(1), &json!(8 * MIB))
    );
    assert_eq!(
        (&status["legs"][0]["host"], &status["legs"][0]["state"]),
        (&status["head"], &json!("InSync"))
    );
    assert_eq!(
        on_host(&status["head"], "volume show life.davit")["qos"]["iops"],
        9000
    );

    it.change(json!({"size": 16 * MIB})).ready();
    assert_eq!(connect(&it, CLIENT).unwrap().size(), 16 * MIB);
    assert_holds(&it, 1);

    // A size that is refused does not keep a host from being cut off.
    let (mut old, next) = (
        connect(&it, CLIENT).unwrap(),
        "nqn.2026-01.com.example:next",
    );
    it.change(json!({"size": "1Mi", "allowedHosts": [next]}))
        .becomes("SizeOutOfRange");
    assert!(old.write(0, &noise(2, MIB)).is_err() && connect(&it, CLIENT).is_err());
    assert_same(
        &connect(&it, next).unwrap().read(0, MIB).unwrap(),
        &noise(1, MIB),
    );

    it.delete();
    assert_eq!(on_drives("life"), [""; 0]);
}

#[test]
fn copies_hold_what_their_origin_held_and_outlive_it() {
    // Each waits for the one that it needs.
    let snapshot = Object::create("Snapshot", "copy-then", json!({"volume": "copy-origin"}));
    snapshot.becomes("SourceNotFound");
    snapshot.delete();
    let restored = volume(
        "copy-restored",
        json!({"from": {"snapshot": "copy-then"}, "size": "12Mi"}),
    );
    restored.becomes("SourceNotFound");

    let origin = volume("copy-origin", json!({"encryption": true}));
    fill(&origin, 1);
    Object::create("Snapshot", "copy-then", json!({"volume": origin.name})).ready();
    fill(&origin, 2);
    origin.change(json!({"content": "Used"})).ready();
    let clone = volume(
        &format!("copy-{}", "long".repeat(20)),
        json!({"from": {"volume": origin.name}}),
    );
    assert_eq!(
        (&clone.ready()["content"], &restored.ready()["content"]),
        (&json!("Used"), &json!("New"))
    );
    assert_eq!(clone.ready()["encryption"], true);
    let small = volume(
        "copy-small",
        json!({"from": {"volume": origin.name}, "size": "1Mi"}),
    );
    small.becomes("SizeOutOfRange");
    fill(&origin, 3);
    assert_eq!(on_drives("copy").len(), 4);

    [small, origin, snapshot].iter().for_each(Object::delete);
    assert_holds(&restored, 1);
    assert_holds(&clone, 2);
    [restored, clone].iter().for_each(Object::delete);
    assert_eq!(on_drives("copy"), [""; 0]);
}

#[test]
fn volumes_that_arrive_together_spread_and_do_not_pass_the_pools_limit() {
    let pool = pool(
        "small",
        json!({"capacityLimit": "6Gi", "logicalVolumeMaxSize": "2Gi"}),
    );
    let away = NoController::now();
    let all: Vec<_> = (0..9)
        .map(|it| {
            volume(
                &format!("many-{it}"),
                json!({"pool": "small", "size": "1Gi"}),
            )
        })
        .collect();
    drop(away);
    let (made, waiting): (Vec<_>, Vec<_>) = all.iter().partition(|it| {
        let seen = || Some(it.status()).filter(|status| status["observedGeneration"] == 1);
        wait_for("its turn", seen)["state"] == "Online"
    });
    let heads: BTreeSet<_> = made
        .iter()
        .map(|it| it.status()["head"].to_string())
        .collect();
    assert_eq!(
        (made.len(), heads.len(), on_drives("many").len()),
        (6, 3, 6)
    );
    waiting[1..].iter().for_each(|it| it.delete());
    waiting[0].becomes("PoolLimit");
    made[0].delete();
    waiting[0].ready();

    made[1].change(json!({"size": "2Gi"})).becomes("PoolLimit");
    pool.change(json!({"capacityLimit": "0"}));
    assert_eq!(made[1].ready()["size"], 2_u64 << 30);
    made[1]
        .change(json!({"size": "3Gi"}))
        .becomes("SizeOutOfRange");
    made[1..]
        .iter()
        .chain(&waiting[..1])
        .for_each(|it| it.delete());
    pool.delete();
}

#[test]
fn a_volume_says_why_it_is_not_made() {
    let taken = volume("why-first", json!({"uuid": uuid::Uuid::from_u128(7)}));
    assert_eq!(taken.ready()["uuid"], json!(uuid::Uuid::from_u128(7)));
    for (spec, reason) in [
        (json!({"pool": "none"}), "PoolNotReady"),
        (json!({"size": "1Ti"}), "ThresholdReached"),
        (json!({"size": 0}), "SizeOutOfRange"),
        (json!({"maxSize": "1Mi"}), "SizeOutOfRange"),
        (json!({"allowedHosts": ["nqn."]}), "InvalidSpec"),
        (json!({"qos": {"throughput": {"read": 100}}}), "InvalidSpec"),
        (json!({"uuid": uuid::Uuid::from_u128(7)}), "InvalidSpec"),
        (
            json!({"placement": {"node": uuid::Uuid::max()}}),
            "NoCapacity",
        ),
    ] {
        let it = volume("why", spec);
        assert_eq!(it.becomes(reason)["state"], "Pending");
        it.delete();
    }
    let node = taken.status()["legs"][0]["node"].take();
    let pinned = volume("why-pinned", json!({"placement": {"node": node}}));
    assert_eq!(pinned.ready()["head"], taken.status()["head"]);
    [taken, pinned].iter().for_each(Object::delete);
    assert_eq!(on_drives("why"), [""; 0]);
}

#[test]
fn a_pool_decides_who_gets_in() {
    let pool = pool("closed", json!({"allowedNodes": ["host1"]}));
    let it = volume("closed", json!({"pool": "closed", "allowedHosts": []}));
    it.ready();
    assert!(connect(&it, &nqn_of("host1")).is_ok() && connect(&it, &nqn_of("host2")).is_err());
    pool.change(json!({"allowedNodes": ["host2"]}));
    wait_for("the new worker", || connect(&it, &nqn_of("host2")).ok());
    assert!(connect(&it, &nqn_of("host1")).is_err());
    it.change(json!({"allowedHosts": [CLIENT]}))
        .becomes("HostsRefused");
    assert!(connect(&it, CLIENT).is_err());
    [it, pool].iter().for_each(Object::delete);
}
