//! How many clients a node takes, and under which names.

use std::io::Read;
use std::net::TcpStream;

use davit_tests::queue::{Login, Queue, Refusal};
use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, noise, wait_for, wait_until};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

const HOST: &str = "nqn.2026-12.internal.davit:client";
const BUSY: Refusal = Refusal {
    status: 0x181,
    do_not_retry: false,
};

fn with_node(volumes: u32) -> Host {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let host = Host::start();
    let mut spec = host.spec(&[("a.img", "256Mi")]);
    spec["maxSubsystemCount"] = json!(volumes);
    host.must("PUT /v1/nodes/n1", &spec);
    host
}

fn with_all_queues(volume: &Volume) -> Result<(Initiator, [Queue; 3]), Refusal> {
    let mut client = Initiator::log_in(Login::new(volume, HOST))?;
    let queues = [(); 3].map(|()| client.add_queue().unwrap());
    Ok((client, queues))
}

/// Copying a snapshot's data takes memory of the node's own.
fn assert_writes_over_a_snapshot(host: &Host, client: &mut Initiator) {
    client.write(0, &noise(1, MIB)).unwrap();
    host.must("PUT /v1/volumes/v0/snapshots/s", &json!({}));
    client.write(0, &noise(2, BLOCK)).unwrap();
    client.write(4 * MIB, &noise(2, BLOCK)).unwrap();
    client.flush().unwrap();
    assert_eq!(host.drives()[0]["status"], "online");
}

#[test]
fn a_default_node_takes_its_limit_of_clients_and_keeps_four_for_each_volume() {
    let host = with_node(75);
    let volumes: Vec<_> = (0..75)
        .map(|it| host.create(&format!("v{it}"), "8Mi"))
        .collect();
    let mut clients = Vec::new();
    for (volume, room) in volumes.iter().zip([304].into_iter().chain([4; 74])) {
        clients.extend((0..room).map(|_| with_all_queues(volume).unwrap()));
        assert_eq!(with_all_queues(volume).err(), Some(BUSY));
    }
    assert_writes_over_a_snapshot(&host, &mut clients[0].0);
    clients.swap_remove(0);
    wait_for("the room of a client that has left", || {
        with_all_queues(&volumes[74]).ok()
    });
}

#[test]
fn the_smallest_node_takes_every_host_that_a_volume_may_list() {
    let host = with_node(1);
    let volume = host.create("v0", "8Mi");
    let mut clients: Vec<_> = (0..32).map(|_| with_all_queues(&volume).unwrap()).collect();
    assert_eq!(with_all_queues(&volume).err(), Some(BUSY));
    wait_until("the agent to report the refusal", || {
        let node = host.get("/v1/nodes/n1");
        node["maxClients"] == 32 && node["refusedClients"] == 1
    });
    let metrics = host.get("/metrics");
    let counter = r#"davit_node_refused_clients_total{node="n1"} 1"#;
    assert!(metrics.as_str().unwrap().contains(counter));
    assert_writes_over_a_snapshot(&host, &mut clients[0].0);
}

#[test]
fn sockets_that_never_connect_keep_no_client_out_and_are_closed() {
    let host = with_node(1);
    let volume = host.create("v0", "8Mi");
    let login = Login::new(&volume, HOST);
    // Ten times what the node has room for. Each is greeted, so the node has seen it.
    let greeted: Vec<_> = (0..2080).map(|_| Queue::open(&login).unwrap()).collect();
    let silent = TcpStream::connect(volume.address()).unwrap();
    let mut client = Initiator::connect(&volume);
    assert_writes_over_a_snapshot(&host, &mut client);
    silent.set_read_timeout(Some(login.limit)).unwrap();
    for mut socket in greeted.iter().map(Queue::socket).chain([&silent]) {
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    client.read(0, BLOCK).unwrap();
}

#[test]
fn host_names_that_linux_sends_can_be_allowed() {
    let host = with_node(1);
    let names = [
        "nqn.2019-05.org.example.web3".to_owned(),
        format!("nqn.2014-08.org.nvmexpress:uuid:{}", "0a".repeat(16)),
        "nqn.2019-5.org.3rd_floor:".to_owned(),
        format!("nqn.{}", "a".repeat(219)),
    ];
    let spec = json!({"size": "8Mi", "allowedHosts": names});
    let volume = Volume(host.must("PUT /v1/volumes/v", &spec));
    host.crash_sidecar();
    for name in &names {
        let mut client = Initiator::connect_as(&volume, name).unwrap();
        client.read(0, BLOCK).unwrap();
    }
    let too_long = json!({"allowedHosts": [format!("{}a", names[3])]});
    assert_eq!(
        host.refused("PATCH /v1/volumes/v", &too_long),
        "invalidField"
    );
}
