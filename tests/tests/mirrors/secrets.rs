//! The secret between legs.

use davit_tests::kubernetes::{HOSTS, Namespace, cluster};
use davit_tests::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::{busy_volume, finish_and_verify, until_leg};

fn secret_id(ns: &Namespace, host: &str) -> Value {
    ns.leg("v", host)["mirror"]["secretId"].take()
}

/// Waits until these legs have one and the same secret, which is not `old`.
#[track_caller]
fn until_shared(ns: &Namespace, hosts: &[&str], old: &Value) -> Value {
    wait_for("a new secret on each leg", || {
        let id = secret_id(ns, hosts[0]);
        let is_shared = hosts.iter().all(|host| secret_id(ns, host) == id);
        (is_shared && id.is_string() && id != *old).then_some(id)
    })
}

fn ask_for_replacement(ns: &Namespace) {
    let note = json!({"metadata": {"annotations": {"davit.internal/replace-secret": "now"}}});
    ns.api.patch(&ns.path("volumes/v"), note);
}

fn is_replaced(volume: &Value) -> bool {
    volume["metadata"]["annotations"]["davit.internal/replace-secret"].is_null()
        && volume["status"]["retiredSecret"].is_null()
}

#[test]
fn a_secret_is_replaced_under_load_while_the_controller_dies_and_while_a_leg_is_down() {
    let ns = Namespace::mirrored(2, &HOSTS);
    let load = busy_volume(&ns);
    let first = until_shared(&ns, &HOSTS, &Value::Null);
    ns.with_dying_controller(
        || ask_for_replacement(&ns),
        || is_replaced(&ns.get("volumes/v")),
    );
    let second = until_shared(&ns, &HOSTS, &first);
    ns.until_on("v", &HOSTS);

    cluster(&["kill", "host3"]);
    until_leg(&ns, "host3", "Out");
    ask_for_replacement(&ns);
    ns.wait("volumes/v", is_replaced);
    let third = secret_id(&ns, "host1");
    assert!(third != second && third == secret_id(&ns, "host2"));
    ns.until_event("SecretReplaced");
    load.goes_on();
    cluster(&["start", "host3"]);
    assert_eq!(until_shared(&ns, &HOSTS, &second), third);
    finish_and_verify(&ns, load, &HOSTS);
}

#[test]
fn a_leg_that_leaves_takes_no_valid_secret_along() {
    let ns = Namespace::mirrored(1, &HOSTS);
    let (load, known) = (busy_volume(&ns), secret_id(&ns, "host1"));
    let spare = HOSTS[1..].iter().find(|it| **it != ns.partner("v"));
    let spec = json!({"pvName": "volume/v", "targetNodeUUID": ns.uuid_of(spare.unwrap())});
    ns.create("VolumeMigration", "m", spec);
    ns.until("volumemigrations/m", "/status/phase", "Completed");
    until_shared(&ns, &HOSTS[1..], &known);
    finish_and_verify(&ns, load, &HOSTS[1..]);
}

#[test]
fn legs_that_cannot_unwrap_their_secrets_get_new_ones() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    let closed = json!({"clusterName": "s", "dhchap": true, "allowedNodes": ["host3"]});
    ns.create("StoragePool", "closed", closed);
    ns.add_volume("guarded", json!({"pool": "closed", "allowedHosts": []}));
    let (load, known) = (busy_volume(&ns), secret_id(&ns, "host1"));
    // To its drives, a host that has lost its keys is another host.
    let lose_keys = |hosts: &[&str]| {
        cluster(&["kill", "controller"]);
        for host in hosts {
            cluster(&[
                "on",
                host,
                "sh",
                "-c",
                "rm -r /var/lib/davit-keys && sync -f /var/lib",
            ]);
            cluster(&["kill", host]);
            cluster(&["start", host]);
            wait_until("a locked volume", || {
                ns.leg("guarded", host)["status"] == "locked"
            });
            assert_eq!(secret_id(&ns, host), Value::Null);
        }
        cluster(&["start", "controller"]);
        for host in hosts {
            let is_open = |it: &Value| it["status"] == "online";
            let leg = wait_for("secrets", || Some(ns.leg("guarded", host)).filter(is_open));
            assert_eq!(leg["authentication"], "mutual");
        }
    };
    lose_keys(&["host2"]);
    assert_eq!(until_shared(&ns, &HOSTS[..2], &Value::Null), known);
    ns.until_on("v", &HOSTS[..2]);
    load.goes_on();
    lose_keys(&HOSTS[..2]);
    until_shared(&ns, &HOSTS[..2], &known);
    ns.until_on("guarded", &HOSTS[..2]);
    finish_and_verify(&ns, load, &HOSTS[..2]);
}
