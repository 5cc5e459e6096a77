//! No client stalls another.

use std::io::Write;
use std::time::Duration;

use davit_tests::queue::{DEPTH, Login, Queue, command};
use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, noise, wait_until};
use serde_json::{Value, json};

const HOST: &str = "nqn.2026-12.internal.davit:client";
const LARGEST: usize = 128 << 10;

fn limited(host: &Host, name: &str, qos: Value) -> Volume {
    let spec = json!({"size": "16Mi", "qos": qos});
    Volume(host.must(&format!("PUT /v1/volumes/{name}"), &spec))
}

fn traffic(host: &Host, name: &str) -> Value {
    let all = host.get("/v1/traffic");
    let mut volumes = all["volumes"].as_array().unwrap().iter();
    volumes.find(|it| it["name"] == name).unwrap().clone()
}

/// A client with three full queues.
fn flood(volume: &Volume, submit: impl Fn(&mut Queue) -> u16) -> (Initiator, Vec<Queue>) {
    let mut client = Initiator::connect(volume);
    let fill = |_| {
        let mut queue = client.add_queue().unwrap();
        for _ in 0..DEPTH {
            submit(&mut queue);
        }
        queue
    };
    let queues = (0..3).map(fill).collect();
    client.keep_alive();
    (client, queues)
}

/// The others are still connected afterwards, so it has not waited for their end.
fn assert_is_served(volume: &Volume, others: &mut [(Initiator, Vec<Queue>)]) {
    let mut client = Initiator::connect(volume);
    for length in [BLOCK, 2 * BLOCK, MIB] {
        client.write(0, &noise(1, length)).unwrap();
        assert_eq!(client.read(0, length).unwrap(), noise(1, length));
    }
    others
        .iter_mut()
        .for_each(|(client, _)| client.keep_alive());
}

#[test]
fn requests_that_wait_for_a_limit_hold_up_no_other_volume() {
    let host = Host::with_node("128Mi");
    let (slow, free) = (
        limited(&host, "slow", json!({"iops": 1})),
        host.create("free", "8Mi"),
    );
    let mut others = Vec::new();
    for _ in 0..15 {
        others.push(flood(&slow, |queue| queue.submit_read(0, LARGEST)));
        others.push(flood(&slow, |queue| queue.submit_write(0, &[1; BLOCK])));
    }
    assert_is_served(&free, &mut others);
    let done = &traffic(&host, "slow");
    assert!(done["reads"]["count"].as_u64().unwrap() < 100, "{done}");
}

#[test]
fn clients_that_stop_in_a_command_hold_up_nobody_and_are_dropped() {
    let host = Host::with_node("128Mi");
    let volumes: Vec<_> = (0..10)
        .map(|it| host.create(&format!("v{it}"), "8Mi"))
        .collect();
    let data = noise(1, LARGEST);
    let mut others = Vec::new();
    // Some never take their answers, and the rest never send their data.
    for volume in &volumes[1..3] {
        others.push(flood(volume, |queue| queue.submit_read(0, LARGEST)));
    }
    for volume in &volumes[1..] {
        others.push(flood(volume, |queue| queue.submit_write(0, &data)));
    }
    assert_is_served(&volumes[0], &mut others);
    let (_, queues) = others.last_mut().unwrap();
    let resumed = queues[0].complete().expect("it was not waited out");
    assert_eq!(resumed.failure, None);

    // This ends when the node closes the socket.
    std::io::copy(&mut others[2].1[0].socket(), &mut std::io::sink()).unwrap();
}

#[test]
fn a_socket_that_ends_within_a_command_is_let_go() {
    let host = Host::with_node("128Mi");
    let volume = host.create("v", "8Mi");
    let mut login = Login::new(&volume, HOST);
    let _admin = Initiator::admin_queue(&mut login).unwrap();
    let (queue, _) = Queue::connect(&login, 1).unwrap();
    queue
        .socket()
        .write_all(&[4, 0, 72, 0, 72, 0, 0, 0, 1])
        .unwrap();
    drop(queue);
    wait_until("the queue's number to be free", || {
        Queue::connect(&login, 1).is_ok()
    });
}

#[test]
fn a_dead_clients_requests_are_dropped_and_take_no_turns() {
    let host = Host::with_node("128Mi");
    let volume = limited(&host, "v", json!({"iops": 2}));
    let (dead, queues) = flood(&volume, |queue| queue.submit_write(0, &[1; BLOCK]));
    drop((queues, dead));
    Initiator::connect(&volume).write(0, &[2; BLOCK]).unwrap();
    host.cli("volume limit v --iops 0");
    assert_eq!(
        Initiator::connect(&volume).read(0, BLOCK).unwrap(),
        [2; BLOCK]
    );
    let done = &traffic(&host, "v");
    assert!(done["writes"]["count"].as_u64().unwrap() < 40, "{done}");
}

#[test]
fn a_limit_on_writes_holds_up_no_read_of_the_same_queue() {
    let host = Host::with_node("128Mi");
    let volume = limited(&host, "v", json!({"throughput": {"write": "1Mi"}}));
    let mut client = Initiator::connect(&volume);
    for _ in 0..100 {
        client.io.submit_write(0, &[1; LARGEST]);
    }
    let read = client.io.submit_read(0, BLOCK);
    let ahead = std::iter::from_fn(|| client.io.complete()).position(|it| it.id == read);
    assert!(ahead.unwrap() < 50);
}

#[test]
fn a_limited_client_is_offered_shorter_queues_and_answered_before_linux_gives_up() {
    let host = Host::with_node("128Mi");
    let offered = |volume: &Volume| {
        let capabilities = command(0x7f, &[(1, 4), (10, 1)]);
        (Initiator::connect(volume)
            .admin
            .run(capabilities, &[], 0)
            .unwrap()
            .0
            & 0xffff)
            + 1
    };
    let volume = limited(&host, "v", json!({"iops": 1}));
    assert_eq!(
        (offered(&volume), offered(&host.create("free", "8Mi"))),
        (4, 128)
    );

    // At the limit the last of these would wait two minutes.
    let linux = Duration::from_secs(30);
    let mut client = Initiator::connect(&volume);
    let start = std::time::Instant::now();
    for _ in 0..DEPTH {
        client.io.submit_read(0, BLOCK);
    }
    let answers = client.io.complete_all();
    assert!(answers.len() == DEPTH && answers.iter().all(|it| it.failure.is_none()));
    assert!((linux / 2..linux).contains(&start.elapsed()));
}
