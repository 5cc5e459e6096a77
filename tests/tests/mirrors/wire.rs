//! What lies between two legs. The test stands in for the controller, and relays their connection.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, assert_same, wait_for, wait_until};
use serde_json::{Value, json};

const SIZE: usize = 8 * MIB;
/// A node listens for its peers this far above its port for clients.
const PEER_OFFSET: u16 = 1000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Flip,
    Inject,
    Replay,
}

#[derive(Default)]
struct Wire {
    connections: Vec<Recording>,
    /// The latest bytes for the leg that were long enough to be a write.
    last_write: Vec<u8>,
    /// It hits the next write, and what it replays is given.
    fault: Option<(Fault, Vec<u8>)>,
    /// The connection that the fault hit. No other is let through until this is cleared.
    altered: Option<usize>,
}

#[derive(Default)]
struct Recording {
    to_leg: Vec<u8>,
    to_head: Vec<u8>,
    leg_has_hung_up: bool,
}

struct Pair {
    head: Host,
    leg: Host,
    volume: Volume,
    wire: Arc<Mutex<Wire>>,
}

fn block(word: &[u8; 8]) -> Vec<u8> {
    word.repeat(BLOCK / 8)
}

impl Pair {
    fn new() -> Self {
        let [head, leg] = [(); 2].map(|()| Host::start());
        let nodes = [&head, &leg].map(|it| it.add_node(&[("a.img", "128Mi")]));
        let [first, second] = nodes.each_ref().map(|it| it["uuid"].as_str().unwrap());
        let (relay, wire) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let ports = [head.port, relay.local_addr().unwrap().port() - PEER_OFFSET];
        let [near, far] = ports.map(|port| format!("127.0.0.1:{port}"));
        let (shared, port) = (Arc::clone(&wire), leg.port + PEER_OFFSET);
        thread::spawn(move || (relay.incoming()).for_each(|it| pass(it.unwrap(), port, &shared)));

        let volume = head.create("v", &SIZE.to_string());
        let legs = [(first, 0), (second, 1)]
            .map(|(node, seat)| json!({"node": node, "seat": seat, "state": "InSync"}));
        let mirror = json!({
            "record": {"epoch": 2, "head": first, "size": SIZE, "legs": legs, "snapshots": []},
            "peers": {first: near, second: far},
        });
        let introduction = head.must("POST /v1/volumes/v/introduction", &Value::Null);
        let new = json!({"mirror": mirror, "seat": 1, "introduction": introduction});
        let spec = json!({"size": SIZE, "uuid": volume.0["uuid"], "encryption": false, "leg": new});
        leg.must("PUT /v1/volumes/v", &spec);
        head.must("PUT /v1/volumes/v/mirror", &mirror);
        Self {
            head,
            leg,
            volume,
            wire,
        }
    }

    fn wire(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap()
    }

    fn try_write(&self, word: &[u8; 8]) -> bool {
        let mut client = Initiator::connect(&self.volume);
        client.write_durably(0, &block(word)).is_ok()
    }

    fn write(&self, word: &[u8; 8]) {
        wait_until("a write", || self.try_write(word));
    }

    /// Whether a block of the other leg's drive starts so.
    fn leg_has(&self, word: &[u8; 8]) -> bool {
        let drive = fs::read(self.leg.path("a.img")).unwrap();
        drive.chunks(BLOCK).any(|it| it.starts_with(word))
    }

    fn assert_both_hold(&self, word: &[u8; 8]) {
        let read = || Initiator::connect(&self.volume).read(0, BLOCK).ok();
        assert_same(&wait_for("a read", read), &block(word));
        assert!(self.leg_has(word));
    }
}

fn pass(mut head: TcpStream, port: u16, wire: &Arc<Mutex<Wire>>) {
    let (Ok(mut leg), None) = (
        TcpStream::connect(("127.0.0.1", port)),
        wire.lock().unwrap().altered,
    ) else {
        return;
    };
    let index = {
        let connections = &mut wire.lock().unwrap().connections;
        connections.push(Recording::default());
        connections.len() - 1
    };
    for stream in [&head, &leg] {
        stream.set_nodelay(true).unwrap();
    }
    let (mut from_leg, mut to_head) = (leg.try_clone().unwrap(), head.try_clone().unwrap());
    let (answers, questions) = (Arc::clone(wire), Arc::clone(wire));
    thread::spawn(move || {
        while let Some(bytes) = read_some(&mut from_leg) {
            (answers.lock().unwrap().connections[index].to_head).extend(&bytes);
            let _head_has_gone = to_head.write_all(&bytes);
        }
        answers.lock().unwrap().connections[index].leg_has_hung_up = true;
        let _head_has_gone = to_head.shutdown(Shutdown::Both);
    });
    thread::spawn(move || {
        while let Some(mut bytes) = read_some(&mut head) {
            questions.lock().unwrap().carry(index, &mut bytes);
            let _leg_has_gone = leg.write_all(&bytes);
        }
    });
}

fn read_some(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 64 << 10];
    let count = stream.read(&mut bytes).ok().filter(|it| *it > 0)?;
    bytes.truncate(count);
    Some(bytes)
}

impl Wire {
    fn carry(&mut self, connection: usize, bytes: &mut Vec<u8>) {
        self.connections[connection].to_leg.extend(&*bytes);
        if bytes.len() < BLOCK {
            return;
        }
        self.last_write.clone_from(bytes);
        if let Some((fault, earlier)) = self.fault.take() {
            self.altered = Some(connection);
            match fault {
                Fault::Flip => bytes[BLOCK / 2] ^= 1,
                Fault::Inject => bytes.insert(BLOCK / 2, 0),
                Fault::Replay => *bytes = earlier,
            }
        }
    }
}

#[test]
fn the_wire_shows_no_data_and_a_recording_of_it_changes_nothing() {
    let pair = Pair::new();
    pair.write(b"personal");
    let recording = {
        let wire = pair.wire();
        let mut all = (wire.connections.iter()).flat_map(|it| [&it.to_leg, &it.to_head]);
        assert!(!all.any(|bytes| bytes.windows(8).any(|it| it == b"personal")));
        let longest = wire.connections.iter().max_by_key(|it| it.to_leg.len());
        longest.unwrap().to_leg.clone()
    };
    assert!(recording.len() > BLOCK);

    pair.write(b"replaced");
    let mut again = TcpStream::connect(("127.0.0.1", pair.leg.port + PEER_OFFSET)).unwrap();
    let _is_cut_short = again.write_all(&recording);
    while read_some(&mut again).is_some() {}
    pair.assert_both_hold(b"replaced");
}

#[test]
fn a_flipped_injected_or_replayed_byte_ends_the_connection_and_changes_nothing() {
    let pair = Pair::new();
    for fault in [Fault::Flip, Fault::Inject, Fault::Replay] {
        pair.write(b"earliest");
        let earlier = pair.wire().last_write.clone();
        pair.write(b"standing");
        pair.wire().fault = Some((fault, earlier));
        wait_until("the fault", || {
            assert!(!pair.try_write(b"tampered"), "{fault:?} went unnoticed");
            pair.wire().fault.is_none()
        });
        wait_until("the leg to hang up", || {
            let wire = pair.wire();
            (wire.altered).is_some_and(|it| wire.connections[it].leg_has_hung_up)
        });
        assert!(pair.leg_has(b"standing"), "{fault:?}");
        pair.wire().altered = None;
        pair.write(b"repaired");
        pair.assert_both_hold(b"repaired");
    }
}

#[test]
fn a_new_secret_ends_the_old_connections_and_costs_no_copy_if_both_legs_get_it() {
    let pair = Pair::new();
    let give = |host: &Host, secret: u8| {
        let body = json!({"secret": vec![secret; 32]});
        host.must("PUT /v1/volumes/v/mirror/secret", &body);
    };
    let copied = || pair.head.volume("v")["mirror"]["copied"].take();
    let until_ended = |count: usize| {
        wait_until("the old connections to end", || {
            (pair.wire().connections[..count].iter()).all(|it| it.leg_has_hung_up)
        });
    };
    // On a busy machine a session can end for other reasons, and that costs a copy too.
    let is_smooth = |secret| {
        pair.write(b"marks it");
        let (before, count) = (copied(), pair.wire().connections.len());
        give(&pair.head, secret);
        pair.write(b"meantime");
        give(&pair.leg, secret);
        until_ended(count);
        pair.write(b"afterall");
        // The figure is reported at intervals, but a new record brings it at once.
        let mut mirror = pair.head.volume("v")["mirror"].take();
        let epoch = mirror["record"]["epoch"].as_u64().unwrap() + 1;
        mirror["record"]["epoch"] = epoch.into();
        let spec = json!({"record": mirror["record"], "peers": {}});
        pair.head.must("PUT /v1/volumes/v/mirror", &spec);
        wait_until("the record", || {
            pair.head.volume("v")["mirror"]["record"]["epoch"] == epoch
        });
        copied() == before
    };
    assert!((1..10).any(is_smooth));

    give(&pair.leg, 99);
    wait_until("the head to be turned away", || {
        !pair.try_write(b"afterall")
    });
    assert!(!pair.try_write(b"stranger") && !pair.leg_has(b"stranger"));
    give(&pair.head, 99);
    pair.write(b"together");
    pair.assert_both_hold(b"together");
}
