//! A node's `rpcPort`.

use std::net::{TcpListener, TcpStream};

use davit_tests::{TcpHost, unused_port, wait_until};
use serde_json::{Value, json};

#[test]
fn it_gives_statistics_to_readers_outlasts_a_taken_port_and_changes_live() {
    let (mut tcp, port) = (TcpHost::start(json!({})), unused_port());
    let occupant = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let mut spec = tcp.host.spec(&[("a.img", "64Mi")]);
    spec["rpcPort"] = json!(port);
    let node = tcp.host.must("PUT /v1/nodes/n1", &spec);
    assert_eq!(
        [&node["status"], &node["rpcPort"]],
        [&json!("online"), &Value::Null]
    );
    drop(occupant);
    wait_until("the port", || {
        tcp.host.get("/v1/nodes/n1")["rpcPort"] == port
    });

    tcp.address.set_port(port);
    let (reader, writer) = (tcp.read_only_token(), tcp.token());
    let call = |token: Option<&str>, method| {
        tcp.call(token, "POST /", &json!({"id": 7, "method": method}))
    };
    let stats = call(Some(&reader), "thread_get_stats").body;
    assert_eq!(stats["id"], 7);
    assert!(stats["result"]["threads"][0]["busy"].is_number(), "{stats}");
    assert_eq!(call(None, "thread_get_stats").status, 401);
    assert_eq!(call(Some(&writer), "bdev_get_bdevs").status, 403);

    spec["rpcPort"] = Value::Null;
    assert_eq!(tcp.host.must("PUT /v1/nodes/n1", &spec)["pid"], node["pid"]);
    wait_until("the port to close", || {
        TcpStream::connect(tcp.address).is_err()
    });
}
