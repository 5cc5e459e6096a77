//! simplyblock's protocol, as far as it needs no drive. The part `snode` has the rest.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use davit_tests::{Host, Reply, TcpHost, unused_port, wait_until};
use serde_json::{Value, json};

const NO_BODY: &Value = &Value::Null;

fn start_in(mut host: Host, allowed: &str, config: &Value) -> TcpHost {
    let (address, file) = (([127, 0, 0, 1], unused_port()).into(), host.path("config"));
    let config = json!({"logFormat": "json", "snode": config});
    fs::write(&file, config.to_string()).unwrap();
    host.agent_args = vec![
        format!("--listen={address}").into(),
        format!("--snode-allow={allowed}").into(),
        "--config".into(),
        file.into(),
    ];
    host.start_agent();
    TcpHost { host, address }
}

fn start(allowed: &str) -> TcpHost {
    start_in(Host::stopped(), allowed, NO_BODY)
}

#[track_caller]
fn assert_failed(reply: &Reply, status: u16, words: &str) {
    let Reply { body, .. } = reply;
    assert_eq!(reply.status, status, "{body}");
    assert_eq!(body["status"], false);
    assert_eq!(body["results"], json!([]));
    assert!(body["error"].as_str().unwrap().contains(words), "{body}");
}

#[test]
fn only_a_listed_address_gets_in_and_only_to_this_protocol() {
    let closed = TcpHost::start(json!({}));
    assert_eq!(closed.call(None, "GET /snode/check", NO_BODY).status, 401);
    assert_eq!(
        closed.host.refused("GET /snode/check", NO_BODY),
        "forbidden"
    );

    let other = start("192.0.2.0/24");
    assert_eq!(other.call(None, "GET /snode/check", NO_BODY).status, 401);
    let reader = other.read_only_token();
    let kill = other.call(Some(&reader), "GET /snode/spdk_process_kill", NO_BODY);
    assert_eq!(kill.status, 403);

    let open = start("192.0.2.0/24,127.0.0.1");
    let get = |path| open.call(None, &format!("GET {path}"), NO_BODY);
    assert_eq!(get("/").body["results"], "Live");
    let check = get("/snode/check/?unknown=1");
    assert_eq!(check.body, json!({"status": true, "results": true}));
    assert!(check.head.contains("content-length"));
    assert_eq!(get("/v1/nodes").status, 401);
    assert_eq!(get("/snode/../v1/nodes").status, 404);
}

#[test]
fn info_describes_the_host_and_no_cloud() {
    let info = &start("127.0.0.1")
        .call(None, "GET /snode/info", NO_BODY)
        .body["results"];
    assert_eq!(info["cloud_instance"], json!({}));
    assert_eq!(info["nodes_config"], json!({}));
    assert_eq!(info["network_interface"]["lo"]["ip"], "127.0.0.1");
    assert!(info["memory"].as_u64() > info["memory_details"]["free"].as_u64());
    let sockets = info["cpu_topology"].as_object().unwrap().values();
    let cpus: usize = sockets.map(|cpus| cpus.as_array().unwrap().len()).sum();
    assert_eq!(info["cpu_count"], cpus);
}

#[test]
fn refusals_have_the_protocols_shapes_and_are_audited() {
    let tcp = start("127.0.0.1");
    let call = |request, body: Value| tcp.call(None, request, &body);
    let missing = call("GET /snode/ifc_is_tcp", Value::Null);
    assert_eq!(missing.status, 422);
    assert_eq!(missing.body[0]["type"], "missing");
    assert_eq!(missing.body[0]["loc"], json!(["nic"]));
    let partition = "POST /snode/make_gpt_partitions";
    let path = call(partition, json!({"nbd_device": tcp.host.path("config")}));
    assert_eq!(path.body[0]["loc"], json!(["nbd_device"]));

    let drive = json!({"device_pci": "ffff:ff:1f.7"});
    let format = call("POST /snode/format_device_with_4k", drive.clone());
    assert_failed(&format, 409, "snode.node");
    let erase = call("POST /snode/delete_dev_gpt_partitions", drive);
    assert_failed(&erase, 200, "snode.node");
    assert_failed(&call("POST /snode/join_swarm", json!({})), 200, "Docker");
    let is_up = call("GET /snode/spdk_process_is_up", Value::Null);
    assert_failed(&is_up, 200, "port 8080");
    let kill = call("GET /snode/spdk_process_kill", Value::Null);
    assert_eq!(kill.body["results"], true);

    let outcomes: Vec<_> = (tcp.audit().iter().map(|line| line["outcome"].clone())).collect();
    let expected = [
        "invalidField",
        "notFound",
        "notFound",
        "notSupported",
        "done",
    ];
    assert_eq!(outcomes, expected);
}

#[test]
fn a_key_stays_private_and_in_its_folder() {
    let tcp = start("127.0.0.1");
    let write = |name| {
        let key = json!({"name": name, "content": "DHHC-1:00:a:"});
        tcp.call(None, "POST /snode/write_key_file", &key)
    };
    let path = tcp.host.path("state/snode/keys/host_1");
    assert_eq!(write("host_1").body["results"], json!(path));
    assert_eq!(fs::read_to_string(&path).unwrap(), "DHHC-1:00:a:");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for name in ["", "../../token"] {
        assert_failed(&write(name), 200, "letters");
    }
}

#[test]
fn roles_are_dealt_as_simplyblock_deals_them() {
    let tcp = start("127.0.0.1");
    for (cores, alceml, distrib, poller) in [
        (8, 3..4, 4..6, 6..8),
        (16, 3..5, 5..10, 10..16),
        (24, 13..16, 3..13, 16..24),
        (32, 16..19, 4..16, 19..32),
    ] {
        let spec = json!({"cores": Vec::from_iter(0..cores), "number_of_alceml_devices": 3});
        let reply = tcp.call(None, "POST /snode/recalculate_cores_distribution", &spec);
        for (role, cores) in [("alceml", alceml), ("distrib", distrib), ("poller", poller)] {
            let dealt = &reply.body["results"][format!("{role}_cpu_cores")];
            assert_eq!(*dealt, json!(Vec::from_iter(cores)), "{role}");
        }
    }
}

#[test]
fn a_stored_share_is_kept_from_nodes_until_the_config_drops_it() {
    let host = Host::stopped();
    let stored = host.path("state/snode/share.json");
    fs::create_dir_all(stored.parent().unwrap()).unwrap();
    fs::write(&stored, include_str!("../../fixtures/snode-share-v1.json")).unwrap();
    let mut spec = host.spec(&[("a.img", "64Mi")]);
    spec["cpus"] = json!("0");

    let config = json!({"node": {"serials": ["NO-SUCH-DRIVE"]}});
    let mut host = start_in(host, "127.0.0.1", &config).host;
    assert_eq!(host.refused("POST /v1/plan", &spec), "cpuUnavailable");
    host.kill_agent();

    let host = start_in(host, "127.0.0.1", NO_BODY).host;
    wait_until("the share to be given up", || {
        host.call("POST /v1/plan", &spec).0 == 200
    });
    assert!(!stored.exists());
}
