//! An agent in a folder of its own. Its program has no sidecar beside it, so no node can start.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Agent {
    folder: TempDir,
    process: Option<Child>,
}

impl Agent {
    pub fn stopped() -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_davit"), folder.path().join("davit")).unwrap();
        Self {
            folder,
            process: None,
        }
    }

    pub fn running() -> Self {
        let mut agent = Self::stopped();
        agent.start();
        agent
    }

    pub fn start(&mut self) {
        let mut command = self.command(&["agent", "--state-dir", "state"]);
        self.process = Some(command.stderr(Stdio::null()).spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.connect().is_err() {
            assert!(Instant::now() < deadline, "the agent does not listen");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn cli(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.path("davit"));
        command
            .args(args)
            .current_dir(&self.folder)
            .env("DAVIT_SOCKET", "socket");
        // No test may find this machine's cloud credentials. Nothing can listen on port 0.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"AWS_") {
                command.env_remove(name);
            }
        }
        command.env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:0");
        command
    }

    fn connect(&self) -> std::io::Result<UnixStream> {
        let folder = fs::File::open(&self.folder)?;
        UnixStream::connect(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))
    }

    /// `request` is a method and a path. Every error must be a problem document.
    pub fn call(&self, request: &str, body: impl ToString) -> (u16, Value) {
        let (body, mut stream) = (body.to_string(), self.connect().unwrap());
        let message = format!(
            "{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        // An agent that answers before it has read the body closes the connection afterwards.
        let _ = stream.write_all(message.as_bytes());
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer);
        let answer = String::from_utf8(answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = head[9..12].parse().unwrap();
        assert_eq!(
            status >= 400,
            head.contains("application/problem+json"),
            "{answer}"
        );
        (status, serde_json::from_str(body).unwrap_or_default())
    }

    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call(&format!("GET {path}"), "");
        assert_eq!(status, 200, "{body}");
        body
    }

    #[track_caller]
    pub fn assert_refuses(&self, request: &str, body: impl ToString, code: &str, word: &str) {
        let (status, problem) = self.call(request, body);
        assert!((400..500).contains(&status), "{request}: {problem}");
        assert_eq!(problem["code"], code, "{request}: {problem}");
        assert!(
            problem["detail"].as_str().unwrap().contains(word),
            "{request}: {problem}"
        );
    }

    #[track_caller]
    pub fn assert_nothing_stored(&self) {
        assert_eq!(self.get("/v1/nodes"), json!([]));
        assert_eq!(fs::read_dir(self.path("state/nodes")).unwrap().count(), 0);
    }

    pub fn spec(&self, files: &[&str]) -> Value {
        let files: Vec<_> = files
            .iter()
            .map(|name| json!({"path": self.path(name), "size": "32Mi"}))
            .collect();
        json!({"deviceFiles": files})
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
    }
}
