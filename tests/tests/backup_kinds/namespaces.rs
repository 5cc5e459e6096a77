//! Claims and restores in the namespaces of applications.

use davit_tests::kubernetes::{GROUP, Namespace, condition};
use davit_tests::{MIB, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{BackupNamespace, merged};

const POLICY: &str = "backuppolicies/p";

/// With a claim `name` that names `policy`.
fn add_application(ns: &BackupNamespace, name: &str, policy: &str) -> String {
    let namespace = format!("{}-{name}", ns.namespace);
    let spec = json!({"metadata": {"name": namespace}});
    (ns.api.call("POST", "/api/v1/namespaces", Some(&spec))).unwrap();
    ns.add_claim_in(&namespace, name, json!({}));
    ns.write(name, 0, &noise(1, MIB));
    let patch = json!({"metadata": {"annotations": {"simplyblock.io/backup-policy": policy}}});
    ns.api.patch(&claim(&namespace, name), patch);
    namespace
}

fn claim(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}")
}

#[track_caller]
fn until_event_in(ns: &BackupNamespace, namespace: &str, text: &str) {
    let events = format!("/api/v1/namespaces/{namespace}/events");
    wait_until(text, || ns.api.get(&events).to_string().contains(text));
}

/// Makes the BackupRestore `name` there, and gives its status once it has this reason.
#[track_caller]
fn restore_in(
    ns: &BackupNamespace,
    [namespace, name]: [&str; 2],
    more: Value,
    reason: &str,
) -> Value {
    let template = json!({"spec": {"resources": {"requests": {"storage": "16Mi"}}}});
    let restore = json!({
        "apiVersion": "storage.simplyblock.io/v1alpha1", "kind": "BackupRestore", "metadata": {"name": name},
        "spec": merged(json!({"clusterName": "s", "pvcTemplate": template}), more),
    });
    let restores = format!("{GROUP}/namespaces/{namespace}/backuprestores");
    ns.api.call("POST", &restores, Some(&restore)).unwrap();
    let path = format!("{restores}/{name}");
    let status = wait_for(reason, || {
        let mut found = ns.api.get(&path);
        (condition(&found, "Ready")["reason"] == reason).then(|| found["status"].take())
    });
    ns.api.call("DELETE", &path, None).unwrap();
    status
}

#[test]
#[ignore = "slow"]
fn a_policy_serves_the_namespaces_that_it_allows_and_each_restores_only_its_own_data() {
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "schedule": "1h,2"}),
    );
    let shop = add_application(&ns, "shop", "p");
    let backup = wait_for("a backup", || ns.names("storagebackups").pop());
    let made = ns.ends_as(&format!("storagebackups/{backup}"), "Done");
    assert_eq!([&made["pvcNamespace"], &made["pvcName"]], [&shop, "shop"]);
    until_event_in(&ns, &shop, &backup);

    ns.edit(POLICY, json!({"allowedNamespaces": [shop]}));
    let blog = add_application(&ns, "blog", "p");
    until_event_in(&ns, &blog, "allowedNamespaces");
    ns.until_reason(POLICY, "OnSchedule", "PolicyAttachFailed");
    let wiki = add_application(&ns, "wiki", "misspelt");
    until_event_in(&ns, &wiki, "has no BackupPolicy misspelt");
    assert_eq!(ns.names("storagebackups"), [&*backup]);

    let of_shop = json!({"backupRef": {"name": backup}});
    let into_blog = merged(of_shop.clone(), json!({"targetNamespace": blog}));
    restore_in(&ns, [&blog, "r"], of_shop.clone(), "RestoreBackupNotReady");
    restore_in(
        &ns,
        [&shop, "away"],
        into_blog.clone(),
        "RestoreInvalidSpec",
    );
    assert_eq!(ns.names("volumes").len(), 3);
    for (restore, spec, target) in [
        ([&*shop, "own"], &of_shop, &shop),
        ([&*ns.namespace, "back"], &of_shop, &shop),
        ([&*ns.namespace, "over"], &into_blog, &blog),
    ] {
        let done = restore_in(&ns, restore, spec.clone(), "Ready");
        let claim = ns
            .api
            .get(&claim(target, &format!("{}-restored", restore[1])));
        assert_eq!(claim["status"]["phase"], "Bound");
        assert_eq!(claim["spec"]["volumeName"], done["pvName"]);
        ns.assert_holds(done["pvName"].as_str().unwrap(), &noise(1, MIB));
    }
}
