//! Which nodes a StorageNodeSet calls for, which of its workers are being added, and how it follows
//! nodes that migrate.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::node::settings::NodeOverrides;

/// An agent takes no more.
const MOST_PER_SOCKET: i32 = 64;

/// The part of a set's spec that says where its nodes are.
#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct SetLayout {
    /// The Kubernetes nodes that store data.
    #[schemars(length(max = 200), extend("x-kubernetes-list-type" = "set"))]
    pub worker_nodes: Vec<String>,
    /// The NUMA sockets that get nodes. By default `["0"]`.
    pub sockets_to_use: Vec<String>,
    /// By default 1.
    pub nodes_per_socket: Option<i32>,
    /// The failure domain of each worker.
    #[schemars(extend("additionalProperties" = {"type": "integer", "format": "int32", "minimum": 0}))]
    pub node_failure_domains: BTreeMap<String, i32>,
    /// Settings for single workers. What is left out comes from the set.
    #[schemars(extend("maxProperties" = 200))]
    pub node_configs: BTreeMap<String, NodeOverrides>,
}

/// The place of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot<'a> {
    pub worker: &'a str,
    pub socket: &'a str,
    /// Which of its socket's nodes it is.
    pub index: i32,
    /// Which of its worker's nodes it is. That gives a port and never changes, though the list of
    /// sockets may.
    pub position: i32,
}

impl Slot<'_> {
    pub fn is_same(self, other: Slot) -> bool {
        (self.worker, self.socket, self.index) == (other.worker, other.socket, other.index)
    }
}

/// Its way to another worker, until its set names that one.
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    pub from: String,
    pub to: String,
    /// Its drives were moved. Otherwise they are erased, and its legs are rebuilt.
    pub adopts: bool,
    /// Its new agent has it.
    pub arrived: bool,
    /// Replaces its own, unless it is empty.
    pub pcie_allow_list: Vec<String>,
}

impl SetLayout {
    fn sockets(&self) -> Vec<&str> {
        let mut sockets = Vec::new();
        for socket in self.sockets_to_use.iter().map(|it| it.trim()) {
            if !socket.is_empty() && !sockets.contains(&socket) {
                sockets.push(socket);
            }
        }
        if sockets.is_empty() {
            vec!["0"]
        } else {
            sockets
        }
    }

    pub fn per_socket(&self) -> i32 {
        (self.nodes_per_socket.unwrap_or(1)).clamp(1, MOST_PER_SOCKET)
    }

    pub fn per_worker(&self) -> usize {
        self.sockets().len() * self.per_socket().unsigned_abs() as usize
    }

    pub fn slots(&self) -> Vec<Slot<'_>> {
        let mut all = Vec::new();
        for worker in self.worker_nodes.iter().map(|it| it.trim()) {
            let places = self.sockets().into_iter();
            let places = places.flat_map(|it| (0..self.per_socket()).map(move |index| (it, index)));
            for ((socket, index), position) in places.zip(0..) {
                all.push(Slot {
                    worker,
                    socket,
                    index,
                    position,
                });
            }
        }
        all
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.slots().iter().any(|it| it.is_same(slot))
    }

    /// The entry of `workerNodes` that names this worker, perhaps with spaces around it.
    pub fn entry(&self, worker: &str) -> Option<&String> {
        self.worker_nodes.iter().find(|it| it.trim() == worker)
    }

    pub fn overrides(&self, worker: &str) -> Option<&NodeOverrides> {
        self.node_configs.get(self.entry(worker)?)
    }

    /// The nodes that are yet to be made. Workers between which nodes are migrating get none.
    pub fn vacancies<'a>(
        &'a self,
        mut taken: Vec<Slot<'a>>,
        transfers: &[&Transfer],
    ) -> Vec<Slot<'a>> {
        let existing = taken.len();
        for mut slot in self.slots() {
            let is_migrating = |it: &&Transfer| it.from == slot.worker || it.to == slot.worker;
            if transfers.iter().any(is_migrating) || taken.iter().any(|it| it.is_same(slot)) {
                continue;
            }
            while (taken.iter()).any(|it| (it.worker, it.position) == (slot.worker, slot.position))
            {
                slot.position += 1;
            }
            taken.push(slot);
        }
        taken.split_off(existing)
    }

    /// Puts the target of a finished migration in the place of its source. `all` are the transfers
    /// of the set's nodes.
    pub fn replace_worker(&mut self, Transfer { from, to, .. }: &Transfer, all: &[&Transfer]) {
        let Some(at) = self.worker_nodes.iter().position(|it| it.trim() == from) else {
            if !self.worker_nodes.contains(to) {
                self.worker_nodes.push(to.clone());
            }
            return;
        };
        let old = self.worker_nodes.remove(at);
        if !self.worker_nodes.contains(to) {
            self.worker_nodes.insert(at, to.clone());
        }
        if let Some(domain) = self.node_failure_domains.remove(from) {
            (self.node_failure_domains.entry(to.clone())).or_insert(domain);
        }
        if let Some(config) = self.node_configs.remove(&old) {
            self.node_configs.insert(to.clone(), config);
        }
        let arrived = all.iter().filter(|it| it.to == *to);
        for address in arrived.flat_map(|it| &it.pcie_allow_list) {
            let config = self.node_configs.entry(to.clone()).or_default();
            if !config.settings.pcie_allow_list.contains(address) {
                config.settings.pcie_allow_list.push(address.clone());
            }
        }
    }
}

/// Updates which workers are being added, and since when. `waiting` are those that need only their
/// turn, so a worker that cannot be added holds no other up.
pub fn admit<T: Clone>(pending: &mut BTreeMap<String, T>, waiting: &[&str], most: i32, now: T) {
    pending.retain(|worker, _| waiting.contains(&worker.as_str()));
    for worker in waiting {
        if pending.len() < most.max(1).unsigned_abs() as usize {
            pending.entry(worker.to_string()).or_insert(now.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn layout(spec: Value) -> SetLayout {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn positions_count_through_the_sockets_and_are_never_given_twice() {
        let wide =
            layout(json!({"workerNodes": ["a"], "socketsToUse": ["1", "0"], "nodesPerSocket": 2}));
        let all = wide.vacancies(Vec::new(), &[]);
        let Slot {
            worker,
            socket,
            index,
            position,
        } = all[3];
        assert_eq!((worker, socket, index, position), ("a", "0", 1, 3));
        assert_eq!(wide.vacancies(all, &[]), []);

        let first = layout(json!({"workerNodes": ["a"]}));
        let grown = layout(json!({"workerNodes": ["a"], "socketsToUse": ["1", "0"]}));
        let new = grown.vacancies(first.slots(), &[]);
        assert_eq!((new.len(), new[0].position), (1, 1));
    }

    #[test]
    fn the_target_takes_the_sources_place_settings_and_domain_and_its_new_drives() {
        let transfer = Transfer {
            from: "a".to_owned(),
            to: "c".to_owned(),
            pcie_allow_list: vec!["1".to_owned(), "2".to_owned()],
            ..Transfer::default()
        };
        let mut set = layout(json!({
            "workerNodes": ["a", "b"],
            "nodeFailureDomains": {"a": 1, "b": 2},
            "nodeConfigs": {"a": {"pcieAllowList": ["1"], "ubuntuHost": true}},
        }));
        let after = layout(json!({
            "workerNodes": ["c", "b"],
            "nodeFailureDomains": {"c": 1, "b": 2},
            "nodeConfigs": {"c": {"pcieAllowList": ["1", "2"], "ubuntuHost": true}},
        }));
        for _ in 0..2 {
            set.replace_worker(&transfer, &[&transfer]);
            assert_eq!(set, after);
        }
    }
}
