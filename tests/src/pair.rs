//! A mirror on two hosts, which is given its membership as the controller would give it.

use std::thread::sleep;
use std::time::Duration;

use davit_api::membership::{Leg, LegState, Membership};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Host, wait_until};

pub struct MirrorPair {
    name: String,
    pub membership: Membership,
    peers: Value,
}

impl MirrorPair {
    /// Gives the head's volume a second leg in this state. One that is in sync is taken to be equal.
    pub fn new([head, other]: [&Host; 2], name: &str, state: LegState) -> Self {
        let (volume, path) = (head.volume(name), format!("/v1/volumes/{name}"));
        let nodes = [head, other].map(|it| it.get("/v1/nodes/n1"));
        let [first, second]: [Uuid; 2] = nodes
            .each_ref()
            .map(|it| it["uuid"].as_str().unwrap().parse().unwrap());
        let [near, far] = nodes.map(|it| format!("127.0.0.1:{}", it["nvmfPort"]));
        let mut membership = Membership::new(first, &[], volume["size"].as_u64().unwrap());
        let (node, slot) = (second, 1);
        membership.legs.push(Leg { node, slot, state });
        let snapshots = head.get(&format!("{path}/snapshots"));
        let listed = |it: &Value| json!({"uuid": it["uuid"], "epoch": 0, "size": it["size"]});
        let mut snapshots = snapshots.as_array().unwrap().clone();
        snapshots.sort_by_key(|it| it["name"].to_string());
        membership.snapshots =
            serde_json::from_value(snapshots.iter().map(listed).collect()).unwrap();
        let mut pair = Self {
            name: name.to_owned(),
            membership,
            peers: json!({first.to_string(): near, second.to_string(): far}),
        };
        let introduction = head.must(&format!("POST {path}/introduction"), &Value::Null);
        let mut mirror = pair.spec();
        mirror["record"]["epoch"] = 2.into();
        let leg = json!({"mirror": mirror, "seat": slot, "introduction": introduction});
        let spec = json!({"size": volume["size"], "uuid": volume["uuid"], "encryption": false, "leg": leg});
        other.must(&format!("PUT {path}"), &spec);
        pair.commit(head);
        pair
    }

    /// Waits for the second leg's resync, and makes its node the head.
    pub fn hand_over(&mut self, head: &Host, other: &Host) {
        wait_until("the resync", || {
            // Each answer lists all snapshots.
            sleep(Duration::from_millis(500));
            !head.volume(&self.name)["mirror"]["request"].is_null()
        });
        self.membership.legs[1].state = LegState::InSync;
        self.commit(head);
        self.membership.head = self.membership.legs[1].node;
        self.commit(other);
    }

    /// Sends the membership under the next epoch, and waits until the host serves with it.
    pub fn commit(&mut self, head: &Host) {
        self.membership.epoch += 1;
        head.must(
            &format!("PUT /v1/volumes/{}/mirror", self.name),
            &self.spec(),
        );
        self.wait_until_serving(head);
    }

    pub fn wait_until_serving(&self, head: &Host) {
        wait_until("the mirror", || {
            let mirror = head.volume(&self.name)["mirror"].take();
            mirror["serving"] == true && mirror["record"]["epoch"] == self.membership.epoch
        });
    }

    fn spec(&self) -> Value {
        json!({"record": self.membership, "peers": self.peers})
    }
}
