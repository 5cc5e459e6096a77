//! What listing and deleting backups ask of the bucket and of the agents.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use davit_tests::kubernetes::{Namespace, agent};
use davit_tests::{wait_for, wait_until};
use serde_json::{Value, json};

use crate::{BackupNamespace, CLUSTER};

/// Stands between a cluster's agents and its S3 server.
#[derive(Default)]
struct Relay {
    requests: Mutex<String>,
    /// Requests wait while this is held for writing.
    gate: RwLock<()>,
}

impl Relay {
    fn start(ns: &BackupNamespace) -> Arc<Self> {
        let listener = TcpListener::bind("192.0.2.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (relay, server) = (
            Arc::<Self>::default(),
            ns.s3.endpoint().replace("http://", ""),
        );
        let shared = relay.clone();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let (relay, server) = (shared.clone(), server.clone());
                thread::spawn(move || relay.pass(client, TcpStream::connect(server)?));
            }
        });
        ns.edit(CLUSTER, json!({"backup": {"localEndpoint": endpoint}}));
        relay
    }

    fn pass(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = client.read(&mut buffer)? {
            drop(self.gate.read());
            *self.requests.lock().unwrap() += &String::from_utf8_lossy(&buffer[..length]);
            server.write_all(&buffer[..length])?;
        }
        server.shutdown(Shutdown::Both)
    }
}

#[test]
#[ignore = "slow"]
fn discovery_fetches_only_the_records_that_are_new_and_names_their_claims() {
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    let relay = Relay::start(&ns);
    ns.add_claim("v", json!({}));
    let discover = |name| {
        let backup = ns.ask_for_backup(name, "v", json!({"deletionPolicy": "Retain"}));
        let id = ns.ends_as(&backup, "Done")["backupID"]
            .as_str()
            .unwrap()
            .to_owned();
        ns.remove(&backup);
        relay.requests.lock().unwrap().clear();
        ns.list_bucket();
        let found = ns.ends_as(&format!("storagebackups/{id}"), "Done");
        (id, found)
    };
    let ((known, _), (new, found)) = (discover("known"), discover("new"));
    let requests = relay.requests.lock().unwrap().clone();
    assert!(
        requests.contains("list-type=2") && !requests.contains(&known),
        "{requests}"
    );
    assert_eq!([&found["backupID"], &found["pvcName"]], [&new, "v"]);
}

#[test]
#[ignore = "slow"]
fn deletions_are_spread_over_the_agents_and_a_silent_bucket_holds_no_volume_up() {
    const HOSTS: [&str; 2] = ["host1", "host2"];
    const COUNT: usize = 20;
    let ns = BackupNamespace::of(Namespace::on(&HOSTS));
    let relay = Relay::start(&ns);
    ns.add_claim("v", json!({}));
    let ask = |index| ns.ask_for_backup(&format!("b{index}"), "v", json!({}));
    for backup in Vec::from_iter((0..COUNT).map(ask)) {
        ns.ends_as(&backup, "Done");
    }

    let silence = relay.gate.write().unwrap();
    ns.delete("storagebackups");
    let deletions = |host| {
        let tasks: Vec<Value> = serde_json::from_value(agent(host, "GET", "/v1/tasks")).unwrap();
        let is_under_way =
            |it: &&Value| it["operation"] == "deleteBackup" && it["finishedMs"].is_null();
        tasks.iter().filter(is_under_way).count()
    };
    let counts = wait_for("the deletions to be requested", || {
        Some(HOSTS.map(deletions)).filter(|it| it.iter().sum::<usize>() >= COUNT)
    });
    assert!(!counts.contains(&0), "{counts:?}");
    ns.add_volume("w", json!({}));
    assert_eq!(HOSTS.map(deletions), counts);
    drop(silence);
    wait_until("the deletions", || ns.list("storagebackups").is_empty());
    assert_eq!(ns.s3.keys(), [""; 0]);
}
