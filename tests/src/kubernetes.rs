//! The cluster of `scripts/cluster`, for programs that run inside its `exec`.

mod legs;
mod load;
mod multipath;
mod namespace;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{run, wait_for, wait_until};
pub use legs::{HOSTS, in_sync};
pub use load::Load;
pub use multipath::Multipath;
pub use namespace::{CLIENT_NQN, Namespace, condition};

pub const GROUP: &str = "/apis/storage.simplyblock.io/v1alpha1";

pub fn state() -> PathBuf {
    let folder = env::var_os("DAVIT_CLUSTER");
    folder.expect("run this by `scripts/cluster exec`").into()
}

/// Runs `scripts/cluster`.
#[track_caller]
pub fn cluster(arguments: &[&str]) -> String {
    run(Command::new("cluster").args(arguments))
}

/// A replica beside or in place of the cluster's own, with the same rights.
pub fn controller(identity: &str, port: u16) -> Command {
    let log = fs::File::options()
        .append(true)
        .open(state().join("log/controller"));
    let mut command = Command::new("davit-controller");
    command
        .args(["--external-agents", "--identity", identity])
        .args(["--listen", &format!("0.0.0.0:{port}")])
        .env("KUBECONFIG", state().join("controller.kubeconfig"))
        .stderr(log.unwrap());
    command
}

pub fn signal(pid: u64, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// Calls a host's agent, which must agree.
#[track_caller]
pub fn agent(host: &str, method: &str, path: &str) -> Value {
    json(send(&agent_socket(host), method, path, None)).unwrap()
}

#[track_caller]
pub fn put_on_agent(host: &str, path: &str, body: &Value) -> Value {
    json(send(&agent_socket(host), "PUT", path, Some(body))).unwrap()
}

fn agent_socket(host: &str) -> PathBuf {
    state().join(host).join("agent.sock")
}

/// A process that ends with its owner.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _has_ended = self.0.kill();
        self.0.wait().unwrap();
    }
}

/// The Kubernetes API, as its administrator.
pub struct Api {
    _proxy: Owned,
    folder: TempDir,
}

impl Api {
    pub fn connect() -> Self {
        let folder = TempDir::new_in(state()).unwrap();
        let socket = folder.path().join("api");
        let mut proxy = Command::new("kubectl");
        proxy.args(["proxy", "--unix-socket"]).arg(&socket);
        let _proxy = Owned(proxy.stdout(Stdio::null()).spawn().unwrap());
        wait_for("kubectl", || UnixStream::connect(&socket).ok());
        Self { _proxy, folder }
    }

    /// A `PATCH` is a merge patch.
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, Value> {
        json(send(&self.folder.path().join("api"), method, path, body))
    }

    /// Null if there is none.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, None).unwrap_or_else(|refusal| {
            assert_eq!(refusal["code"], 404, "{refusal}");
            Value::Null
        })
    }

    /// A merge patch, which must succeed.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.call("PATCH", path, Some(&patch)).unwrap()
    }

    /// Each object that changes from now on.
    pub fn watch(&self, list: &str) -> impl Iterator<Item = Value> + use<> {
        let version = self.get(list)["metadata"]["resourceVersion"].clone();
        let version = version.as_str().unwrap();
        let path = format!("{list}?watch=1&timeoutSeconds=120&resourceVersion={version}");
        let (_, body) = send(&self.folder.path().join("api"), "GET", &path, None);
        let events = serde_json::Deserializer::from_reader(body).into_iter::<Value>();
        events.map(|event| event.unwrap()["object"].take())
    }

    /// How many writes the API server has been sent by anyone, apart from those that keep Leases.
    pub fn writes(&self) -> u64 {
        let (_, body) = send(&self.folder.path().join("api"), "GET", "/metrics", None);
        let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].map(|it| format!("verb=\"{it}\""));
        (body.lines().map(Result::unwrap))
            .filter(|line| line.starts_with("apiserver_request_total{"))
            .filter(|line| !line.contains("resource=\"leases\""))
            .filter(|line| verbs.iter().any(|verb| line.contains(verb)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .map(|count| u64::try_from(count as i64).unwrap())
            .sum()
    }

    pub fn lease(&self) -> Value {
        self.get("/apis/coordination.k8s.io/v1/namespaces/davit/leases/davit-controller")["spec"]
            .take()
    }

    /// Lets the leader show that it has been at work all the while. A round takes two seconds.
    pub fn wait_for_renewals(&self, rounds: usize) {
        for _ in 0..2 * rounds {
            let before = self.lease();
            wait_until("a renewal", || self.lease() != before);
        }
    }
}

/// In HTTP/1.0 a body is not chunked, and ends with the connection.
fn send(
    socket: &Path,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> (bool, BufReader<UnixStream>) {
    let body = body.map(Value::to_string).unwrap_or_default();
    let kind = if method == "PATCH" {
        "merge-patch+json"
    } else {
        "json"
    };
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/{kind}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = BufReader::new(stream);
    let lines = (&mut answer).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    (head[0].contains(" 20"), answer)
}

fn json((succeeded, mut body): (bool, impl Read)) -> Result<Value, Value> {
    let mut text = String::new();
    body.read_to_string(&mut text).unwrap();
    let value = serde_json::from_str(&text).unwrap_or_else(|_| text.into());
    if succeeded { Ok(value) } else { Err(value) }
}
