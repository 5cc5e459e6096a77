//! Calls that make or change a node change only what they were asked to.

use std::fs;

use davit_tests::{BLOCK, Host, Initiator, TcpHost, Volume, assert_same, noise, unused_port};
use serde_json::{Value, json};

const ADDRESS: &str = "127.0.0.2";

/// Returns the flags that `n1` was added with.
fn add_guarded_node(host: &Host) -> String {
    let flags = format!(
        "--file {}:64Mi --hugepages off --nvmf-port {} --data-address {ADDRESS} \
         --termination-policy DoNotTerminate --max-subsystem-count 5",
        host.path("a.img").display(),
        host.port
    );
    host.cli(&format!("node add n1 {flags}"));
    flags
}

fn node(host: &Host) -> Value {
    host.get("/v1/nodes/n1")
}

/// The problem that the command line prints.
#[track_caller]
fn refusal(host: &Host, line: &str) -> Value {
    let mut command = host.davit(&line.split(' ').collect::<Vec<_>>());
    let output = command.arg("--json").output().unwrap();
    assert!(!output.status.success(), "{line} succeeded");
    serde_json::from_slice(&output.stderr).unwrap()
}

#[test]
fn adding_a_node_again_changes_nothing() {
    let host = Host::start();
    let flags = add_guarded_node(&host);
    let before = node(&host);
    host.cli(&format!("node add n1 {flags}"));
    assert_eq!(node(&host), before);

    let other = format!(
        "node add n1 {flags} --file {}:64Mi",
        host.path("b.img").display()
    );
    for line in [other.clone(), other + " --dry-run"] {
        let problem = refusal(&host, &line);
        assert_eq!(problem["code"], "nameExists");
        assert!(
            problem["detail"]
                .as_str()
                .unwrap()
                .contains("`deviceFiles`")
        );
    }
    assert_eq!(node(&host), before);
    assert!(!host.path("b.img").exists());
}

#[test]
fn of_two_different_creates_at_once_one_is_refused() {
    let host = Host::start();
    let create = |file| {
        host.call(
            "PUT /v1/nodes/n1?create=true",
            &host.spec(&[(file, "64Mi")]),
        )
        .0
    };
    let mut statuses = std::thread::scope(|scope| {
        ["a.img", "b.img"]
            .map(|file| scope.spawn(move || create(file)))
            .map(|it| it.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409]);
    assert_ne!(host.path("a.img").exists(), host.path("b.img").exists());
}

#[test]
fn a_whole_spec_drops_the_policy_and_the_address_only_by_name() {
    let host = Host::start();
    add_guarded_node(&host);
    let mut spec = host.spec(&[("a.img", "64Mi")]);
    let applied = host.must("PUT /v1/nodes/n1", &spec);
    assert_eq!(applied["spec"]["maxSubsystemCount"], 75);
    assert_eq!(applied["dataAddress"], ADDRESS);
    assert_eq!(
        host.refused("DELETE /v1/nodes/n1", &Value::Null),
        "terminationRefused"
    );

    (spec["terminationPolicy"], spec["dataAddress"]) = (json!("Retain"), Value::Null);
    fs::write(host.path("spec.json"), spec.to_string()).unwrap();
    host.cli(&format!(
        "node apply n1 -f {}",
        host.path("spec.json").display()
    ));
    assert_eq!(node(&host)["dataAddress"], "127.0.0.1");
    host.cli("node delete n1");
}

#[test]
fn drive_add_adds_only_drives_and_loses_none_to_another_call() {
    let host = Host::start();
    add_guarded_node(&host);
    let volume: Volume = host.create("v1", "8Mi");
    let mut client = Initiator::connect(&volume);
    client.write_durably(0, &noise(1, BLOCK)).unwrap();
    let before = node(&host);
    let add = |file: &str| format!("drive add n1 --file {}", host.path(file).display());

    assert!(
        host.cli(&(add("b.img:64Mi") + " --dry-run"))
            .contains("create")
    );
    assert!(!host.path("b.img").exists());
    std::thread::scope(|scope| {
        for file in ["b.img:64Mi", "c.img:64Mi", "b.img:64Mi", "a.img"] {
            let (host, line) = (&host, add(file));
            scope.spawn(move || host.cli(&line));
        }
    });
    assert_eq!(refusal(&host, &add("b.img:128Mi"))["code"], "nameExists");
    assert_eq!(refusal(&host, "drive add n1")["code"], "invalidField");
    assert_eq!(
        refusal(&host, "drive add n2 --serial S")["code"],
        "notFound"
    );
    let more = json!({"serials": ["S"], "nvmfPort": 1});
    assert_eq!(
        host.refused("POST /v1/nodes/n1/drives", &more),
        "unknownField"
    );

    let mut after = node(&host);
    let drives = after["drives"].as_array().unwrap();
    assert_eq!(
        drives.iter().filter(|it| it["status"] == "online").count(),
        3
    );
    assert_eq!(after["spec"]["deviceFiles"].as_array().unwrap().len(), 3);
    after["spec"]["deviceFiles"] = before["spec"]["deviceFiles"].clone();
    assert_eq!(after["spec"], before["spec"]);
    let found = Initiator::connect(&volume).read(0, BLOCK).unwrap();
    assert_same(&found, &noise(1, BLOCK));
}

#[test]
fn set_changes_only_what_it_names() {
    let host = Host::start();
    add_guarded_node(&host);
    let (mut spec, pid) = (node(&host)["spec"].take(), host.sidecar_pid());
    let set = |fields| host.must("PATCH /v1/nodes/n1", &fields)["spec"].take();

    let port = unused_port();
    set(json!({"supervision": {"restartLimit": 3}, "rpcPort": port}));
    spec["supervision"]["restartLimit"] = json!(3);
    spec["supervision"]["restartDelayMs"] = json!(1);
    let changed = set(json!({"supervision": {"restartDelayMs": 1}}));
    assert_eq!(changed["rpcPort"], port);
    assert_eq!(set(json!({"rpcPort": null})), spec);

    let plan = host.cli("node set n1 --max-subsystem-count 6 --dry-run --json");
    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert_eq!(
        plan["changes"],
        json!([{"field": "maxSubsystemCount", "effect": "restart"}])
    );
    assert_eq!(host.sidecar_pid(), pid);

    host.cli("node set n1 --max-subsystem-count 6 --always-poll=false");
    spec["maxSubsystemCount"] = json!(6);
    assert_eq!(node(&host)["spec"], spec);
    assert_eq!(
        host.refused(
            "PATCH /v1/nodes/n1",
            &json!({"nodeIndex": 0, "nodesPerSocket": 2})
        ),
        "fixedField"
    );
    assert_eq!(
        refusal(&host, "node set n2 --vcpu-count 1")["code"],
        "notFound"
    );
}

#[test]
fn edits_over_tcp_name_files_only_below_the_listed_folders() {
    let tcp = TcpHost::start(json!({}));
    tcp.host.add_node(&[("a.img", "64Mi")]);
    let call = |request, file| {
        let files = json!({"deviceFiles": [{"path": tcp.host.path(file), "size": "64Mi"}]});
        tcp.call(Some(&tcp.token()), request, &files).body
    };
    for request in [
        "PATCH /v1/nodes/n1",
        "POST /v1/nodes/n1/drives",
        "POST /v1/plan?node=n1&call=addDrives",
    ] {
        assert_eq!(call(request, "b.img")["code"], "pathNotAllowed");
    }
    let node = call("POST /v1/nodes/n1/drives", "drives/b.img");
    assert_eq!(node["drives"][1]["status"], "online", "{node}");
}

#[test]
fn a_node_is_erased_under_a_client_only_by_force() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    host.cli("node set n1 --termination-policy WipeOut");
    let mut client = Initiator::connect(&host.create("v1", "8Mi"));
    assert_eq!(refusal(&host, "node delete n1")["code"], "volumeInUse");
    client.write_durably(0, &noise(1, BLOCK)).unwrap();

    host.cli("node delete n1 --force");
    assert!(client.read(0, BLOCK).is_err());
    host.add_node(&[("a.img", "64Mi")]);
    assert_eq!(host.get("/v1/volumes"), json!([]));
}
