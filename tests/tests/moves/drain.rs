use davit_tests::kubernetes::{HOSTS, Load, Site, cluster, in_sync};
use davit_tests::wait_until;
use serde_json::{Value, json};

/// Uncordons its host when it is dropped.
struct Cordon(&'static str);

impl Cordon {
    fn new(host: &'static str) -> Self {
        cluster(&["exec", "kubectl", "cordon", host]);
        Self(host)
    }
}

impl Drop for Cordon {
    fn drop(&mut self) {
        cluster(&["exec", "kubectl", "uncordon", self.0]);
    }
}

fn drain(site: &Site, host: &str) -> Value {
    let all = site.get("storagenodesets/s")["status"]["drainCoordination"].take();
    let mut all = all.as_array().into_iter().flatten();
    all.find(|it| it["hostname"] == host)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
fn until_held(site: &Site, host: &str, cause: &str) {
    wait_until(cause, || {
        drain(site, host)["message"]
            .as_str()
            .is_some_and(|it| it.contains(cause))
    });
    assert_eq!(drain(site, host)["phase"], "detected");
    assert_eq!(site.real_node(host)["status"], "online");
    wait_until("its budget", || is_guarded(site, host));
}

fn is_guarded(site: &Site, host: &str) -> bool {
    let budgets = format!(
        "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
        site.namespace
    );
    site.api.get(&format!("{budgets}/simplyblock-drain-{host}"))["spec"]["minAvailable"] == 1
}

#[test]
fn a_second_drain_waits_until_the_first_worker_is_back_in_sync_while_the_controller_dies() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host1");
    let (load, mut first) = (Load::start(&site, "v"), None);
    wait_until("the budgets", || {
        is_guarded(&site, "host1") && is_guarded(&site, "host2")
    });
    site.with_dying_controller(
        || first = Some(Cordon::new("host1")),
        || !is_guarded(&site, "host1"),
    );
    assert_eq!(drain(&site, "host1")["phase"], "draining");
    assert_eq!(site.real_node("host1")["status"], "offline");
    assert_eq!(site.head("v"), "host2");

    let second = Cordon::new("host2");
    until_held(&site, "host2", "waiting for host1");
    cluster(&["kill", "host1"]);
    load.goes_on();
    cluster(&["start", "host1"]);
    drop(first);
    wait_until("the second turn", || !is_guarded(&site, "host2"));
    let status = site.status("v");
    assert_eq!(
        (in_sync(&status), &status["head"]),
        (vec!["host1"], &json!("host1"))
    );
    load.goes_on();
    drop(second);
    wait_until("the end", || {
        HOSTS.iter().all(|host| drain(&site, host).is_null())
    });
    assert_eq!(in_sync(&site.status("v")), HOSTS[..2]);
    load.finish();
    site.assert_legs_equal("v");
}

#[test]
fn without_parity_a_drain_waits_until_the_outage_is_accepted() {
    let site = Site::on(&["host1"]);
    site.add_filled("v", "host1");
    let cordon = Cordon::new("host1");
    until_held(&site, "host1", "davit.internal/accept-outage=true");
    let consent = json!({"metadata": {"annotations": {"davit.internal/accept-outage": "true"}}});
    site.api
        .call("PATCH", &site.path("storageclusters/s"), Some(&consent))
        .unwrap();
    wait_until("the release", || !is_guarded(&site, "host1"));
    drop(cordon);
    site.assert_intact("v");
}
