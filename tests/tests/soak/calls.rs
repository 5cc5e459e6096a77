//! Random calls, and what the agent must remember of them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use davit_tests::{Host, MIB};
use fastrand::Rng;
use serde_json::{Value, json};

const VOLUMES: [&str; 4] = ["v0", "v1", "v2", "v3"];
const SUSPENDED: &str = "/suspended";
const COMMENT: &str = "/comment";
const MOST_VOLUMES: &str = "/spec/maxSubsystemCount";

pub struct Caller {
    socket: PathBuf,
    spec: Value,
    /// What a volume's size or a field of the node may be. A call that was cut short adds a value.
    possible: BTreeMap<&'static str, Vec<Value>>,
    largest_size: usize,
    acknowledged: u32,
    cut_short: u32,
}

impl Caller {
    pub fn new(host: &Host) -> Self {
        let mut spec = host.spec(&[("a.img", "256Mi")]);
        spec["supervision"] = json!({"hangTimeoutSeconds": 2, "shutdownTimeoutSeconds": 2});
        let node = host.must("PUT /v1/nodes/n1", &spec);
        let facts = VOLUMES
            .into_iter()
            .chain([SUSPENDED, COMMENT, MOST_VOLUMES]);
        let at_first = |fact| (fact, vec![node.pointer(fact).cloned().unwrap_or_default()]);
        Self {
            socket: host.path("socket"),
            spec,
            possible: facts.map(at_first).collect(),
            largest_size: 0,
            acknowledged: 0,
            cut_short: 0,
        }
    }

    pub fn run(&mut self, mut rng: Rng, over: &AtomicBool) {
        while !over.load(Ordering::Relaxed) {
            self.call(&mut rng);
        }
    }

    pub fn call(&mut self, rng: &mut Rng) {
        let (request, body, effect) = self.pick(rng);
        let status = self.send(&request, &body);
        match status {
            Some(200..300) => self.acknowledged += 1,
            None | Some(503) => self.cut_short += 1,
            // No such volume; a suspended node, or one that is between sidecars.
            Some(404 | 409) => return,
            Some(status) => panic!("{request} {body}: {status}"),
        }
        if let Some((fact, value)) = effect {
            let possible = self.possible.entry(fact).or_default();
            if matches!(status, Some(200..300)) {
                possible.clear();
            }
            possible.push(value);
        }
    }

    /// A request, its body, and the fact that it sets.
    fn pick(&mut self, rng: &mut Rng) -> (String, Value, Option<(&'static str, Value)>) {
        let volume = rng.choice(VOLUMES).unwrap();
        let post = |operation, effect| {
            (
                format!("POST /v1/nodes/n1/{operation}"),
                Value::Null,
                effect,
            )
        };
        match rng.u8(..60) {
            0 => post("restart", None),
            1 => post("restart?force=true", None),
            2 => {
                let count = json!(rng.u32(8..16));
                self.spec["maxSubsystemCount"] = count.clone();
                let effect = Some((MOST_VOLUMES, count));
                ("PUT /v1/nodes/n1".into(), self.spec.clone(), effect)
            }
            3..5 => post("suspend", Some((SUSPENDED, true.into()))),
            5..13 => post("resume", Some((SUSPENDED, false.into()))),
            13..18 => {
                let text = json!(rng.u64(..).to_string());
                let body = json!({"text": text});
                (
                    "PUT /v1/nodes/n1/comment".into(),
                    body,
                    Some((COMMENT, text)),
                )
            }
            18..22 => ("GET /metrics".into(), Value::Null, None),
            22..36 => {
                let effect = Some((volume, Value::Null));
                (format!("DELETE /v1/volumes/{volume}"), Value::Null, effect)
            }
            _ => {
                self.largest_size += MIB;
                let size = json!(self.largest_size);
                let body = json!({"size": size});
                (
                    format!("PUT /v1/volumes/{volume}"),
                    body,
                    Some((volume, size)),
                )
            }
        }
    }

    /// The status of the answer, if one came.
    fn send(&self, request: &str, body: &Value) -> Option<u16> {
        let body = body
            .as_object()
            .map_or_else(String::new, |_| body.to_string());
        let length = body.len();
        let message = format!("{request} HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}");
        let mut stream = UnixStream::connect(&self.socket).ok()?;
        stream.write_all(message.as_bytes()).ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).ok()?;
        answer.get(9..12)?.parse().ok()
    }

    pub fn verify(&mut self, host: &Host) {
        let (node, volumes) = (host.get("/v1/nodes/n1"), host.get("/v1/volumes"));
        for (fact, possible) in &mut self.possible {
            let mut named = (volumes.as_array().unwrap().iter()).filter(|one| one["name"] == *fact);
            let size = named.next().map(|volume| &volume["size"]);
            assert_eq!(named.next(), None, "{fact} exists twice");
            let found = size.or(node.pointer(fact)).cloned().unwrap_or_default();
            assert!(
                possible.contains(&found),
                "{fact} is {found}, not in {possible:?}"
            );
            *possible = vec![found];
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (done, cut) = (self.acknowledged, self.cut_short);
        write!(f, "{done} calls acknowledged and {cut} cut short")
    }
}
