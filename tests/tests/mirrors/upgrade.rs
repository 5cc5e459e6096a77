//! A release with another protocol between legs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use davit_tests::kubernetes::{HOSTS, Namespace, agent, cluster, state};
use davit_tests::wait_until;
use serde_json::Value;

use crate::{busy_volume, finish_and_verify};

/// While it lives, the sidecar program beside each agent stands in for one of version 1.
struct OldRelease;

impl OldRelease {
    fn install() -> Self {
        let [program, real] =
            ["davit-sidecar", "real-sidecar"].map(|it| state().join("bin").join(it));
        let script = "#!/bin/sh\nDAVIT_PEER_PROTOCOL=1 exec /run/bin/real-sidecar \"$@\"\n";
        fs::rename(&program, real).unwrap();
        fs::write(&program, script).unwrap();
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
        Self
    }
}

impl Drop for OldRelease {
    fn drop(&mut self) {
        let folder = state().join("bin");
        fs::remove_file(folder.join("davit-sidecar")).unwrap();
        fs::hard_link(folder.join("real-sidecar"), folder.join("davit-sidecar")).unwrap();
    }
}

#[test]
fn nodes_whose_protocol_changes_wait_for_each_other_and_restart_together_under_load() {
    let ns = Namespace::mirrored(2, &HOSTS);
    let load = busy_volume(&ns);
    let operate = |host, verb: &str| {
        let path = format!("/v1/nodes/{}/{verb}", ns.node_name(host));
        agent(host, "POST", &path)
    };
    let version = |host| ns.real_node(host)["sidecar"]["peerProtocol"].take();
    let present = version("host1");
    cluster(&["kill", "controller"]);
    let old = OldRelease::install();
    assert_eq!(
        HOSTS.map(|it| operate(it, "upgrade")["sidecar"]["peerProtocol"].take()),
        [1; 3]
    );
    drop(old);

    operate("host3", "freeze");
    cluster(&["start", "controller"]);
    for host in HOSTS {
        ns.wait(&ns.node(host), |it| {
            let text = format!("{} is not ready", ns.node_name("host3"));
            it["status"]["conditions"].to_string().contains(&text)
        });
    }
    ns.until_on("v", &HOSTS);
    load.goes_on();
    assert_eq!(HOSTS.map(version), [1; 3]);

    operate("host3", "thaw");
    let upgrade = |host| ns.tasks(host, "upgradeNode").get(1).cloned();
    wait_until("the upgrades", || {
        (HOSTS.map(upgrade).iter())
            .all(|it| it.as_ref().is_some_and(|it| it["status"] == "succeeded"))
    });
    let times = |key: &str| HOSTS.map(|host| upgrade(host).unwrap()[key].as_u64().unwrap());
    let (begun, ended) = (times("createdMs"), times("finishedMs"));
    assert!(
        begun.iter().max() < ended.iter().min(),
        "{begun:?} {ended:?}"
    );
    assert_eq!(HOSTS.map(version), [(); 3].map(|()| Value::clone(&present)));
    ns.until_reason("storagenodesets/s", "Ready", "Ready");
    finish_and_verify(&ns, load, &HOSTS);
}
