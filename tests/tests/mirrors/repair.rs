use davit_tests::kubernetes::{HOSTS, Multipath, Namespace, agent, cluster, in_sync, put_on_agent};
use davit_tests::{BLOCK, MIB, assert_same, noise, wait_until};
use serde_json::json;

use crate::{busy_volume, finish_and_verify, until_leg};

#[test]
fn a_new_volume_does_not_wait_for_a_host_that_has_just_died() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_filled("first", "host1");
    cluster(&["kill", "host1"]);
    ns.add_volume("v", json!({"placement": {"preferredHost": "host1"}}));
    assert_eq!(in_sync(&ns.status("v")), HOSTS[1..]);
}

#[test]
fn a_new_volume_starts_again_without_the_host_that_was_making_it() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_filled("first", "host1");
    let (begun, name) = (ns.status("first"), format!("v.{}", ns.namespace));
    let spec = json!({"size": "16Mi", "pool": ns.leg("first", "host1")["pool"]});

    // What a controller leaves that has made both legs, and not yet joined them.
    cluster(&["kill", "controller"]);
    ns.create("Volume", "v", json!({"pool": "s", "size": "16Mi"}));
    let status =
        json!({"status": {"epoch": 2, "head": "host1", "legs": begun["legs"], "size": 16 * MIB}});
    ns.api.patch(&ns.path("volumes/v/status"), status);
    let path = format!("/v1/volumes/{name}");
    let early = Vec::from_iter(
        in_sync(&begun)
            .iter()
            .map(|host| put_on_agent(host, &path, &spec)["uuid"].take()),
    );
    cluster(&["kill", "host1"]);
    cluster(&["start", "controller"]);

    ns.until_reason("volumes/v", "Ready", "Ready");
    let made = ns.status("v");
    let mut hosts = in_sync(&made);
    hosts.sort_unstable();
    assert_eq!(hosts, HOSTS[1..]);
    assert!(!early.contains(&made["uuid"]));
    assert_eq!(made["unfinished"][0]["host"], "host1");

    cluster(&["start", "host1"]);
    ns.until("volumes/v", "/status/unfinished", json!(null));
    let left = agent("host1", "GET", "/v1/volumes");
    assert!(
        !left.to_string().contains(&format!("\"{name}\"")),
        "{left:#}"
    );
    assert_eq!(ns.status("v")["uuid"], made["uuid"]);
    ns.assert_intact("first");
}

#[test]
fn a_leg_that_stays_out_is_rebuilt_elsewhere_thin_and_with_its_snapshots() {
    let ns = Namespace::with(
        json!({"stripe": {"parityChunks": 1}, "rebuildAfter": "2s"}),
        json!({"workerNodes": HOSTS}),
    );
    let load = busy_volume(&ns);
    ns.edit("volumes/v", json!({"size": "512Mi"}));
    ns.until("volumes/v", "/status/size", 512 * MIB);
    let (mut client, offset) = (Multipath::new(&ns, "v"), 100 * MIB);
    client.run(|it| it.write_durably(offset, &noise(1, BLOCK)));
    ns.create("Snapshot", "early", json!({"volume": "v"}));
    ns.until_reason("snapshots/early", "Ready", "Ready");
    client.run(|it| it.write_durably(offset, &noise(2, BLOCK)));

    let lost = ns.partner("v");
    let spare = if lost == "host2" { "host3" } else { "host2" };
    cluster(&["kill", &lost]);
    until_leg(&ns, spare, "InSync");
    let used = ns.leg("v", spare)["used"].as_u64().unwrap();
    assert!(used < 32 << 20, "{used} bytes are allocated");
    cluster(&["start", &lost]);
    ns.until_on("v", &["host1", spare]);
    wait_until("the old leg to go", || {
        agent(&lost, "GET", "/v1/volumes") == json!([])
    });

    cluster(&["kill", "host1"]);
    assert_same(&client.run(|it| it.read(offset, BLOCK)), &noise(2, BLOCK));
    ns.add_volume(
        "past",
        json!({"size": "512Mi", "from": {"snapshot": "early"}}),
    );
    let past = Multipath::new(&ns, "past").run(|it| it.read(offset, BLOCK));
    assert_same(&past, &noise(1, BLOCK));
    until_leg(&ns, &lost, "InSync");
    cluster(&["heal"]);
    finish_and_verify(&ns, load, &HOSTS[1..]);
}

#[test]
fn a_returning_leg_gets_only_what_it_missed() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_volume(
        "v",
        json!({"size": "128Mi", "placement": {"preferredNode": ns.uuid_of("host2")}}),
    );
    let (mut client, mut data) = (Multipath::new(&ns, "v"), noise(1, 128 * MIB));
    client.run(|it| it.write(0, &data).and_then(|()| it.flush()));
    // A handover clears the marks, which would otherwise last some seconds.
    let spec = json!({"pvName": "volume/v", "targetNodeUUID": ns.uuid_of("host1")});
    ns.create("VolumeMigration", "m", spec);
    ns.until("volumemigrations/m", "/status/phase", "Completed");

    cluster(&["kill", "host2"]);
    data[40 * MIB..][..MIB].copy_from_slice(&noise(2, MIB));
    client.run(|it| it.write(40 * MIB, &noise(2, MIB)).and_then(|()| it.flush()));
    cluster(&["start", "host2"]);
    ns.until_on("v", &HOSTS[..2]);
    assert_eq!(ns.leg("v", "host1")["mirror"]["copied"], 4 * MIB);
    cluster(&["kill", "host1"]);
    assert_same(&client.run(|it| it.read(0, data.len())), &data);
}

#[test]
fn a_host_is_given_up_for_one_absence_and_the_leg_that_is_left_is_not_stopped() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host1");
    cluster(&["kill", "host2"]);
    wait_until("its leg to be out", || {
        in_sync(&ns.status("v")) == ["host1"]
    });
    let note = json!({"metadata": {"annotations": {"davit.internal/give-up-leg": "host2"}}});
    (ns.api)
        .call("PATCH", &ns.path("volumes/v"), Some(&note))
        .unwrap();
    ns.until("volumes/v", "/status/leftovers/0/host", "host2");

    let stop = json!({"action": "shutdown", "storageNodeRef": ns.node_name("host1")});
    ns.create("StorageNodeOps", "stop", stop);
    ns.wait("storagenodeops/stop", |it| {
        it["status"]["message"]
            .to_string()
            .contains("the last leg of v")
    });
    cluster(&["start", "host2"]);
    ns.until("storagenodeops/stop", "/status/phase", "Succeeded");
    assert_eq!(ns.head("v"), "host2");
    assert_eq!(
        ns.get("volumes/v")["metadata"]["annotations"]["davit.internal/give-up-leg"],
        json!(null)
    );
    ns.assert_intact("v");

    let start = json!({"action": "restart", "storageNodeRef": ns.node_name("host1")});
    ns.create("StorageNodeOps", "start", start);
    ns.until_on("v", &HOSTS[..2]);
}
