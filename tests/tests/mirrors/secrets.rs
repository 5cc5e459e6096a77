//! The secret between legs.

use davit_tests::kubernetes::{HOSTS, Site, cluster};
use davit_tests::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::{busy_volume, conclude, until_leg};

fn secret_id(site: &Site, host: &str) -> Value {
    site.leg("v", host)["mirror"]["secretId"].take()
}

/// Waits until these legs have one and the same secret, which is not `old`.
#[track_caller]
fn until_shared(site: &Site, hosts: &[&str], old: &Value) -> Value {
    wait_for("a new secret on each leg", || {
        let id = secret_id(site, hosts[0]);
        let is_shared = hosts.iter().all(|host| secret_id(site, host) == id);
        (is_shared && id.is_string() && id != *old).then_some(id)
    })
}

fn ask_for_replacement(site: &Site) {
    let note = json!({"metadata": {"annotations": {"davit.internal/replace-secret": "now"}}});
    (site.api.call("PATCH", &site.path("volumes/v"), Some(&note))).unwrap();
}

fn is_replaced(volume: &Value) -> bool {
    volume["metadata"]["annotations"]["davit.internal/replace-secret"].is_null()
        && volume["status"]["retiredSecret"].is_null()
}

#[test]
fn a_secret_is_replaced_under_load_while_the_controller_dies_and_while_a_leg_is_down() {
    let site = Site::mirrored(2, &HOSTS);
    let load = busy_volume(&site);
    let first = until_shared(&site, &HOSTS, &Value::Null);
    site.with_dying_controller(
        || ask_for_replacement(&site),
        || is_replaced(&site.get("volumes/v")),
    );
    let second = until_shared(&site, &HOSTS, &first);
    site.until_on("v", &HOSTS);

    cluster(&["kill", "host3"]);
    until_leg(&site, "host3", "Out");
    ask_for_replacement(&site);
    site.wait("volumes/v", is_replaced);
    let third = secret_id(&site, "host1");
    assert!(third != second && third == secret_id(&site, "host2"));
    site.until_event("SecretReplaced");
    load.goes_on();
    cluster(&["start", "host3"]);
    assert_eq!(until_shared(&site, &HOSTS, &second), third);
    conclude(&site, load, &HOSTS);
}

#[test]
fn a_leg_that_leaves_takes_no_valid_secret_along() {
    let site = Site::mirrored(1, &HOSTS);
    let (load, known) = (busy_volume(&site), secret_id(&site, "host1"));
    let spare = HOSTS[1..].iter().find(|it| **it != site.partner("v"));
    let wish = json!({"pvName": "volume/v", "targetNodeUUID": site.uuid_of(spare.unwrap())});
    site.create("VolumeMigration", "m", wish);
    site.until("volumemigrations/m", "/status/phase", "Completed");
    until_shared(&site, &HOSTS[1..], &known);
    conclude(&site, load, &HOSTS[1..]);
}

#[test]
fn legs_that_cannot_unwrap_their_secrets_get_new_ones() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    let closed = json!({"clusterName": "s", "dhchap": true, "allowedNodes": ["host3"]});
    site.create("StoragePool", "closed", closed);
    site.add_volume("guarded", json!({"pool": "closed", "allowedHosts": []}));
    let (load, known) = (busy_volume(&site), secret_id(&site, "host1"));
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
                site.leg("guarded", host)["status"] == "locked"
            });
            assert_eq!(secret_id(&site, host), Value::Null);
        }
        cluster(&["start", "controller"]);
        for host in hosts {
            let is_open = |it: &Value| it["status"] == "online";
            let leg = wait_for("secrets", || {
                Some(site.leg("guarded", host)).filter(is_open)
            });
            assert_eq!(leg["authentication"], "mutual");
        }
    };
    lose_keys(&["host2"]);
    assert_eq!(until_shared(&site, &HOSTS[..2], &Value::Null), known);
    site.until_on("v", &HOSTS[..2]);
    load.goes_on();
    lose_keys(&HOSTS[..2]);
    until_shared(&site, &HOSTS[..2], &known);
    site.until_on("guarded", &HOSTS[..2]);
    conclude(&site, load, &HOSTS[..2]);
}
