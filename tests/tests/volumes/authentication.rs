//! Who gets a volume's secrets, and what a worker's token may change. The tests play the workers.

use davit_api::Secrets;
use davit_api::crypto::OneTimeKey;
use davit_csi::wire::access::Mode;
use davit_tests::spdk_tools::Client;
use davit_tests::{BLOCK, Volume, assert_same, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::api::*;
use crate::csi::driver;
use crate::driver::{capability, request, writer};

/// With a token like that of the driver's pod there.
struct Worker {
    name: &'static str,
    kubectl: String,
}

impl Worker {
    fn on(name: &'static str) -> Self {
        let token = shell(&format!(
            "kubectl create token davit-csi-node --bound-object-kind Node --bound-object-name {name}"
        ));
        let kubectl =
            format!("kubectl --kubeconfig $DAVIT_CLUSTER/csi-node.kubeconfig --token {token}");
        Self { name, kubectl }
    }

    fn patch(&self, volume: &Object, patch: &Value, flags: &str) -> String {
        let (kubectl, name) = (&self.kubectl, &volume.name);
        shell(&format!(
            "{kubectl} patch volume {name} --type merge --patch '{patch}' {flags} 2>&1 || true"
        ))
    }

    fn may(&self, volume: &Object, patch: &Value) -> bool {
        let said = self.patch(volume, patch, "--dry-run=server");
        let (is_done, is_refused) = (said.contains("patched"), said.contains("a worker may"));
        assert!(is_done || is_refused, "{said}");
        is_done
    }

    fn ask(&self, volume: &Object, request: Value) -> Value {
        let patch = json!({"spec": {"secretRequests": {self.name: request}}});
        let said = self.patch(volume, &patch, "");
        assert!(said.contains("patched"), "{said}");
        volume.ready()
    }

    fn secrets(&self, volume: &Object) -> Secrets {
        let key = OneTimeKey::generate().unwrap();
        let status = self.ask(volume, json!({"publicKey": key.public}));
        let sealed = status["sealedSecrets"][self.name]["sealed"].as_str();
        serde_json::from_slice(&key.decrypt(sealed.unwrap()).unwrap()).unwrap()
    }

    /// Gives the volume's authentication afterwards.
    fn has_an_old_kernel(&self, volume: &Object) -> Value {
        self.ask(volume, json!({"cannotAuthenticate": true}))["authentication"].take()
    }
}

fn client(volume: &Object, host: &str, secret: &str) -> Client {
    Client::with_secret(&Volume(volume.status()), host, secret)
}

#[test]
fn a_claim_lets_in_only_a_worker_that_has_the_secret_of_this_attachment() {
    let (driver, object) = (driver(), Object::named("Volume", "pvc-secret"));
    let made = driver
        .create(request("pvc-secret", "default", &[]))
        .unwrap();
    let (worker, nqn) = (Worker::on("host1"), nqn_of("host1"));
    driver.admit(&made, "host1", writer("")).unwrap();
    assert!(connect(&object, &nqn).is_err());
    let first = worker.secrets(&object);
    client(&object, &nqn, &first.host).write(0, &noise(1, BLOCK));
    assert!(
        !object
            .get()
            .unwrap()
            .to_string()
            .contains(&first.host[10..])
    );
    driver.admit(&made, "host1", writer("")).unwrap();
    assert_eq!(worker.secrets(&object), first);

    driver.unpublish(&made, "host1");
    driver.admit(&made, "host1", writer("")).unwrap();
    let second = worker.secrets(&object);
    assert_ne!(second.host, first.host);

    // As when Kubernetes has been lost.
    shell("kubectl delete secret davit-attachment-key");
    wait_until("other secrets", || {
        let fingerprint = object.status()["secretFingerprint"].take();
        fingerprint.is_string() && fingerprint != second.fingerprint()
    });
    let third = worker.secrets(&object);
    let found = client(&object, &nqn, &third.host).read(0, BLOCK);
    assert_same(&found, &noise(1, BLOCK));
    driver.unpublish(&made, "host1");
    driver.delete(&made).unwrap();
}

#[test]
fn a_worker_does_without_only_where_no_other_worker_and_no_pool_needs_it() {
    let (driver, strict) = (driver(), pool("strict", json!({"dhchap": true})));
    let [one, two] = ["host1", "host2"].map(Worker::on);
    let shared = || capability(None, Mode::MultiNodeMultiWriter);
    let made = driver.create(request("pvc-old", "default", &[])).unwrap();
    let object = Object::named("Volume", "pvc-old");
    for worker in ["host1", "host2"] {
        driver.admit(&made, worker, shared()).unwrap();
    }
    assert_eq!(one.has_an_old_kernel(&object), "mutual");
    driver.unpublish(&made, "host2");
    assert_eq!(object.ready()["authentication"], "none");
    let mut plain = wait_for("a client", || connect(&object, &nqn_of("host1")).ok());
    driver.admit(&made, "host2", shared()).unwrap();
    plain.read(0, BLOCK).unwrap();
    driver.unpublish(&made, "");
    driver.admit(&made, "host1", writer("")).unwrap();
    assert_eq!(object.ready()["authentication"], "mutual");

    let kept = driver.create(request("pvc-strict", "strict", &[])).unwrap();
    driver.admit(&kept, "host2", writer("")).unwrap();
    assert_eq!(
        two.has_an_old_kernel(&Object::named("Volume", "pvc-strict")),
        "mutual"
    );
    for volume in [made, kept] {
        driver.unpublish(&volume, "");
        driver.delete(&volume).unwrap();
    }
    strict.delete();
}

#[test]
fn a_pool_with_dhchap_authenticates_everyone_but_a_client_from_before_the_upgrade() {
    let (driver, pool) = (driver(), pool("open", json!({"dhchap": true})));
    let it = volume("by-hand", json!({"pool": "open"}));
    assert_eq!(it.ready()["authentication"], "mutual");
    assert!(connect(&it, CLIENT).is_err());
    let secret = shell(&format!(
        "kubectl get secret davit-pool-{} -o jsonpath={{.data.dhchap-secret}} | base64 --decode",
        pool.status()["uuid"]
    ));
    client(&it, CLIENT, &secret).write(0, &noise(1, BLOCK));

    // Both are left as 0.1.0 had them.
    let made = driver.create(request("pvc-before", "open", &[])).unwrap();
    let (claimed, nqn) = (Object::named("Volume", "pvc-before"), nqn_of("host1"));
    claimed
        .change(json!({"attachments": {"host1": nqn}}))
        .ready();
    let away = NoController::now();
    for volume in [&it, &claimed] {
        let (name, head) = (&volume.name, volume.status()["head"].take());
        on_host(&head, &format!("volume set {name}.davit --no-secrets"));
        let status = json!({"status": {"authentication": "none", "secretFingerprint": null}});
        shell(&format!(
            "kubectl patch volume {name} --subresource status --type merge --patch '{status}'"
        ));
    }
    let mut clients = [connect(&it, CLIENT), connect(&claimed, &nqn)].map(Result::unwrap);
    drop(away);
    it.change(json!({"size": "16Mi"})).ready();
    claimed.change(json!({"content": "Used"})).ready();
    driver.admit(&made, "host1", writer("")).unwrap();
    assert!(clients.iter_mut().all(|it| it.read(0, BLOCK).is_ok()));
    assert!(connect(&it, CLIENT).is_ok() && connect(&claimed, &nqn).is_ok());

    driver.unpublish(&made, "host1");
    driver.admit(&made, "host1", writer("")).unwrap();
    it.change(json!({"allowedHosts": null})).ready();
    it.change(json!({"allowedHosts": [CLIENT]}));
    assert!(
        [&it, &claimed]
            .iter()
            .all(|it| it.ready()["authentication"] == "mutual")
    );
    driver.unpublish(&made, "host1");
    driver.delete(&made).unwrap();
    [it, pool].iter().for_each(Object::delete);
}

#[test]
fn a_workers_token_changes_only_what_its_own_attachments_need() {
    let (driver, object) = (driver(), Object::named("Volume", "pvc-token"));
    let class = [("compression", "True")];
    let made = driver
        .create(request("pvc-token", "default", &class))
        .unwrap();
    for worker in ["host1", "host2"] {
        (driver.admit(&made, worker, capability(None, Mode::MultiNodeMultiWriter))).unwrap();
    }
    let [own, other, stranger] = ["host1", "host2", "host3"].map(Worker::on);
    let spec = |spec: Value| json!({"spec": spec});
    let metadata = |metadata: Value| json!({"metadata": metadata});
    let request =
        |worker: &str| spec(json!({"secretRequests": {worker: {"cannotAuthenticate": true}}}));
    let size = spec(json!({"size": "2Gi"}));
    wait_until("the policy", || !own.may(&object, &size));
    for patch in [
        metadata(json!({"annotations": {"davit.internal/give-up-leg": "host2"}})),
        metadata(json!({"annotations": null})),
        metadata(json!({"labels": {"a": "b"}})),
        metadata(json!({"finalizers": null})),
        spec(json!({"attachments": {"host2": null}})),
        spec(json!({"allowedHosts": [CLIENT]})),
        spec(json!({"secretId": null})),
        request("host2"),
    ] {
        assert!(!own.may(&object, &patch), "{patch}");
    }
    other.secrets(&object);
    for requests in [
        json!(null),
        json!({"host2": null}),
        json!({"host2": {"publicKey": "x"}}),
    ] {
        assert!(!own.may(&object, &spec(json!({"secretRequests": requests}))));
    }
    let used = spec(json!({"content": "Used"}));
    assert!(own.may(&object, &used) && own.may(&object, &request("host1")));
    assert!(!stranger.may(&object, &used) && !stranger.may(&object, &request("host3")));
    let kubectl = "kubectl --kubeconfig $DAVIT_CLUSTER/csi-node.kubeconfig".to_owned();
    assert!(!Worker { kubectl, ..own }.may(&object, &used));
    driver.unpublish(&made, "");
    driver.delete(&made).unwrap();
}
