//! Claims and restores in the namespaces of applications.

use davit_tests::kubernetes::{GROUP, Site, condition};
use davit_tests::{MIB, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{Archive, merged};

const POLICY: &str = "backuppolicies/p";

/// With a claim `name` that names `policy`.
fn add_application(site: &Archive, name: &str, policy: &str) -> String {
    let namespace = format!("{}-{name}", site.namespace);
    let wish = json!({"metadata": {"name": namespace}});
    (site.api.call("POST", "/api/v1/namespaces", Some(&wish))).unwrap();
    site.add_claim_in(&namespace, name, json!({}));
    site.write(name, 0, &noise(1, MIB));
    let patch = json!({"metadata": {"annotations": {"simplyblock.io/backup-policy": policy}}});
    (site
        .api
        .call("PATCH", &claim(&namespace, name), Some(&patch)))
    .unwrap();
    namespace
}

fn claim(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}")
}

#[track_caller]
fn until_told(site: &Archive, namespace: &str, text: &str) {
    let events = format!("/api/v1/namespaces/{namespace}/events");
    wait_until(text, || site.api.get(&events).to_string().contains(text));
}

/// Makes the BackupRestore `name` there, and gives its status once it has this reason.
#[track_caller]
fn restore_in(site: &Archive, [namespace, name]: [&str; 2], more: Value, reason: &str) -> Value {
    let template = json!({"spec": {"resources": {"requests": {"storage": "16Mi"}}}});
    let restore = json!({
        "apiVersion": "storage.simplyblock.io/v1alpha1", "kind": "BackupRestore", "metadata": {"name": name},
        "spec": merged(json!({"clusterName": "s", "pvcTemplate": template}), more),
    });
    let restores = format!("{GROUP}/namespaces/{namespace}/backuprestores");
    site.api.call("POST", &restores, Some(&restore)).unwrap();
    let path = format!("{restores}/{name}");
    let status = wait_for(reason, || {
        let mut found = site.api.get(&path);
        (condition(&found, "Ready")["reason"] == reason).then(|| found["status"].take())
    });
    site.api.call("DELETE", &path, None).unwrap();
    status
}

#[test]
fn a_policy_serves_the_namespaces_that_it_allows_and_each_restores_only_its_own_data() {
    let site = Archive::of(Site::on(&["host1"]));
    site.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "schedule": "1h,2"}),
    );
    let shop = add_application(&site, "shop", "p");
    let backup = wait_for("a backup", || site.names("storagebackups").pop());
    let made = site.ends_as(&format!("storagebackups/{backup}"), "Done");
    assert_eq!([&made["pvcNamespace"], &made["pvcName"]], [&shop, "shop"]);
    until_told(&site, &shop, &backup);

    site.edit(POLICY, json!({"allowedNamespaces": [shop]}));
    let blog = add_application(&site, "blog", "p");
    until_told(&site, &blog, "allowedNamespaces");
    site.until_reason(POLICY, "OnSchedule", "PolicyAttachFailed");
    let wiki = add_application(&site, "wiki", "misspelt");
    until_told(&site, &wiki, "has no BackupPolicy misspelt");
    assert_eq!(site.names("storagebackups"), [&*backup]);

    let of_shop = json!({"backupRef": {"name": backup}});
    let into_blog = merged(of_shop.clone(), json!({"targetNamespace": blog}));
    restore_in(
        &site,
        [&blog, "r"],
        of_shop.clone(),
        "RestoreBackupNotReady",
    );
    restore_in(
        &site,
        [&shop, "away"],
        into_blog.clone(),
        "RestoreInvalidSpec",
    );
    assert_eq!(site.names("volumes").len(), 3);
    for (restore, wish, target) in [
        ([&*shop, "own"], &of_shop, &shop),
        ([&*site.namespace, "back"], &of_shop, &shop),
        ([&*site.namespace, "over"], &into_blog, &blog),
    ] {
        let done = restore_in(&site, restore, wish.clone(), "Ready");
        let claim = site
            .api
            .get(&claim(target, &format!("{}-restored", restore[1])));
        assert_eq!(claim["status"]["phase"], "Bound");
        assert_eq!(claim["spec"]["volumeName"], done["pvName"]);
        site.assert_holds(done["pvName"].as_str().unwrap(), &noise(1, MIB));
    }
}
