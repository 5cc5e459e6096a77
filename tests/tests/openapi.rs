//! schemathesis against an agent with a real node. `scripts/setup api` installs it.

#![allow(clippy::unwrap_used)]

use std::process::Command;
use std::{env, fs};

use davit_tests::{TcpHost, run};
use serde_json::{Value, json};

const TEST: &str = "generated_requests_find_no_failure_and_no_breach_of_the_document";
const CONFINED: &str = "DAVIT_TEST_CONFINED";

/// The test runs itself again inside `tests/confine`, since generated requests may name anything.
#[test]
fn generated_requests_find_no_failure_and_no_breach_of_the_document() {
    if env::var_os(CONFINED).is_some() {
        assert_confined();
        return generate_requests();
    }
    let folder = tempfile::tempdir().unwrap();
    let report = run(
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/confine"))
            .arg(folder.path().canonicalize().unwrap())
            .arg(env::current_exe().unwrap())
            .args(["--exact", TEST, "--nocapture"])
            .env(CONFINED, "1"),
    );
    println!("{report}");
    assert!(report.contains("1 passed"));
}

fn assert_confined() {
    let entries = |folder| fs::read_dir(folder).map_or(0, Iterator::count);
    assert_eq!(entries("/dev"), 4);
    assert_eq!(entries("/sys/bus/pci") + entries("/sys/block"), 0);
    for path in [
        "/",
        "/sys",
        "/proc/sys/vm/nr_hugepages",
        env!("CARGO_MANIFEST_DIR"),
    ] {
        run(Command::new("test").args(["!", "-w", path]));
    }
}

fn generate_requests() {
    let tcp = TcpHost::start(json!({}));
    let host = &tcp.host;
    let node = host.add_node(&[("a.img", "256Mi")]);
    host.create("v1", "8Mi");
    let task = host.get("/v1/tasks")[0]["id"].clone();

    // Without real names, nearly every request would end at a 404.
    let known = |name: &str, values: &[&Value]| {
        format!("[dictionaries.{name}]\nvalues = {}\n", json!(values))
    };
    let settings = known("names", &[&node["name"], &json!("v1")])
        + &known("ids", &[&task, &node["drives"][0]["id"]])
        + "[parameters]\n\
           'path.name' = { dictionary = 'names', probability = 0.7 }\n\
           'path.id' = { dictionary = 'ids', probability = 0.5 }\n";
    fs::write(host.path("schemathesis.toml"), settings).unwrap();

    let schemathesis = |selection: &[&str]| {
        let report = run(
            Command::new(davit_tests::installed("schemathesis/bin/schemathesis"))
                .current_dir(host.path(""))
                .args(["run", &format!("http://{}/v1/openapi.json", tcp.address)])
                .args([
                    "--header",
                    &format!("Authorization: Bearer {}", tcp.token()),
                ])
                .args(["--seed", "1", "--max-examples", "25", "--no-shrink"])
                .args(["--phases", "coverage,fuzzing", "--checks", "all"])
                // What the host can give is not in the schema, so a well-formed request may be refused.
                .args(["--exclude-checks", "positive_data_acceptance"])
                .args(selection),
        );
        println!("{report}");
    };
    // The stream of events never ends, and what stops the node comes last.
    let stops = "^(delete_nodes_name|post_nodes_name_shutdown)$";
    schemathesis(&[
        "--exclude-path",
        "/v1/events",
        "--exclude-operation-id-regex",
        stops,
    ]);
    // Suspending it is among the generated calls.
    host.must("POST /v1/nodes/n1/resume", &Value::Null);
    assert_eq!(host.get("/v1/nodes/n1")["status"], "online");
    assert_eq!(host.get("/v1/nodes/n1")["crashes"], 0);
    schemathesis(&["--include-operation-id-regex", stops]);

    let audit = tcp.audit();
    for change in ["PUT /v1/volumes/", "DELETE /v1/nodes/n1"] {
        let was_done = |line: &Value| {
            let [who, what] = ["who", "what"].map(|key| line[key].as_str().unwrap());
            who.starts_with("token") && what.starts_with(change) && line["outcome"] == "done"
        };
        assert!(audit.iter().any(was_done), "no {change} got through");
    }
}
