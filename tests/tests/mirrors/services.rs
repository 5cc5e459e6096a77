use davit_tests::kubernetes::{HOSTS, Multipath, Namespace, agent, cluster};
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::json;

use crate::until_leg;

#[test]
fn a_new_mirror_serves_without_dropping_a_leg() {
    let ns = Namespace::mirrored(2, &HOSTS);
    ns.add_volume("v", json!({}));
    Multipath::new(&ns, "v").run(|it| it.write_durably(0, &noise(1, MIB)));
    assert_eq!(ns.status("v")["epoch"], 2);
}

#[test]
fn a_leg_catches_up_with_growth_snapshots_limits_and_trims_of_an_encrypted_volume() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_volume(
        "v",
        json!({"encryption": true, "placement": {"preferredHost": "host1"}}),
    );
    let mut client = Multipath::new(&ns, "v");
    let mut snapshot = |name: &str, seed| {
        client.run(|it| it.write_durably(0, &noise(seed, 6 * MIB)));
        ns.create("Snapshot", name, json!({"volume": "v"}));
        ns.until_reason(&format!("snapshots/{name}"), "Ready", "Ready");
    };
    snapshot("deleted", 1);
    snapshot("shared", 2);
    cluster(&["kill", "host2"]);
    until_leg(&ns, "host2", "Out");
    snapshot("missed", 3);
    ns.delete("snapshots/deleted");
    ns.edit("volumes/v", json!({"size": "32Mi", "qos": {"iops": 5000}}));
    wait_until("growth", || client.run(|it| Ok(it.size())) == 32 * MIB);
    let mut data = [vec![0; 5 * MIB], noise(3, 6 * MIB)[5 * MIB..].to_vec()].concat();
    data.resize(31 * MIB, 0);
    data.extend(noise(4, MIB));
    client.run(|it| it.trim(&[(0, 5 * MIB)]));
    client.run(|it| it.write(31 * MIB, &noise(4, MIB)).and_then(|()| it.flush()));

    cluster(&["start", "host2"]);
    ns.until_on("v", &HOSTS[..2]);
    ns.assert_legs_equal("v");
    wait_until("the limit", || ns.leg("v", "host2")["qos"]["iops"] == 5000);
    let path = format!(
        "/v1/volumes/{}/snapshots",
        ns.status("v")["uuid"].as_str().unwrap()
    );
    wait_until("the deletion", || {
        agent("host2", "GET", &path).as_array().unwrap().len() == 2
    });

    ns.add_volume(
        "twin",
        json!({"size": "32Mi", "encryption": true, "from": {"volume": "v"}}),
    );
    ns.until_on("twin", &HOSTS[..2]);
    cluster(&["kill", "host1"]);
    assert_same(&client.run(|it| it.read(0, data.len())), &data);
    assert_same(
        &Multipath::new(&ns, "twin").run(|it| it.read(0, data.len())),
        &data,
    );
    for (name, seed) in [("shared", 2), ("missed", 3)] {
        ns.add_volume(
            name,
            json!({"encryption": true, "from": {"snapshot": name}, "minLegs": 1}),
        );
        let found = Multipath::new(&ns, name).run(|it| it.read(0, 6 * MIB));
        assert_same(&found, &noise(seed, 6 * MIB));
    }
}
