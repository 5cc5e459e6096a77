//! An agent with its sidecars, in a folder of their own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BLOCK, Initiator, assert_same, noise, run, wait_for, wait_until};

pub struct Host {
    folder: TempDir,
    agent: Option<Child>,
    pub port: u16,
    pub programs: PathBuf,
    pub agent_args: Vec<std::ffi::OsString>,
    /// A library for the agent and its sidecars to load first.
    pub preload: Option<PathBuf>,
    pub agent_env: Vec<(&'static str, String)>,
}

/// A volume as the API describes it.
#[derive(Clone)]
pub struct Volume(pub Value);

impl Volume {
    pub fn nqn(&self) -> &str {
        self.0["nqn"].as_str().unwrap()
    }

    pub fn address(&self) -> SocketAddr {
        let path = &self.0["connections"][0];
        SocketAddr::new(
            path["ip"].as_str().unwrap().parse().unwrap(),
            path["port"].as_u64().unwrap() as u16,
        )
    }

    /// Durably writes a known first block.
    #[track_caller]
    pub fn stamp(&self) {
        let mut client = Initiator::connect(self);
        client.write_durably(0, &noise(1, BLOCK)).unwrap();
    }

    #[track_caller]
    pub fn assert_stamped(&self) {
        let found = Initiator::connect(self).read(0, BLOCK).unwrap();
        assert_same(&found, &noise(1, BLOCK));
    }
}

impl Host {
    pub fn start() -> Self {
        let mut host = Self::stopped();
        host.start_agent();
        host
    }

    /// With the node `n1` on one file of this size.
    pub fn with_node(size: &str) -> Self {
        let host = Self::start();
        host.add_node(&[("a.img", size)]);
        host
    }

    pub fn stopped() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            agent: None,
            port: unused_port(),
            programs: programs(),
            agent_args: Vec::new(),
            preload: None,
            agent_env: Vec::new(),
        }
    }

    /// Makes this the config of the agent's next start, and drops its other arguments.
    pub fn configure(&mut self, config: &Value) {
        let file = self.path("config.json");
        fs::write(&file, config.to_string()).unwrap();
        self.agent_args = vec!["--config".into(), file.into()];
    }

    pub fn start_agent(&mut self) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("agent.log"))
            .unwrap();
        let mut agent = self.davit(&["agent", "--state-dir"]);
        agent.arg(self.path("state")).args(&self.agent_args);
        agent.envs(self.preload.iter().map(|it| ("LD_PRELOAD", it)));
        agent.envs(self.agent_env.iter().cloned());
        self.agent = Some(agent.stderr(log).spawn().unwrap());
        wait_until("the agent to listen", || {
            UnixStream::connect(self.path("socket")).is_ok()
        });
    }

    /// A host whose programs are those of the last release, and can be replaced.
    pub fn released() -> Self {
        let mut host = Self::stopped();
        host.programs = host.path("");
        host.install(&crate::installed("release/bin"));
        host
    }

    /// Replaces the programs of a [`Self::released`] host and restarts its agent, as the package does.
    pub fn install(&mut self, folder: &Path) {
        for program in ["davit", "davit-sidecar"] {
            let new = self.path("new");
            fs::copy(folder.join(program), &new).unwrap();
            fs::rename(new, self.path(program)).unwrap();
        }
        self.kill_agent();
        self.start_agent();
    }

    pub fn agent_process(&self) -> Pid {
        Pid::from_raw(self.agent.as_ref().unwrap().id().cast_signed())
    }

    pub fn kill_agent(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            agent.kill().unwrap();
            agent.wait().unwrap();
        }
    }

    /// Kills the agent and its sidecars, as a power cut would.
    pub fn kill_all(&mut self) {
        self.kill_agent();
        for pid in self.sidecars() {
            let _gone = kill(pid, Signal::SIGKILL);
            wait_until("a sidecar to end", || has_ended(pid));
        }
    }

    /// Only processes that this host's agent started work in its folder.
    pub fn sidecars(&self) -> Vec<Pid> {
        let ours = |pid: &i32| {
            let folders = ["state", "socket.nodes"].map(|it| self.path(it));
            fs::read_link(format!("/proc/{pid}/cwd"))
                .is_ok_and(|cwd| folders.iter().any(|it| cwd.starts_with(it)))
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut found: Vec<_> = pids.filter(ours).collect();
        // Once it has its socket, a sidecar hides its folder from all but root.
        if !nix::unistd::geteuid().is_root() {
            let folders = ["state/nodes", "socket.nodes"].map(|it| fs::read_dir(self.path(it)));
            let nodes = folders.into_iter().flatten().flatten().flatten();
            found.extend(nodes.filter_map(|node| listener_of(&node.path().join("orders.sock"))));
            found.sort_unstable();
            found.dedup();
        }
        found.into_iter().map(Pid::from_raw).collect()
    }

    pub fn sidecar_pid(&self) -> i64 {
        wait_for("the node to be online", || {
            let node = self.get("/v1/nodes/n1");
            node["pid"].as_i64().filter(|_| node["status"] == "online")
        })
    }

    /// Kills the sidecar and waits for the agent to replace it.
    pub fn crash_sidecar(&self) {
        let old = self.sidecar_pid();
        kill(Pid::from_raw(old as i32), Signal::SIGKILL).unwrap();
        wait_until("a new sidecar", || self.sidecar_pid() != old);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn davit(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.programs.join("davit"));
        command.args(args).env("DAVIT_SOCKET", self.path("socket"));
        // No test may find this machine's cloud credentials. Nothing can listen on port 0.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"AWS_") {
                command.env_remove(name);
            }
        }
        command.env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:0");
        command
    }

    pub fn cli(&self, line: &str) -> String {
        run(&mut self.davit(&line.split(' ').collect::<Vec<_>>()))
    }

    /// `request` is a method and a path.
    pub fn call(&self, request: &str, body: &Value) -> (u16, Value) {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let mut stream = UnixStream::connect(self.path("socket")).unwrap();
        write!(
            stream,
            "{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let body = answer.split_once("\r\n\r\n").unwrap().1;
        (
            answer[9..12].parse().unwrap(),
            serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        )
    }

    #[track_caller]
    pub fn must(&self, request: &str, body: &Value) -> Value {
        let (status, answer) = self.call(request, body);
        assert!(status < 300, "{request}: {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must(&format!("GET {path}"), &Value::Null)
    }

    /// Returns the code of the problem.
    #[track_caller]
    pub fn refused(&self, request: &str, body: &Value) -> String {
        let (status, problem) = self.call(request, body);
        assert!(
            (400..500).contains(&status),
            "{request}: {status} {problem}"
        );
        problem["code"].as_str().unwrap().to_owned()
    }

    /// The spec of a node on files in this host's folder, or at absolute paths.
    pub fn spec(&self, files: &[(&str, &str)]) -> Value {
        let files = files
            .iter()
            .map(|(name, size)| json!({"path": self.path(name), "size": size}));
        json!({"deviceFiles": files.collect::<Vec<_>>(), "hugepages": "off", "nvmfPort": self.port})
    }

    /// Adds the node `n1`.
    #[track_caller]
    pub fn add_node(&self, files: &[(&str, &str)]) -> Value {
        self.must("PUT /v1/nodes/n1", &self.spec(files))
    }

    #[track_caller]
    pub fn create(&self, name: &str, size: &str) -> Volume {
        Volume(self.must(&format!("PUT /v1/volumes/{name}"), &json!({"size": size})))
    }

    #[track_caller]
    pub fn volume(&self, name: &str) -> Value {
        self.get(&format!("/v1/volumes/{name}"))
    }

    pub fn drives(&self) -> Value {
        self.get("/v1/nodes/n1/drives")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill_all();
        if std::thread::panicking() {
            for log in ["agent.log", "state/nodes/n1/sidecar.log"] {
                eprintln!(
                    "--- {log}\n{}",
                    fs::read_to_string(self.path(log)).unwrap_or_default()
                );
            }
        }
    }
}

fn listener_of(socket: &Path) -> Option<i32> {
    let stream = UnixStream::connect(socket).ok()?;
    Some(getsockopt(&stream, PeerCredentials).ok()?.pid())
}

/// The first thread can end well before the last, which keeps the ports and drives until it does.
pub fn has_ended(process: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status"));
    status.map_or(true, |it| {
        it.contains("State:\tZ") && it.contains("Threads:\t1\n")
    })
}

/// The folder of the programs under test: by default the one that the test was built in.
pub fn programs() -> PathBuf {
    let beside_the_test = || {
        std::env::current_exe()
            .unwrap()
            .ancestors()
            .nth(2)
            .map(Path::to_owned)
            .unwrap()
    };
    std::env::var_os("DAVIT_PROGRAMS").map_or_else(beside_the_test, PathBuf::from)
}

/// Below the ephemeral range, so that no client takes it while its sidecar restarts.
pub fn unused_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 200) as u16 * 100;
    wait_for("a free port", || {
        let port = first + TAKEN.fetch_add(1, Ordering::Relaxed);
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .is_ok()
            .then_some(port)
    })
}
