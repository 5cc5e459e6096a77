//! The parts of replication that one agent shows: tickets, and volumes that stand by.

use davit_tests::{BLOCK, Host, Initiator, MIB, TcpHost, wait_for};
use serde_json::{Value, json};

/// NVMe's status of a path that is inaccessible.
const INACCESSIBLE: u16 = 0x302;

#[test]
fn a_ticket_opens_its_own_send_and_nothing_else() {
    let tcp = TcpHost::start(json!({}));
    let host = &tcp.host;
    host.add_node(&[("a.img", "128Mi")]);
    let mut client = Initiator::connect(&host.create("v", "2Mi"));
    let [old, new] = [("old", 0), ("new", MIB)].map(|(name, offset)| {
        client.write(offset, &[b'x'; BLOCK]).unwrap();
        host.must(&format!("PUT /v1/volumes/v/snapshots/{name}"), &json!({}))["uuid"].take()
    });
    let open = "POST /v1/volumes/v/shipments";
    let [own, other] = [(); 2].map(|()| host.must(open, &json!({"snapshot": new, "since": old})));
    let get = |token: Option<&str>, part: &str| {
        let request = format!("GET /v1/shipments/{}/{part}", own["id"].as_str().unwrap());
        tcp.call(token, &request, &Value::Null)
    };
    let (ticket, reader) = (own["ticket"].as_str(), tcp.read_only_token());
    assert_eq!(
        get(ticket, "survey?first=0").body,
        json!(["same", "changed"])
    );
    assert!(get(ticket, "next?first=0").body.as_u64() <= Some(1));
    assert_eq!(get(ticket, "next?first=2").body, 256 << 20);
    let chunk = "x".repeat(BLOCK) + &"\0".repeat(MIB - BLOCK);
    assert!(get(ticket, "chunks?numbers=1").body == chunk);
    for numbers in ["", "2", "0,0,0,0,0"] {
        assert_eq!(
            get(ticket, &format!("chunks?numbers={numbers}")).status,
            422
        );
    }
    for (token, status) in [
        (None, 401),
        (other["ticket"].as_str(), 401),
        (Some(&reader), 403),
    ] {
        assert_eq!(get(token, "chunks?numbers=1").status, status);
    }
    assert_eq!(
        tcp.call(ticket, "GET /v1/volumes", &Value::Null).status,
        401
    );
    let unknown = json!({"snapshot": new, "since": own["id"]});
    assert_eq!(host.refused(open, &unknown), "notFound");
}

#[test]
fn a_volume_that_stands_by_serves_no_io_even_after_a_crash() {
    let host = Host::start();
    host.add_node(&[("a.img", "128Mi")]);
    let volume = host.create("v", "1Mi");
    let stand_by = |standby: bool| {
        host.must(
            "PUT /v1/volumes/v",
            &json!({"size": "1Mi", "replica": {"standby": standby}}),
        )
    };
    let mut client = Initiator::connect(&volume);
    client.write_durably(0, &[1; BLOCK]).unwrap();
    stand_by(true);
    assert_eq!(client.write(0, &[2; BLOCK]), Err(INACCESSIBLE));

    host.crash_sidecar();
    let nqn = "nqn.2026-12.internal.davit:test-client";
    let mut client = wait_for("the port", || Initiator::connect_as(&volume, nqn).ok());
    assert_eq!(client.write(0, &[2; BLOCK]), Err(INACCESSIBLE));
    stand_by(false);
    assert_eq!(client.read(0, BLOCK).unwrap(), [1; BLOCK]);
}
