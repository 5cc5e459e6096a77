//! Seeing inside: events, metrics, `davit top`, the alert rules and the support bundle.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use davit_tests::{Initiator, MIB, TcpHost, noise, run, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

fn with_a_node() -> TcpHost {
    let tcp = TcpHost::start(json!({}));
    tcp.host.add_node(&[("a \"quoted\" \\.img", "128Mi")]);
    tcp
}

#[test]
fn events_give_the_state_and_then_each_change() {
    let tcp = with_a_node();
    let host = &tcp.host;
    host.create("v1", "1Mi");
    let stream = tcp.send(Some(&tcp.read_only_token()), "GET /v1/events", &Value::Null);
    let mut events = BufReader::new(stream).lines().filter_map(|line| {
        serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok()
    });
    let first: Vec<_> = events.by_ref().take(3).collect();
    assert_eq!(
        first[0],
        json!({"type": "node", "object": host.get("/v1/nodes/n1")})
    );
    assert_eq!(
        first[1],
        json!({"type": "volume", "object": host.volume("v1")})
    );
    assert_eq!(first[2]["type"], "synced");

    let mut expect = |kind: &str, field: &str, value: Value| {
        assert!(events.any(|event| event["type"] == kind && event["object"][field] == value));
    };
    host.create("v1", "2Mi");
    expect("volume", "size", json!(2 * MIB));
    expect("task", "status", json!("succeeded"));
    // No call follows this, so the event cannot be the echo of one.
    kill(sidecar(&tcp), Signal::SIGKILL).unwrap();
    expect("node", "crashes", json!(1));
    host.cli("volume delete v1");
    expect("volumeRemoved", "name", json!("v1"));
    host.cli("node delete n1");
    expect("nodeRemoved", "name", json!("n1"));
}

fn sidecar(tcp: &TcpHost) -> Pid {
    Pid::from_raw(tcp.host.sidecar_pid().try_into().unwrap())
}

#[test]
fn metrics_and_traffic_count_what_a_client_did() {
    let tcp = with_a_node();
    let volume = tcp.host.create("v1", "8Mi");
    let mut client = Initiator::connect(&volume);
    for offset in [0, MIB, 2 * MIB] {
        client.write(offset, &noise(1, 4096)).unwrap();
    }
    client.read(0, 8192).unwrap();

    let traffic = tcp.host.get("/v1/traffic");
    let (counted, drive) = (&traffic["volumes"][0], &traffic["drives"][0]);
    assert_eq!([&counted["name"], &counted["node"]], ["v1", "n1"]);
    assert_eq!(
        [&counted["writes"]["count"], &counted["reads"]["bytes"]],
        [3, 8192]
    );
    assert_eq!([&counted["used"], &counted["size"]], [3 * 4096, 8 * MIB]);
    assert_eq!(counted["drive"], drive["id"]);

    let labels = format!(
        r#"volume="v1",uuid={},node="n1",drive={}"#,
        counted["uuid"], drive["id"]
    );
    let writes = format!(r#"{labels},operation="write""#);
    let device = format!(
        r#"node="n1",drive={},device={}"#,
        drive["id"], drive["name"]
    );
    for (series, value) in [
        ("davit_host_nodes ".to_owned(), 1),
        (
            r#"davit_node_status{node="n1",status="online"}"#.to_owned(),
            1,
        ),
        (
            format!("davit_drive_provisioned_bytes{{{device}}}"),
            8 * MIB,
        ),
        (format!("davit_volume_used_bytes{{{labels}}}"), 3 * 4096),
        (format!("davit_volume_io_bytes_total{{{writes}}}"), 3 * 4096),
        (
            format!(r#"davit_volume_latency_seconds_bucket{{le="+Inf",{writes}}}"#),
            3,
        ),
    ] {
        assert_eq!(tcp.metric(&series), Some(value as f64), "{series}");
    }
}

#[test]
fn a_stuck_sidecar_shows_in_a_scrape_instead_of_hanging_it() {
    let tcp = with_a_node();
    tcp.host.create("v1", "8Mi");
    let pid = sidecar(&tcp);
    kill(pid, Signal::SIGSTOP).unwrap();
    wait_until("the node to be silent", || {
        tcp.metric("davit_node_answering{") == Some(0.0)
    });
    assert_eq!(
        tcp.metric("davit_volume_size_bytes{"),
        Some(8.0 * MIB as f64)
    );
    assert_eq!(tcp.host.get("/v1/traffic")["silentNodes"], json!(["n1"]));
    let _replaced = kill(pid, Signal::SIGCONT);
    wait_until("the node to answer", || {
        tcp.metric("davit_node_answering{") == Some(1.0)
    });
}

#[test]
fn top_shows_the_busy_volume_first() {
    let tcp = with_a_node();
    tcp.host.create("idle", "4Mi");
    let mut client = Initiator::connect(&tcp.host.create("worker", "4Mi"));
    client.write(0, &noise(1, MIB)).unwrap();
    let mut top = tcp.host.davit(&["top", "--once", "--json"]);
    let mut top = top.stdout(Stdio::piped()).spawn().unwrap();
    while top.try_wait().unwrap().is_none() {
        client.write(0, &noise(1, 4096)).unwrap();
    }
    let frame: Value = serde_json::from_reader(top.stdout.unwrap()).unwrap();
    let (busy, idle) = (&frame["volumes"][0], &frame["volumes"][1]);
    assert_eq!([&busy["name"], &idle["name"]], ["worker", "idle"]);
    assert!(busy["writes"]["iops"].as_u64() > Some(0), "{frame}");
    assert!(busy["writes"]["p99Microseconds"].as_u64() > Some(0));
    assert_eq!([&busy["reads"]["iops"], &idle["writes"]["iops"]], [0, 0]);
    assert_eq!(frame["drives"][0]["writes"], busy["writes"]);

    let text = tcp.host.cli("top --once --interval 0.1");
    let row = text.lines().find(|line| line.starts_with("worker"));
    assert!(row.unwrap().ends_with("25%"), "{text}");
}

#[test]
fn alerts_name_only_metrics_that_exist_and_each_has_its_runbook() {
    let rules = include_str!("../../../deploy/alerts.yaml");
    let runbook = include_str!("../../../docs/tasks/runbook.md");
    let page = TcpHost::start(json!({})).host.get("/metrics");
    let declared = page.as_str().unwrap().lines().filter_map(|line| {
        Some(match line.strip_prefix("# TYPE ")?.split_once(' ')? {
            (name, "counter") => format!("{name}_total"),
            (name, "histogram") => format!("{name}_bucket"),
            (name, _) => name.to_owned(),
        })
    });
    let declared: Vec<_> = declared.collect();
    // The controller's own tests hold its group to its metrics.
    let (of_agents, _) = rules.split_once("- name: davit-controller").unwrap();
    let words = of_agents.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("davit_")).collect();
    assert!(named.len() > 10);
    for name in named {
        assert!(declared.iter().any(|known| known == name), "{name}");
    }
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(runbook.contains(&format!("## {alert}\n")), "{alert}");
    }
}

#[test]
fn a_support_bundle_has_no_secret_and_needs_no_agent() {
    let mut tcp = with_a_node();
    let secrets = [
        tcp.token(),
        tcp.read_only_token(),
        "a later secret".to_owned(),
    ];
    let host = &mut tcp.host;
    host.create("v1", "1Mi");
    fs::write(host.path("state/nodes/n1/new.key"), &secrets[2]).unwrap();
    // A token that was pasted in the wrong place ends up in a task.
    host.refused(
        "PUT /v1/nodes/n2",
        &json!({"deviceFiles": [{"path": secrets[0]}]}),
    );

    let captured = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../host/tests/fixtures/vm-v1.tar.gz"
    );
    fs::create_dir(host.path("sysroot")).unwrap();
    run(Command::new("tar")
        .args(["-xzf", captured])
        .current_dir(host.path("sysroot")));
    for (name, agent_is_up) in [("up.tgz", true), ("down.tgz", false)] {
        let mut davit = host.davit(&["support-bundle", "--state-dir=state", "--log=agent.log"]);
        run(davit
            .args(["-o", name, "--sysroot=sysroot"])
            .current_dir(host.path("")));
        let tar = |options| {
            Command::new("tar")
                .arg(options)
                .arg(host.path(name))
                .output()
        };
        let [names, content] = ["-tzf", "-xzOf"]
            .map(|options| String::from_utf8_lossy(&tar(options).unwrap().stdout).into_owned());
        for file in [
            "n1/node.json",
            "n1/sidecar.log",
            "agent.log",
            "sysroot.tar.gz",
        ] {
            assert!(names.contains(file), "{file}: {names}");
        }
        assert_eq!(content.contains("davit_node_status{"), agent_is_up);
        assert_eq!(content.contains("[redacted]"), agent_is_up);
        assert_eq!(content.contains("cannot reach an agent"), !agent_is_up);
        assert!(!secrets.iter().any(|secret| content.contains(secret)));
        host.kill_agent();
    }
}
