use davit_tests::kubernetes::{HOSTS, Load, Namespace, cluster, in_sync};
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

fn drain(ns: &Namespace, host: &str) -> Value {
    let all = ns.get("storagenodesets/s")["status"]["drainCoordination"].take();
    let mut all = all.as_array().into_iter().flatten();
    all.find(|it| it["hostname"] == host)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
fn until_held(ns: &Namespace, host: &str, cause: &str) {
    wait_until(cause, || {
        drain(ns, host)["message"]
            .as_str()
            .is_some_and(|it| it.contains(cause))
    });
    assert_eq!(drain(ns, host)["phase"], "detected");
    assert_eq!(ns.real_node(host)["status"], "online");
    wait_until("its budget", || is_guarded(ns, host));
}

fn is_guarded(ns: &Namespace, host: &str) -> bool {
    let budgets = format!(
        "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
        ns.namespace
    );
    ns.api.get(&format!("{budgets}/simplyblock-drain-{host}"))["spec"]["minAvailable"] == 1
}

#[test]
#[ignore = "slow"]
fn a_second_drain_waits_until_the_first_worker_is_back_in_sync_while_the_controller_dies() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host1");
    let (load, mut first) = (Load::start(&ns, "v"), None);
    wait_until("the budgets", || {
        is_guarded(&ns, "host1") && is_guarded(&ns, "host2")
    });
    ns.with_dying_controller(
        || first = Some(Cordon::new("host1")),
        || !is_guarded(&ns, "host1"),
    );
    assert_eq!(drain(&ns, "host1")["phase"], "draining");
    assert_eq!(ns.real_node("host1")["status"], "offline");
    assert_eq!(ns.head("v"), "host2");

    let second = Cordon::new("host2");
    until_held(&ns, "host2", "waiting for host1");
    cluster(&["kill", "host1"]);
    load.goes_on();
    cluster(&["start", "host1"]);
    drop(first);
    wait_until("the second turn", || !is_guarded(&ns, "host2"));
    let status = ns.status("v");
    assert_eq!(
        (in_sync(&status), &status["head"]),
        (vec!["host1"], &json!("host1"))
    );
    load.goes_on();
    drop(second);
    wait_until("the end", || {
        HOSTS.iter().all(|host| drain(&ns, host).is_null())
    });
    assert_eq!(in_sync(&ns.status("v")), HOSTS[..2]);
    load.finish();
    ns.assert_legs_equal("v");
}

#[test]
fn without_parity_a_drain_waits_until_the_outage_is_accepted() {
    let ns = Namespace::on(&["host1"]);
    ns.add_filled("v", "host1");
    let cordon = Cordon::new("host1");
    until_held(&ns, "host1", "davit.internal/accept-outage=true");
    let consent = json!({"metadata": {"annotations": {"davit.internal/accept-outage": "true"}}});
    ns.api.patch(&ns.path("storageclusters/s"), consent);
    wait_until("the release", || !is_guarded(&ns, "host1"));
    drop(cordon);
    ns.assert_intact("v");
}
