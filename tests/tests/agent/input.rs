//! Specs and settings as people write them, and errors that name the true cause and place.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use davit_tests::{Host, wait_for};
use serde_json::{Value, json};

/// What a command that must fail has to say.
#[track_caller]
fn complaint(host: &Host, args: &[&str]) -> String {
    let output = host
        .davit(args)
        .current_dir(host.path(""))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{args:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_choice_in_any_case_and_a_number_in_quotes_are_taken() {
    let host = Host::start();
    let mut spec = host.spec(&[("a.img", "64Mi")]);
    spec["hugepages"] = json!("OFF");
    spec["terminationPolicy"] = json!("donotterminate");
    spec["nvmfPort"] = json!(host.port.to_string());
    spec["supervision"] = json!({"restartLimit": "3"});
    let stored = host.must("PUT /v1/nodes/n1", &spec)["spec"].take();
    assert_eq!(stored["hugepages"], "off");
    assert_eq!(stored["terminationPolicy"], "DoNotTerminate");
    assert_eq!(stored["nvmfPort"], host.port);
    assert_eq!(stored["supervision"]["restartLimit"], 3);

    let spec = json!({"size": "1Mi", "accessMode": "MANYREADERS", "qos": {"iops": "1000"}});
    let volume = host.must("PUT /v1/volumes/v1?wait=True", &spec);
    assert_eq!(volume["accessMode"], "manyReaders");
    assert_eq!(volume["qos"]["iops"], 1000);
    for iops in ["1,000", "1.000", "01000"] {
        let spec = json!({"size": "1Mi", "qos": {"iops": iops}});
        assert_eq!(host.refused("PUT /v1/volumes/v2", &spec), "invalidField");
    }
}

#[test]
fn a_spec_file_is_read_however_it_was_saved() {
    let host = Host::stopped();
    let plan = |bytes: &[u8]| {
        fs::write(host.path("spec.yaml"), bytes).unwrap();
        let plan = host.cli(&format!(
            "plan --json -f {}",
            host.path("spec.yaml").display()
        ));
        serde_json::from_str::<Value>(&plan).unwrap()
    };
    let text = format!(
        "\u{feff}deviceFiles: [{{path: {:?}, size: 64mi}}]\r\nhugepages: Off\r\nnvmfPort: '{}'\r\ncpus: ['0']\r\n",
        host.path("a.img"),
        host.port
    );
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for plan in [plan(text.as_bytes()), plan(&utf16)] {
        assert_eq!(plan["nvmfPort"], host.port);
        assert_eq!(plan["cpus"], json!([0]));
        assert_eq!(plan["drives"][0]["size"], 64 << 20);
    }
}

#[test]
fn a_mistake_in_a_spec_is_placed_on_its_line_and_one_in_a_flag_on_none() {
    let host = Host::start();
    for (mistake, field) in [
        ("terminationPolicy: Keep", "terminationPolicy"),
        ("nvmfPort: 65536", "nvmfPort"),
        ("nvmfPort: 04420", "nvmfPort"),
        ("nvmfPort: 4.420", "nvmfPort"),
        ("nvmfport: 4420", "nvmfport"),
        ("spdkSystemMemory: much", "spdkSystemMemory"),
        ("cpus: 3-1", "cpus"),
        ("dataAddress: localhost", "dataAddress"),
        ("pcieAllowList: [here]", "pcieAllowList[0]"),
        (
            "supervision: {restartLimit: -1}",
            "supervision.restartLimit",
        ),
        ("hugepages: auto", "hugepages"),
    ] {
        let text = format!(
            "deviceFiles:\n  - path: /a.img\n    size: 1Gi\nhugepages: off\n{mistake}\nnodeIndex: 0\n"
        );
        fs::write(host.path("spec.yaml"), text).unwrap();
        for command in [&["plan"][..], &["node", "add", "n1"]] {
            let said = complaint(&host, &[command, &["-f", "spec.yaml"]].concat());
            let names_all = ["spec.yaml", field, "line 5"].map(|word| said.contains(word));
            assert_eq!(names_all, [true; 3], "{said}");
        }
    }
    let said = complaint(&host, &["node", "add", "n1", "--termination-policy=Keep"]);
    assert!(said.contains("Keep") && !said.contains("line"), "{said}");
}

#[test]
fn each_reason_why_the_agent_cannot_listen_has_its_own_advice() {
    let host = Host::stopped();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    fs::write(host.path("file"), "").unwrap();
    for (flag, words) in [
        (
            format!("--listen={}", taken.local_addr().unwrap()),
            "another port in --listen",
        ),
        (format!("--socket={}", "s".repeat(108)), "108 bytes"),
        ("--socket=file/socket".to_owned(), "not a folder"),
        (
            "--socket=/proc/davit/socket".to_owned(),
            "folder is missing",
        ),
    ] {
        let said = complaint(&host, &["agent", "--state-dir=state", &flag]);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_socket_may_have_the_longest_path_that_linux_takes() {
    let mut host = Host::stopped();
    let room = 107 - host.path("s").as_os_str().len() + 1;
    let socket = host.path(&"s".repeat(room));
    symlink(&socket, host.path("socket")).unwrap();
    host.agent_args = vec!["--socket".into(), socket.into()];
    host.start_agent();
    assert_eq!(host.get("/healthz")["status"], "ok");
}

#[test]
fn a_node_that_cannot_listen_says_why() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    host.cli("node shutdown n1");
    let taken = wait_for("the port", || {
        TcpListener::bind(("127.0.0.1", host.port)).ok()
    });
    let (_, problem) = host.call("POST /v1/nodes/n1/restart", &Value::Null);
    assert_eq!(problem["code"], "portInUse", "{problem}");
    assert!(
        problem["detail"]
            .as_str()
            .unwrap()
            .contains("stop what listens there")
    );
    drop(taken);
    host.sidecar_pid();
}
