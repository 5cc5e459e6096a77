//! Many agents in one process. They keep what they are told, and have no drives.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use davit_tests::kubernetes::state;
use davit_tests::merged;
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};
use uuid::Uuid;

/// What a real agent has answered.
pub struct Patterns {
    pub plan: Value,
    pub node: Value,
    pub volume: Value,
}

#[derive(Default)]
struct Agent {
    /// The last event of each object, by its path.
    objects: HashMap<String, Value>,
    notes: HashMap<String, Value>,
    listeners: Vec<Sender<Value>>,
}

struct Simulation {
    patterns: Patterns,
    tls: Arc<ServerConfig>,
    agents: Mutex<HashMap<IpAddr, Agent>>,
}

/// Each local address is an agent of its own.
pub fn start(patterns: Patterns) {
    let folder = state().join("tls");
    let chain = vec![CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap();
    let tls = ServerConfig::builder_with_provider(davit_client::tls_provider());
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let simulation = Arc::new(Simulation {
        patterns,
        tls: tls.with_single_cert(chain, key).unwrap().into(),
        agents: Mutex::default(),
    });
    let listener = TcpListener::bind("0.0.0.0:50001").unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let simulation = simulation.clone();
            thread::spawn(move || simulation.serve(stream));
        }
    });
}

impl Simulation {
    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (host, tls) = (
            stream.local_addr()?.ip(),
            ServerConnection::new(self.tls.clone()),
        );
        let mut reader = BufReader::new(StreamOwned::new(tls.unwrap(), stream));
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
        reader.read_exact(&mut body)?;
        let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
        let (path, mut stream) = (path.unwrap_or_default(), reader.into_inner());

        let mut agents = self.agents.lock().unwrap();
        let agent = agents.entry(host).or_default();
        if path == "/v1/events" {
            let (sender, events) = channel();
            let present = agent.objects.values().cloned();
            let all = present.chain([json!({"type": "synced", "object": {}})]);
            all.for_each(|event| sender.send(event).unwrap());
            agent.listeners.push(sender);
            drop(agents);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            return (events.iter())
                .try_for_each(|it| stream.write_all(format!("data: {it}\n\n").as_bytes()));
        }
        let spec = serde_json::from_slice(&body).unwrap_or_default();
        let answer = self.answer(agent, path, spec).to_string();
        drop(agents);
        let length = answer.len();
        stream.write_all(
            format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{answer}").as_bytes(),
        )
    }

    fn answer(&self, agent: &mut Agent, path: &str, spec: Value) -> Value {
        let (Patterns { plan, node, volume }, uuid) = (&self.patterns, Uuid::new_v4());
        let (kind, object) = match path.split('/').skip(2).collect::<Vec<_>>()[..] {
            [] => return json!({"status": "ok"}),
            ["plan"] => return plan.clone(),
            ["witness"] => return json!(agent.notes),
            ["witness", id] => {
                match spec {
                    Value::Null => agent.notes.remove(id),
                    note => agent.notes.insert(id.to_owned(), note),
                };
                return Value::Null;
            }
            ["nodes", name, "cluster"] => {
                let path = format!("/v1/nodes/{name}");
                let mut node = agent.objects[&path]["object"].clone();
                node["drives"][0]["cluster"] = spec["uuid"].clone();
                agent.publish(&path, "node", node.clone());
                return node;
            }
            ["thresholds"] => {
                let levels =
                    json!({"capacityLevel": "normal", "provisionedCapacityLevel": "normal"});
                ("thresholds", merged(spec.clone(), levels))
            }
            ["nodes", name] => (
                "node",
                merged(
                    node.clone(),
                    json!({"name": name, "uuid": uuid, "spec": spec}),
                ),
            ),
            ["pools", name] => (
                "pool",
                merged(
                    spec.clone(),
                    json!({"name": name, "volumes": 0, "provisioned": 0}),
                ),
            ),
            ["volumes", name] => {
                let node = format!("/v1/nodes/{}", spec["node"].as_str().unwrap());
                let mut holder = agent.objects[&node]["object"].clone();
                let count = &mut holder["drives"][0]["volumes"];
                *count = json!(count.as_u64().unwrap() + 1);
                agent.publish(&node, "node", holder);
                let own = json!({
                    "name": name, "uuid": uuid, "size": spec["size"], "node": spec["node"],
                    "pool": spec["pool"], "allowedHosts": spec["allowedHosts"],
                });
                ("volume", merged(volume.clone(), own))
            }
            _ => panic!("a simulated agent has no {path}"),
        };
        agent.publish(path, kind, object.clone());
        object
    }
}

impl Agent {
    fn publish(&mut self, path: &str, kind: &str, object: Value) {
        let event = json!({"type": kind, "object": object});
        self.listeners.retain(|it| it.send(event.clone()).is_ok());
        self.objects.insert(path.to_owned(), event);
    }
}
