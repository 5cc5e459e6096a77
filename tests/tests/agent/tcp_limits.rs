//! Clients that are too many, too slow or too wordy.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use davit_tests::{Reply, TcpHost, unused_port, wait_until};
use serde_json::{Value, json};

fn wait_for_connections(tcp: &TcpHost, count: f64) {
    wait_until("connections to come or go", || {
        tcp.metric("davit_api_connections ") == Some(count)
    });
}

/// A connection whose caller has been admitted.
fn listen_to_events(tcp: &TcpHost) -> TcpStream {
    let mut stream = tcp.send(Some(&tcp.read_only_token()), "GET /v1/events", &Value::Null);
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert!(status.ends_with(b"200"));
    stream
}

#[test]
fn callers_without_credentials_keep_nobody_out_of_either_port() {
    let mut tcp =
        TcpHost::start(json!({"limits": {"connections": 4, "clientTimeoutSeconds": 600}}));
    let (api, rpc) = (
        tcp.address,
        SocketAddr::new(tcp.address.ip(), unused_port()),
    );
    let mut spec = tcp.host.spec(&[("a.img", "64Mi")]);
    spec["rpcPort"] = json!(rpc.port());
    tcp.host.must("PUT /v1/nodes/n1", &spec);
    wait_until("the port", || TcpStream::connect(rpc).is_ok());
    let mut listener = listen_to_events(&tcp);

    let mut idle = Vec::new();
    for (port, request, body) in [
        (api, "GET /v1/nodes", Value::Null),
        (
            rpc,
            "POST /",
            json!({"id": 1, "method": "spdk_get_version"}),
        ),
    ] {
        tcp.address = port;
        for greeting in [
            "",
            "GET /v1/no",
            "GET /healthz HTTP/1.1\r\n\r\n",
            "POST / HTTP/1.1\r\nAuthorization: Bearer wrong\r\n\r\n",
        ] {
            for _ in 0..10 {
                let mut stream = tcp.connect();
                let _pushed_out = stream.write_all(greeting.as_bytes());
                idle.push(stream);
            }
            assert_eq!(tcp.call(Some(&tcp.token()), request, &body).status, 200);
            assert!(tcp.metric("davit_api_connections ") <= Some(4.0));
        }
    }

    tcp.host.create("still-heard", "1Mi");
    let mut heard = Vec::new();
    while !String::from_utf8_lossy(&heard).contains("still-heard") {
        let mut bytes = [0; 4096];
        let count = listener.read(&mut bytes).unwrap();
        assert_ne!(count, 0);
        heard.extend(&bytes[..count]);
    }
}

#[test]
fn a_full_tcp_port_refuses_at_once_and_leaves_the_socket_free() {
    let tcp = TcpHost::start(json!({"limits": {"connections": 3, "clientTimeoutSeconds": 600}}));
    let listeners = [(); 3].map(|()| listen_to_events(&tcp));
    wait_for_connections(&tcp, 3.0);
    assert_eq!(tcp.connect().read(&mut [0]).unwrap(), 0);
    assert_eq!(tcp.metric("davit_api_refused_connections_total"), Some(1.0));
    assert_eq!(tcp.host.get("/v1/nodes"), json!([]));

    drop(listeners);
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
    let _not_reading = tcp.send(Some(&tcp.token()), "GET /v1/events", &Value::Null);
    wait_for_connections(&tcp, 1.0);
    // Each refusal is a task that quotes the path, so the listener's buffer soon fills.
    let bulky = json!({"deviceFiles": [{"path": "x".repeat(30_000)}]});
    wait_until("the listener to be dropped", || {
        tcp.host.refused("PUT /v1/nodes/n1", &bulky);
        tcp.metric("davit_api_connections ") == Some(0.0)
    });
}
