//! Who gets in over TCP, what they may name, and what is written down about it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use davit_tests::{Host, TcpHost, run, wait_for};
use serde_json::{Value, json};

const NO_BODY: &Value = &Value::Null;

#[test]
fn no_route_is_open_but_the_two_of_health_and_the_second_token_only_reads() {
    let tcp = TcpHost::start(json!({}));
    let document = tcp.host.get("/v1/openapi.json");
    let documented = document["paths"].as_object().unwrap();
    assert!(documented.len() >= 18);
    let paths = documented.keys().map(String::as_str);
    let mut open = Vec::new();
    for path in paths.chain(["/", "/snode/info", "/healthz/", "/healthz/../v1/nodes"]) {
        let path = path
            .replace("{id}", &"0".repeat(32))
            .replace(['{', '}'], "");
        for method in ["GET", "HEAD", "PUT", "POST", "DELETE", "PATCH", "OPTIONS"] {
            let request = format!("{method} {path}");
            let [without, wrong] = [None, Some("guess")].map(|t| tcp.call(t, &request, NO_BODY));
            assert_eq!(without.status, wrong.status, "{request}");
            if without.status == 401 {
                assert!(without.head.contains("www-authenticate: Bearer"));
            } else {
                open.push(request.clone());
            }
            if !["GET", "HEAD"].contains(&method) {
                let reader = tcp.call(Some(&tcp.read_only_token()), &request, NO_BODY);
                assert_eq!(reader.body["code"], "forbidden", "{request}");
            }
        }
    }
    assert_eq!(
        open,
        [
            "GET /healthz",
            "HEAD /healthz",
            "GET /readyz",
            "HEAD /readyz"
        ]
    );
    for token in [tcp.token(), tcp.read_only_token()] {
        assert_eq!(
            tcp.call(Some(&token), "GET /v1/nodes", NO_BODY).body,
            json!([])
        );
    }
}

#[test]
fn tokens_are_private_outlive_the_agent_and_may_be_edited() {
    let mut tcp = TcpHost::start(json!({}));
    for name in ["state/token", "state/read-only-token"] {
        let mode = fs::metadata(tcp.host.path(name)).unwrap().permissions();
        assert_eq!(mode.mode() & 0o777, 0o600);
    }
    let (old, reader) = (tcp.token(), tcp.read_only_token());
    tcp.host.kill_agent();
    fs::remove_file(tcp.host.path("agent.log")).unwrap();
    fs::write(tcp.host.path("state/token"), "\u{feff}my-own-token \r\n").unwrap();

    let tcp = TcpHost::start_in(tcp.host, json!({}));
    let status = |token: &str| tcp.call(Some(token), "GET /v1/nodes", NO_BODY).status;
    assert_eq!(["my-own-token", &reader, &old].map(status), [200, 200, 401]);

    let url = format!("http://{}", tcp.address);
    let mut davit = tcp.host.davit(&["node", "list", "--json"]);
    let refused = davit.env("DAVIT_URL", &url).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("unauthorized"));
    davit.arg("--token-file").arg(tcp.host.path("state/token"));
    assert_eq!(run(&mut davit), "[]\n");
}

#[test]
fn an_agent_that_would_be_unsafe_does_not_start() {
    for (listen, file, content, cause) in [
        ("192.0.2.1:5000", "config", "", "needs TLS"),
        ("127.0.0.1:0", "config", "tsl: {}", "tsl"),
        (
            "127.0.0.1:0",
            "config",
            "tls: {certificate: a.pem, key: b.pem}",
            "b.pem",
        ),
        (
            "127.0.0.1:0",
            "state/token",
            "reader",
            "holds the full token",
        ),
    ] {
        let host = Host::stopped();
        fs::create_dir(host.path("state")).unwrap();
        for (file, content) in [
            ("config", ""),
            ("state/read-only-token", "reader"),
            (file, content),
        ] {
            fs::write(host.path(file), content).unwrap();
        }
        let mut agent = host.davit(&[
            "agent",
            "--state-dir=state",
            "--config=config",
            "--listen",
            listen,
        ]);
        let output = agent.current_dir(host.path("")).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(cause),
            "{message}"
        );
        assert!(!host.path("socket").exists());
    }
}

#[test]
fn device_files_may_not_lie_where_other_users_could_redirect_them() {
    let tcp = TcpHost::start(json!({}));
    let host = &tcp.host;
    fs::create_dir_all(host.path("drives/inner")).unwrap();
    fs::create_dir(host.path("outer")).unwrap();
    symlink(host.path("drives"), host.path("outer/link")).unwrap();
    for (folder, file) in [
        ("drives", "drives/inner/a.img"),
        ("drives/inner", "drives/inner/a.img"),
        ("outer", "outer/link/a.img"),
    ] {
        for (mode, code) in [(0o1777, json!("pathNotAllowed")), (0o755, Value::Null)] {
            fs::set_permissions(host.path(folder), fs::Permissions::from_mode(mode)).unwrap();
            let spec = host.spec(&[(file, "64Mi")]);
            let reply = tcp.call(Some(&tcp.token()), "POST /v1/plan", &spec);
            assert_eq!(reply.body["code"], code, "{folder}: {reply:?}");
        }
    }
}

#[test]
fn device_files_must_lie_below_the_listed_folders() {
    let tcp = TcpHost::start(json!({}));
    let (host, token) = (&tcp.host, tcp.token());
    fs::create_dir(host.path("drives-too")).unwrap();
    fs::write(host.path("empty.img"), "").unwrap();
    for (link, target) in [
        ("folder", "drives-too"),
        ("file", "empty.img"),
        ("dangling", "a.img"),
    ] {
        symlink(host.path(target), host.path("drives").join(link)).unwrap();
    }
    for name in [
        "a.img",
        "drives",
        "drives-too/a.img",
        "drives/../a.img",
        "drives/new/../../a.img",
        "drives/folder/a.img",
        "drives/file",
        "drives/dangling",
        "drives/dangling/",
    ] {
        let spec = host.spec(&[("drives/fine.img", "64Mi"), (name, "64Mi")]);
        for request in ["POST /v1/plan", "PUT /v1/nodes/n1"] {
            let reply = tcp.call(Some(&token), request, &spec);
            assert_eq!(reply.body["code"], "pathNotAllowed", "{name}: {reply:?}");
        }
    }
    assert!(!host.path("a.img").exists() && !host.path("drives/fine.img").exists());

    host.must("POST /v1/plan", &host.spec(&[("a.img", "64Mi")]));
    let spec = host.spec(&[("drives/fine.img", "64Mi")]);
    let node = tcp.call(Some(&token), "PUT /v1/nodes/n1", &spec);
    assert_eq!(node.body["status"], "online", "{node:?}");
}

#[test]
fn each_change_leaves_one_audit_line_and_no_secret() {
    let tcp = TcpHost::start(json!({}));
    let (token, reader) = (tcp.token(), tcp.read_only_token());
    let size = json!({"size": "1Mi"});
    let mut count = 0;
    let mut expect = |who: &str, what: &str, outcome: &str| {
        let line = wait_for("an audit line", || tcp.audit().get(count).cloned());
        assert!(line["who"].as_str().unwrap().starts_with(who), "{line}");
        assert_eq!([&line["what"], &line["outcome"]], [what, outcome]);
        count += 1;
    };

    let spec = tcp.host.spec(&[("drives/a.img", "64Mi")]);
    let impatient = tcp.send(Some(&token), "PUT /v1/nodes/n1", &spec);
    wait_for("the task", || tcp.host.get("/v1/tasks").get(0).cloned());
    drop(impatient);
    expect("token at 127.0.0.1:", "PUT /v1/nodes/n1", "done");
    tcp.host.create("v1", "2Mi");
    expect("uid ", "PUT /v1/volumes/v1", "done");
    tcp.call(Some(&token), "PUT /v1/volumes/v1?wait=false", &size);
    expect("token", "PUT /v1/volumes/v1", "cannotShrink");
    tcp.call(Some(&reader), "DELETE /v1/volumes/v1", NO_BODY);
    expect("read-only token", "DELETE /v1/volumes/v1", "forbidden");
    tcp.call(None, &format!("PUT /v1/volumes/\"%0A?token={token}"), &size);
    expect("anonymous", "PUT /v1/volumes/\"%0A", "unauthorized");

    assert_eq!(tcp.audit().len(), 5);
    let log = fs::read_to_string(tcp.host.path("agent.log")).unwrap();
    assert!(!log.contains(&token) && !log.contains(&reader));
}
