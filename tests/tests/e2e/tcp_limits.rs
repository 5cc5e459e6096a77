//! Clients that are too many, too slow or too wordy.

use std::io::{Read, Write};

use davit_tests::{Reply, TcpHost, wait_until};
use serde_json::{Value, json};

fn wait_for_connections(tcp: &TcpHost, count: f64) {
    wait_until("connections to come or go", || {
        tcp.metric("davit_api_connections ") == Some(count)
    });
}

#[test]
fn a_full_tcp_port_refuses_at_once_and_leaves_the_socket_free() {
    let tcp = TcpHost::start(json!({"limits": {"connections": 3, "clientTimeoutSeconds": 600}}));
    let idle = [(); 3].map(|()| tcp.connect());
    wait_for_connections(&tcp, 3.0);
    assert_eq!(tcp.connect().read(&mut [0]).unwrap(), 0);
    assert_eq!(tcp.metric("davit_api_refused_connections_total"), Some(1.0));
    assert_eq!(tcp.host.get("/v1/nodes"), json!([]));

    drop(idle);
    wait_for_connections(&tcp, 0.0);
    assert_eq!(tcp.call(None, "GET /healthz", &Value::Null).status, 200);
}

#[test]
fn slow_headers_and_slow_or_large_bodies_are_cut_off() {
    let tcp = TcpHost::start(json!({"limits": {"clientTimeoutSeconds": 1, "bodySize": "1Ki"}}));
    let send = |rest: &str| {
        let (mut stream, token) = (tcp.connect(), tcp.token());
        let start = format!("PUT /v1/volumes/v1 HTTP/1.1\r\nAuthorization: Bearer {token}\r\n");
        stream.write_all((start + rest).as_bytes()).unwrap();
        stream
    };
    let (mut silent, mut half_a_head) = (tcp.connect(), send("Accept: "));
    let chunk = format!(
        "Transfer-Encoding: chunked\r\n\r\n401\r\n{}\r\n",
        " ".repeat(0x401)
    );
    for (rest, code) in [
        ("Content-Length: 10\r\n\r\n{", "requestTimeout"),
        ("Content-Length: 1025\r\n\r\n", "bodyTooLarge"),
        (&chunk, "bodyTooLarge"),
    ] {
        assert_eq!(Reply::read(send(rest)).body["code"], code);
    }
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!(half_a_head.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_listener_that_stops_reading_events_is_dropped() {
    let tcp = TcpHost::start(json!({"limits": {"clientTimeoutSeconds": 1}}));
    let _deaf = tcp.send(Some(&tcp.token()), "GET /v1/events", &Value::Null);
    wait_for_connections(&tcp, 1.0);
    // Each refusal is a task that quotes the path, so the listener's buffer soon fills.
    let bulky = json!({"deviceFiles": [{"path": "x".repeat(30_000)}]});
    wait_until("the listener to be dropped", || {
        tcp.host.refused("PUT /v1/nodes/n1", &bulky);
        tcp.metric("davit_api_connections ") == Some(0.0)
    });
}
