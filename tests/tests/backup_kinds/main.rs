//! The four backup kinds, with a real S3 server. These run one at a time, inside
//! `scripts/cluster exec` on a cluster that is `--bare`.

#![cfg(test)]

mod clusters;
mod keys;
mod namespaces;
mod policies;
mod recovery;
mod restores;
mod settings;
mod traffic;

use std::ops::Deref;
use std::time::{Duration, Instant};

use davit_tests::kubernetes::{CLIENT_NQN, Namespace, cluster};
use davit_tests::{MIB, S3, assert_same, merged, wait_for};
use serde_json::{Value, json};

const SIZE: usize = 16 * MIB;
const CLUSTER: &str = "storageclusters/s";

/// A namespace whose cluster backs up to [`S3::BUCKET`].
struct BackupNamespace {
    ns: Namespace,
    s3: S3,
}

impl Deref for BackupNamespace {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.ns
    }
}

impl BackupNamespace {
    fn of(ns: Namespace) -> Self {
        let ns = Self::without_credentials(ns);
        ns.set_secret(S3::SECRET);
        ns
    }

    fn without_credentials(ns: Namespace) -> Self {
        let s3 = S3::start_on([192, 0, 2, 1].into());
        let ns = Self { ns, s3 };
        let backup = ns.settings(json!({"bucket": S3::BUCKET}));
        ns.edit(CLUSTER, json!({"backup": backup}));
        ns
    }

    fn settings(&self, more: Value) -> Value {
        let usual =
            json!({"localEndpoint": self.s3.endpoint(), "credentialsSecretRef": {"name": "s3"}});
        merged(usual, more)
    }

    fn core(&self, object: &str) -> String {
        format!("/api/v1/namespaces/{}/{object}", self.namespace)
    }

    fn set_secret(&self, key: &str) {
        let entries = json!({"access_key_id": S3::KEY, "secret_access_key": key});
        let secret = json!({"metadata": {"name": "s3"}, "stringData": entries});
        let made = self.api.call("POST", &self.core("secrets"), Some(&secret));
        (made.or_else(|_| {
            self.api
                .call("PATCH", &self.core("secrets/s3"), Some(&secret))
        }))
        .unwrap();
    }

    /// A volume, with a bound claim of the same name in `namespace`.
    fn add_claim_in(&self, namespace: &str, name: &str, volume: Value) {
        self.add_volume(name, volume);
        self.add_bound_claim(namespace, name);
    }

    fn add_claim(&self, name: &str, volume: Value) {
        self.add_claim_in(&self.namespace, name, volume);
    }

    fn write(&self, volume: &str, offset: usize, data: &[u8]) {
        for (index, part) in data.chunks(MIB).enumerate() {
            wait_for("a write", || {
                let mut client = self.connect_to_head(volume)?;
                let written = client.write(offset + index * MIB, part);
                written.and_then(|()| client.flush()).ok()
            });
        }
    }

    fn ask_for_backup(&self, name: &str, claim: &str, more: Value) -> String {
        let spec = json!({"clusterName": "s", "pvcRef": {"name": claim}});
        self.create("StorageBackup", name, merged(spec, more));
        format!("storagebackups/{name}")
    }

    /// Gives its status.
    #[track_caller]
    fn back_up(&self, name: &str, claim: &str) -> Value {
        self.ends_as(&self.ask_for_backup(name, claim, json!({})), "Done")
    }

    fn ask_for_restore(&self, name: &str, backup: &str, more: Value) -> String {
        let claim = json!({"spec": {"resources": {"requests": {"storage": "16Mi"}}}});
        let spec = json!({"clusterName": "s", "backupRef": {"name": backup}, "pvcTemplate": claim});
        self.create("BackupRestore", name, merged(spec, more));
        format!("backuprestores/{name}")
    }

    #[track_caller]
    fn remove(&self, object: &str) {
        self.delete(object);
        self.wait(object, Value::is_null);
    }

    /// Gives the name of the Volume.
    #[track_caller]
    fn assert_restored(&self, restore: &str, data: &[u8]) -> String {
        let status = self.ends_as(restore, "Done");
        let volume = status["pvName"].as_str().unwrap();
        self.assert_holds(volume, data);
        volume.to_owned()
    }

    /// Whatever follows `data` must be zeros.
    #[track_caller]
    fn assert_holds(&self, volume: &str, data: &[u8]) {
        self.edit(
            &format!("volumes/{volume}"),
            json!({"allowedHosts": [CLIENT_NQN]}),
        );
        let mut client = wait_for("admission", || self.connect_to_head(volume));
        let found = (0..SIZE)
            .step_by(MIB)
            .flat_map(|at| client.read(at, MIB).unwrap());
        let mut expected = data.to_vec();
        expected.resize(SIZE, 0);
        assert_same(&Vec::from_iter(found), &expected);
    }

    fn annotate(&self, claim: &str, annotations: Value) {
        let patch = json!({"metadata": {"annotations": annotations}});
        let path = self.core(&format!("persistentvolumeclaims/{claim}"));
        self.api.patch(&path, patch);
    }

    fn set_metadata(&self, backup: &str, metadata: Value) -> String {
        let (object, patch) = (
            format!("storagebackups/{backup}"),
            json!({"metadata": metadata}),
        );
        self.api.patch(&self.path(&object), patch);
        object
    }

    /// Makes the backup one of the policy's own.
    fn give_to_policy(&self, backup: &str, policy: &str) {
        self.set_metadata(
            backup,
            json!({"labels": {"storage.simplyblock.io/backup-policy": policy}}),
        );
    }

    #[track_caller]
    fn verify(&self, backup: &str) {
        let object = self.set_metadata(
            backup,
            json!({"annotations": {"storage.simplyblock.io/verify": "now"}}),
        );
        self.until_reason(&object, "Verified", "Verified");
    }

    /// Any edit of the cluster has its bucket listed at once.
    fn list_bucket(&self) {
        let compresses = self.get(CLUSTER)["spec"]["backup"]["withCompression"] == true;
        self.edit(CLUSTER, json!({"backup": {"withCompression": !compresses}}));
    }

    fn names(&self, plural: &str) -> Vec<String> {
        let name = |it: Value| it["metadata"]["name"].as_str().unwrap().to_owned();
        self.list(plural).into_iter().map(name).collect()
    }
}

impl Drop for BackupNamespace {
    fn drop(&mut self) {
        cluster(&["start", "controller"]);
        let deadline = Instant::now() + Duration::from_secs(30);
        for plural in ["backuppolicies", "backupimports", "backuprestores"] {
            self.delete(plural);
            while !self.list(plural).is_empty() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        // No provisioner runs, which would give the restored ones up.
        let unclaim = json!({"metadata": {"finalizers": ["davit.internal/data"]}});
        for name in self.names("volumes") {
            let path = self.path(&format!("volumes/{name}"));
            let _may_be_gone = self.api.call("PATCH", &path, Some(&unclaim));
        }
    }
}
