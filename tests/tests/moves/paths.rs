//! Nodes with several data interfaces.

use std::fs;
use std::process::Command;

use davit_tests::kubernetes::{CLIENT_NQN, Namespace, state};
use davit_tests::{BLOCK, Initiator, Volume, assert_same, noise, run, wait_for};
use serde_json::json;

const INACCESSIBLE: u16 = 0x302;

/// A host's interface `eth1`. The host answers for its address on the one link that it has.
struct Interface(&'static str);

impl Interface {
    fn add(host: &'static str, address: &str) -> Self {
        let interface = Self(host);
        interface.ip("link add eth1 up type veth peer name eth1-end");
        interface.ip(&format!("address add {address}/32 dev eth1"));
        interface
    }

    fn ip(&self, arguments: &str) {
        let pid = fs::read_to_string(state().join(format!("{}.pid", self.0))).unwrap();
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", pid.trim(), "ip"]);
        run(command.args(arguments.split(' ')));
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        self.ip("link delete eth1");
    }
}

#[test]
#[ignore = "slow"]
fn every_interface_of_a_leg_is_a_path_and_all_follow_the_head() {
    let _interfaces = [("host1", "192.0.2.111"), ("host2", "192.0.2.112")]
        .map(|(host, address)| Interface::add(host, address));
    let ns = Namespace::empty();
    ns.add_cluster(json!({"stripe": {"parityChunks": 1}, "rpcBasePort": 8080}));
    ns.add_set(json!({"workerNodes": ["host1"], "dataIfname": ["eth0", "eth1"]}));
    let by_hand = json!({"storageNodeSetRef": "s", "workerNode": "host2", "overrides": {"spdkProxyImage": "x"}});
    ns.create("StorageNode", "by-hand", by_hand);
    ns.create("StoragePool", "s", json!({"clusterName": "s"}));
    ns.until("storageclusters/s", "/status/status", "active");
    ns.until("storagenodes/by-hand", "/status/ports/rpc", 8080);
    ns.until_reason("storagenodes/by-hand", "Supported", "NotSupported");
    ns.until_reason("storagenodesets/s", "Supported", "Supported");

    ns.add_filled("v", "host1");
    let status = ns.until_on("v", &["host1", "host2"]);
    let paths = status["connections"].as_array().unwrap();
    let addresses: Vec<_> = paths.iter().map(|it| it["ip"].as_str().unwrap()).collect();
    assert_eq!(
        addresses,
        ["192.0.2.11", "192.0.2.111", "192.0.2.12", "192.0.2.112"]
    );
    let mut clients = Vec::from_iter(paths.iter().map(|path| {
        let volume = Volume(json!({"nqn": status["nqn"], "connections": [path]}));
        Initiator::connect_as(&volume, CLIENT_NQN).unwrap()
    }));
    clients[1].write(0, &noise(5, BLOCK)).unwrap();
    let mut check = |serving: [usize; 2], standing_by: [usize; 2]| {
        for path in serving {
            let found = wait_for("a read", || clients[path].read(0, BLOCK).ok());
            assert_same(&found, &noise(5, BLOCK));
        }
        for path in standing_by {
            assert_eq!(clients[path].read(0, BLOCK).err(), Some(INACCESSIBLE));
        }
    };
    check([0, 1], [2, 3]);

    let spec = json!({"pvName": ns.add_pv("v"), "targetNodeUUID": ns.uuid_of("host2")});
    ns.create("VolumeMigration", "m", spec);
    ns.ends_as("volumemigrations/m", "Completed");
    check([2, 3], [0, 1]);
}
