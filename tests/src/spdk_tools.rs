//! SPDK's own initiators, which share no code with our head.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BLOCK, Volume, run, wait_for};

pub struct Client {
    folder: TempDir,
}

/// A tool that runs until it is dropped.
pub struct Running(pub Child);

impl Client {
    pub fn new(volume: &Volume) -> Self {
        Self::named(volume, "nqn.2026-12.internal.davit:spdk-client")
    }

    /// Its tools reconnect for ever and retry, as a kernel client does.
    pub fn named(volume: &Volume, host_nqn: &str) -> Self {
        let address = volume.address();
        let config = json!({"subsystems": [{"subsystem": "bdev", "config": [
            {"method": "bdev_nvme_set_options", "params": {"bdev_retry_count": -1, "enable_flush": true}},
            {"method": "bdev_nvme_attach_controller", "params": {
                "name": "c", "trtype": "TCP", "adrfam": "IPv4", "traddr": address.ip(),
                "trsvcid": address.port().to_string(), "subnqn": volume.nqn(), "hostnqn": host_nqn,
                "ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1,
            }},
        ]}]});
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        Self { folder }
    }

    /// It proves itself by DH-HMAC-CHAP.
    pub fn with_secret(volume: &Volume, host_nqn: &str, secret: &str) -> Self {
        let client = Self::named(volume, host_nqn);
        let [key, path] = ["secret", "config.json"].map(|name| client.folder.path().join(name));
        fs::write(&key, secret).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let subsystems = config["subsystems"].as_array_mut().unwrap();
        subsystems[0]["config"][1]["params"]["dhchap_key"] = "key".into();
        subsystems.insert(
            0,
            json!({"subsystem": "keyring", "config": [
                {"method": "keyring_file_add_key", "params": {"name": "key", "path": key}},
            ]}),
        );
        fs::write(path, config.to_string()).unwrap();
        client
    }

    pub fn tool(&self, name: &str) -> Command {
        let mut command = application(name, 512);
        command.args(["--json", "config.json", "-r", "rpc.sock"]);
        command
            .current_dir(&self.folder)
            .env("RUNTIME_DIRECTORY", self.folder.path());
        command
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        fs::write(self.folder.path().join("data"), data).unwrap();
        run(self
            .dd("--seek", offset, data.len())
            .args(["--if", "data", "--ob", "cn1"]));
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        let file = self.folder.path().join("data");
        fs::write(&file, "").unwrap();
        run(self
            .dd("--skip", offset, length)
            .args(["--ib", "cn1", "--of", "data"]));
        fs::read(file).unwrap()
    }

    fn dd(&self, position: &str, offset: usize, length: usize) -> Command {
        let unit = if (offset | length).is_multiple_of(1 << 16) {
            1 << 16
        } else {
            BLOCK
        };
        let mut dd = self.tool("spdk_dd");
        for (option, value) in [
            ("--bs", unit),
            (position, offset / unit),
            ("--count", length / unit),
            ("--qd", 16),
        ] {
            dd.args([option, &value.to_string()]);
        }
        dd
    }

    /// Runs a workload for a second, with 32 requests in flight.
    pub fn bdevperf(&self, workload: &str, request_size: usize) {
        run(self.tool("bdevperf").args([
            "-q",
            "32",
            "-t",
            "1",
            "-w",
            workload,
            "-o",
            &request_size.to_string(),
        ]));
    }

    /// Starts `bdevperf -w verify`. It ends by itself only if it meets an error or wrong data.
    pub fn verify_in_background(&self) -> Running {
        let mut tool = self.tool("bdevperf");
        tool.args(["-q", "32", "-t", "3600", "-w", "verify", "-o", "4096"]);
        Running(
            tool.stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// How many reads the tool in the background has had answered.
    pub fn reads_done(&self) -> u64 {
        self.rpc("bdev_get_iostat", &json!({}))["bdevs"][0]["num_read_ops"]
            .as_u64()
            .unwrap_or(0)
    }

    /// Starts a tool that only connects and waits for `send`.
    pub fn connect(&self) -> Running {
        let idle = Running(
            self.tool("bdevperf")
                .arg("-z")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        wait_for("the namespace", || {
            self.rpc("bdev_get_bdevs", &json!({})).get(0).cloned()
        });
        idle
    }

    /// Sends a raw I/O command, and expects it to succeed.
    pub fn send(&self, command: &[u8; 64], data: &[u8]) {
        let params = json!({
            "name": "c", "cmd_type": "io", "data_direction": "h2c",
            "cmdbuf": BASE64_URL_SAFE.encode(command), "data": BASE64_URL_SAFE.encode(data),
        });
        let answer = self.rpc("bdev_nvme_send_cmd", &params);
        let completion = BASE64_URL_SAFE
            .decode(answer["cpl"].as_str().unwrap())
            .unwrap();
        assert_eq!(u16::from_le_bytes([completion[14], completion[15]]) >> 1, 0);
    }

    fn rpc(&self, method: &str, params: &Value) -> Value {
        rpc(&self.folder.path().join("rpc.sock"), method, params)["result"].take()
    }
}

pub fn program(name: &str) -> Command {
    let home = || std::env::home_dir().unwrap().join(".cache/davit/spdk");
    let prefix = std::env::var_os("DAVIT_SPDK_PREFIX").map_or_else(home, PathBuf::from);
    Command::new(prefix.join("bin").join(name))
}

/// A program of SPDK's application framework, told to leave the host as it is.
pub fn application(name: &str, mebibytes: u32) -> Command {
    let mut command = program(name);
    command.args(["--no-huge", "-s", &mebibytes.to_string(), "--no-pci"]);
    command.args(["--disable-cpumask-locks", "--num-trace-entries", "0"]);
    command
}

/// Returns the whole JSON-RPC answer, or null if there was none.
pub fn rpc(socket: &Path, method: &str, params: &Value) -> Value {
    let mut stream = wait_for("SPDK's socket", || UnixStream::connect(socket).ok());
    let mut request = json!({"jsonrpc": "2.0", "id": 1, "method": method});
    // Some methods refuse even an empty object.
    if *params != json!({}) {
        request["params"] = params.clone();
    }
    stream.write_all(request.to_string().as_bytes()).unwrap();
    let mut answers =
        serde_json::Deserializer::from_reader(std::io::BufReader::new(stream)).into_iter();
    answers.next().and_then(Result::ok).unwrap_or_default()
}

impl Running {
    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert_eq!(self.0.try_wait().unwrap(), None, "the tool has stopped");
    }

    /// Interrupts the tool, which then says whether all of its I/O was right.
    #[track_caller]
    pub fn finish(mut self) {
        self.assert_alive();
        let pid = nix::unistd::Pid::from_raw(self.0.id().cast_signed());
        nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGINT).unwrap();
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
