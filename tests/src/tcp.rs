//! An agent that listens on loopback too, and plain HTTP to speak to it.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Host, wait_for};

pub struct TcpHost {
    pub host: Host,
    pub address: SocketAddr,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Value,
}

impl TcpHost {
    pub fn start(config: Value) -> Self {
        Self::start_in(Host::stopped(), config)
    }

    /// Callers may keep drives in the host's folder `drives`.
    pub fn start_in(mut host: Host, mut config: Value) -> Self {
        fs::create_dir_all(host.path("drives")).unwrap();
        config["logFormat"] = json!("json");
        config["deviceFileFolders"] = json!([host.path("drives")]);
        let file = host.path("config.json");
        fs::write(&file, config.to_string()).unwrap();
        host.agent_args = vec![
            "--listen=127.0.0.1:0".into(),
            "--config".into(),
            file.into(),
        ];
        host.start_agent();
        let address = wait_for("the address to be logged", || {
            logged(&host, "listening").pop()?["address"]
                .as_str()?
                .parse()
                .ok()
        });
        Self { host, address }
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.host.path("state/token")).unwrap()
    }

    pub fn read_only_token(&self) -> String {
        fs::read_to_string(self.host.path("state/read-only-token")).unwrap()
    }

    /// The log's entries with this message.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        logged(&self.host, message)
    }

    pub fn audit(&self) -> Vec<Value> {
        self.logged("audit")
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        let limit = Duration::from_secs(60);
        stream.set_read_timeout(Some(limit)).unwrap();
        stream
    }

    /// `request` is a method and a path.
    pub fn send(&self, token: Option<&str>, request: &str, body: &Value) -> TcpStream {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let token = token.map(|token| format!("Authorization: Bearer {token}\r\n"));
        let (token, length) = (token.unwrap_or_default(), body.len());
        let message =
            format!("{request} HTTP/1.0\r\n{token}Content-Length: {length}\r\n\r\n{body}");
        let mut stream = self.connect();
        stream.write_all(message.as_bytes()).unwrap();
        stream
    }

    pub fn call(&self, token: Option<&str>, request: &str, body: &Value) -> Reply {
        Reply::read(self.send(token, request, body))
    }

    /// The value of the first series that starts with `series`, read over the Unix socket.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let page = self.host.get("/metrics");
        let line = page
            .as_str()?
            .lines()
            .find(|line| line.starts_with(series))?;
        line.rsplit(' ').next()?.parse().ok()
    }
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        // An agent that answers before it has read the body resets the connection afterwards.
        let mut answer = Vec::new();
        let _reset = stream.read_to_end(&mut answer);
        let answer = String::from_utf8(answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Self {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        }
    }
}

fn logged(host: &Host, message: &str) -> Vec<Value> {
    let log = fs::read_to_string(host.path("agent.log")).unwrap();
    let lines = log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    let entries = lines.map(|line| serde_json::from_str::<Value>(line).expect(line));
    entries
        .filter(|entry| entry["message"] == message)
        .collect()
}
