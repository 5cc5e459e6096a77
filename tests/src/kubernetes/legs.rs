//! Where a namespace's volumes are placed, and whether their data is intact.

use serde_json::{Value, json};

use super::{CLIENT_NQN, Namespace, agent, cluster};
use crate::{Initiator, MIB, Volume, assert_same, noise, run, runbook, wait_for, wait_until};

pub const HOSTS: [&str; 3] = ["host1", "host2", "host3"];

/// The hosts of the legs that are in sync, in order.
pub fn in_sync(status: &Value) -> Vec<&str> {
    let legs = status["legs"].as_array().into_iter().flatten();
    let good = legs.filter(|leg| leg["state"] == "InSync");
    let mut hosts: Vec<_> = good.map(|leg| leg["host"].as_str().unwrap()).collect();
    hosts.sort_unstable();
    hosts
}

fn data(volume: &str) -> Vec<u8> {
    noise(volume.bytes().map(u64::from).sum(), MIB)
}

impl Namespace {
    pub fn mirrored(parity: u8, hosts: &[&str]) -> Self {
        Self::with(
            json!({"stripe": {"parityChunks": parity}}),
            json!({"workerNodes": hosts}),
        )
    }

    pub fn uuid_of(&self, host: &str) -> Value {
        self.get(&self.node(host))["status"]["uuid"].take()
    }

    pub fn status(&self, volume: &str) -> Value {
        self.get(&format!("volumes/{volume}"))["status"].take()
    }

    pub fn head(&self, volume: &str) -> String {
        self.status(volume)["head"].as_str().unwrap().to_owned()
    }

    /// The host of an in-sync leg other than the head's.
    pub fn partner(&self, volume: &str) -> String {
        let status = self.status(volume);
        let mut hosts = in_sync(&status).into_iter();
        hosts
            .find(|host| status["head"] != *host)
            .unwrap()
            .to_owned()
    }

    /// Gives the status once the volume has just these legs, and all are in sync.
    #[track_caller]
    pub fn until_on(&self, volume: &str, hosts: &[&str]) -> Value {
        let found = self.wait(&format!("volumes/{volume}"), |it| {
            let status = &it["status"];
            in_sync(status) == hosts
                && status["legs"][hosts.len()].is_null()
                && status["leftovers"].is_null()
        });
        found["status"].clone()
    }

    /// What the host's agent says of its leg. Null if it has none.
    pub fn leg(&self, volume: &str, host: &str) -> Value {
        let (uuid, all) = (
            self.status(volume)["uuid"].take(),
            agent(host, "GET", "/v1/volumes"),
        );
        let mut all = all.as_array().unwrap().iter();
        all.find(|it| it["uuid"] == uuid)
            .cloned()
            .unwrap_or_default()
    }

    /// With its head on `host`, and data in it.
    pub fn add_filled(&self, name: &str, host: &str) {
        let placement = json!({"preferredNode": self.uuid_of(host)});
        assert_eq!(
            self.add_volume(name, json!({"placement": placement}))["head"],
            host
        );
        wait_for("a write", || {
            let mut client = self.connect_to_head(name)?;
            client
                .write(0, &data(name))
                .and_then(|()| client.flush())
                .ok()
        });
        self.until("storageclusters/s", "/status/rebalancing", false);
    }

    /// Gives its name.
    pub fn add_pv(&self, volume: &str) -> String {
        let name = format!("{}-{volume}", self.namespace);
        let pv = json!({
            "metadata": {"name": name},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "16Mi"},
                "csi": {"driver": "csi.simplyblock.io", "volumeHandle": self.status(volume)["handle"]},
            },
        });
        self.api
            .call("POST", "/api/v1/persistentvolumes", Some(&pv))
            .unwrap();
        name
    }

    /// A claim in `namespace` with the name of its Volume. Gives its path.
    pub fn add_bound_claim(&self, namespace: &str, name: &str) -> String {
        let pv = self.add_pv(name);
        let claim = json!({"metadata": {"name": name}, "spec": {
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "16Mi"}}, "volumeName": pv,
        }});
        let claims = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
        self.api.call("POST", &claims, Some(&claim)).unwrap();
        wait_until("the binding", || {
            self.api.get(&format!("{claims}/{name}"))["status"]["phase"] == "Bound"
        });
        format!("{claims}/{name}")
    }

    pub fn connect_to_head(&self, volume: &str) -> Option<Initiator> {
        Initiator::connect_as(&Volume(self.status(volume)), CLIENT_NQN).ok()
    }

    /// For a volume of `add_filled`.
    #[track_caller]
    pub fn assert_intact(&self, volume: &str) {
        let found = wait_for("a read", || self.connect_to_head(volume)?.read(0, MIB).ok());
        assert_same(&found, &data(volume));
    }

    /// No client may be writing.
    #[track_caller]
    pub fn assert_legs_equal(&self, volume: &str) {
        let status = self.status(volume);
        let path = format!(
            "/v1/volumes/{}/scrub?wait=true",
            status["uuid"].as_str().unwrap()
        );
        let scrub = wait_for("a scrub of all", || {
            let scrub = agent(status["head"].as_str().unwrap(), "POST", &path);
            (scrub["skipped"] == 0).then_some(scrub)
        });
        assert_eq!(scrub["equal"], status["size"], "{scrub}");
    }

    /// Runs a block of the runbook for the host's node.
    #[track_caller]
    pub fn follow(&self, heading: &str, block: usize, host: &str, more: &[(&str, &str)]) -> String {
        run(runbook(heading, block)
            .env("NAMESPACE", &self.namespace)
            .env("NODE", self.node_name(host))
            .env("WORKER", host)
            .envs(more.iter().copied()))
    }

    /// Of a node that has one.
    #[track_caller]
    pub fn lose_drive(&self, host: &str) {
        cluster(&["on", host, "rm", &self.drive()]);
        self.until_reason(&self.node(host), "Ready", "DriveNotOnline");
    }

    #[track_caller]
    pub fn replace_drive(&self, host: &str) {
        let heading = "Replacing a drive in Kubernetes";
        let listing = self.follow(heading, 0, host, &[]);
        let id = listing.split(' ').next().unwrap();
        let created = self.follow(heading, 1, host, &[("DRIVE", id)]);
        let name = created.split(['/', ' ']).nth(1).unwrap();
        self.until(
            &format!("storagenodeops/{name}"),
            "/status/phase",
            "Succeeded",
        );
        let drives = self.get(&self.node(host))["status"]["drives"].take();
        assert!(
            drives[0]["id"] != id && drives[0]["status"] == "online",
            "{drives}"
        );
    }
}
