//! Moves that the controller chooses by itself, and restarts of mirrors. These run one at a time,
//! inside `scripts/cluster exec` on a cluster that is `--bare`.

#![cfg(test)]

mod automatic;
mod expansion;
mod prometheus;
mod realignment;
mod restarts;

use davit_tests::kubernetes::{CLIENT_NQN, Site};
use davit_tests::{Initiator, MIB, Volume, assert_same, noise, wait_for};
use serde_json::{Value, json};

const CLUSTER: &str = "storageclusters/s";
const SET: &str = "storagenodesets/s";
const HOSTS: [&str; 3] = ["host1", "host2", "host3"];

fn site(cluster: Value, mut set: Value) -> Site {
    let site = Site::empty();
    site.add_cluster(cluster);
    set["maxParallelNodeAdds"] = json!(3);
    site.add_set(set);
    site.create("StoragePool", "s", json!({"clusterName": "s"}));
    site.until(CLUSTER, "/status/status", "active");
    site
}

fn uuid_of(site: &Site, host: &str) -> Value {
    site.get(&site.node(host))["status"]["uuid"].take()
}

fn status(site: &Site, volume: &str) -> Value {
    site.get(&format!("volumes/{volume}"))["status"].take()
}

/// The hosts of the legs that are in sync, in order.
fn in_sync(status: &Value) -> Vec<&str> {
    let legs = status["legs"].as_array().into_iter().flatten();
    let good = legs.filter(|leg| leg["state"] == "InSync");
    let mut hosts: Vec<_> = good.map(|leg| leg["host"].as_str().unwrap()).collect();
    hosts.sort_unstable();
    hosts
}

fn data(volume: &str) -> Vec<u8> {
    noise(volume.bytes().map(u64::from).sum(), MIB)
}

/// With its head on `host`, and data in it.
fn add_volume(site: &Site, name: &str, host: &str) {
    let placement = json!({"preferredNode": uuid_of(site, host)});
    assert_eq!(
        site.add_volume(name, json!({"placement": placement}))["head"],
        host
    );
    wait_for("a write", || {
        let mut client = connect(site, name)?;
        client
            .write(0, &data(name))
            .and_then(|()| client.flush())
            .ok()
    });
    site.until(CLUSTER, "/status/rebalancing", false);
}

/// To its head alone, which reads from its own leg.
fn connect(site: &Site, volume: &str) -> Option<Initiator> {
    let mut status = status(site, volume);
    let ip = status["head"].as_str()?.replace("host", "192.0.2.1");
    (status["connections"].as_array_mut()?).retain(|path| path["ip"] == *ip);
    status["connections"].get(0)?;
    Initiator::connect_as(&Volume(status), CLIENT_NQN).ok()
}

#[track_caller]
fn assert_intact(site: &Site, volume: &str) {
    let found = wait_for("a read", || connect(site, volume)?.read(0, MIB).ok());
    assert_same(&found, &data(volume));
}
