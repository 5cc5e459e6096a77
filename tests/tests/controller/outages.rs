//! An API server that is slow, or whose watches say nothing.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use davit_tests::kubernetes::{Namespace, Owned, cluster, controller, state};
use davit_tests::wait_until;
use serde_json::json;

const API: &str = "192.0.2.1";

/// Between controllers and the API server.
struct Relay {
    kubeconfig: PathBuf,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    /// Before each request is passed on.
    delay: Duration,
    /// The answers to requests from before this are lost.
    silent_before: Option<Instant>,
}

impl Relay {
    fn start() -> Self {
        let listener = TcpListener::bind((API, 0)).unwrap();
        let config = fs::read_to_string(state().join("controller.kubeconfig")).unwrap();
        let relay = Self {
            kubeconfig: state().join("relayed.kubeconfig"),
            faults: Arc::default(),
        };
        let address = listener.local_addr().unwrap().to_string();
        fs::write(&relay.kubeconfig, config.replace(API, &address)).unwrap();
        let faults = relay.faults.clone();
        spawn(move || {
            listener
                .incoming()
                .for_each(|it| serve(it.unwrap(), faults.clone()))
        });
        relay
    }

    fn controller(&self, identity: &str, port: u16) -> Owned {
        let mut command = controller(identity, port);
        Owned(command.env("KUBECONFIG", &self.kubeconfig).spawn().unwrap())
    }
}

fn serve(client: TcpStream, faults: Arc<Mutex<Faults>>) {
    let server = TcpStream::connect((API, 443)).unwrap();
    let asked = Arc::new(Mutex::new(Instant::now()));
    let (noted, delays) = (asked.clone(), faults.clone());
    pass(&client, &server, move || {
        *noted.lock().unwrap() = Instant::now();
        let delay = delays.lock().unwrap().delay;
        sleep(delay);
        true
    });
    pass(&server, &client, move || {
        let mark = faults.lock().unwrap().silent_before;
        mark.is_none_or(|mark| *asked.lock().unwrap() > mark)
    });
}

fn pass(from: &TcpStream, to: &TcpStream, passes: impl Fn() -> bool + Send + 'static) {
    let [mut from, mut to] = [from, to].map(|it| it.try_clone().unwrap());
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if passes() && to.write_all(&buffer[..count]).is_err() {
                return;
            }
        }
        let _is_closed = passes() && to.shutdown(Shutdown::Write).is_ok();
    });
}

fn leader_behind(relay: &Relay) -> (Namespace, Owned) {
    let ns = Namespace::empty();
    cluster(&["kill", "controller"]);
    let leader = relay.controller("main", 9443);
    ns.add_cluster(json!({}));
    ns.until("storageclusters/s", "/status/status", "unready");
    ns.api.wait_for_renewals(2);
    (ns, leader)
}

#[test]
#[ignore = "slow"]
fn a_silent_watch_is_replaced() {
    let relay = Relay::start();
    let (ns, _leader) = leader_behind(&relay);
    relay.faults.lock().unwrap().silent_before = Some(Instant::now());
    ns.create("ControlPlane", "other", json!({}));
    ns.until_reason("controlplanes/other", "Ready", "Ignored");
}

#[test]
#[ignore = "slow"]
fn a_slow_api_server_changes_no_leader_and_work_goes_on() {
    let relay = Relay::start();
    let (ns, _leader) = leader_behind(&relay);
    let _standby = relay.controller("standby", 9444);
    ns.api.wait_for_renewals(2);
    let terms = || {
        let log = fs::read_to_string(state().join("log/controller")).unwrap();
        log.matches("leading").count()
    };
    let before = terms();

    // Each call takes longer than the Lease has lasted so far.
    relay.faults.lock().unwrap().delay = Duration::from_secs(5);
    wait_until("a longer Lease", || {
        ns.api.lease()["leaseDurationSeconds"].as_u64() >= Some(20)
    });
    ns.create("ControlPlane", "other", json!({}));
    ns.until_reason("controlplanes/other", "Ready", "Ignored");
    relay.faults.lock().unwrap().delay = Duration::ZERO;
    wait_until("a short Lease", || {
        ns.api.lease()["leaseDurationSeconds"] == 3
    });
    assert_eq!(ns.api.lease()["holderIdentity"], "main");
    assert_eq!(terms(), before);
}
