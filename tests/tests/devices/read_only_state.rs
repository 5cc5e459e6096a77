//! A state folder that cannot be written, or run from, and what the agent leaves when it crashes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use davit_tests::{Host, LoopDevice, MIB, Volume, has_ended, run, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

/// A host whose state folder is a file system of its own.
struct Fixture {
    host: Host,
    device: LoopDevice,
    launcher: Option<Child>,
}

impl Fixture {
    fn new(options: &str) -> Self {
        let host = Host::stopped();
        let device = LoopDevice::new(&host.path("state.img"), 256 * MIB, 512);
        run(Command::new("mkfs.ext4")
            .args(["-q", "-m0", "-eremount-ro"])
            .arg(&device.0));
        fs::create_dir(host.path("state")).unwrap();
        run(Command::new("mount")
            .args(["-o", options])
            .arg(&device.0)
            .arg(host.path("state")));
        Self {
            host,
            device,
            launcher: None,
        }
    }

    fn serve(&mut self) -> Volume {
        self.host.start_agent();
        self.host.add_node(&[("a.img", "64Mi")]);
        let volume = self.host.create("v1", "8Mi");
        volume.stamp();
        volume
    }

    /// As an error on the system disk would.
    fn turn_read_only(&self) {
        run(Command::new("sync").arg("-f").arg(self.host.path("state")));
        let folder = PathBuf::from("/sys/fs/ext4").join(self.device.0.file_name().unwrap());
        fs::write(folder.join("trigger_fs_error"), "test").unwrap();
        assert!(File::create(self.host.path("state/probe")).is_err());
    }

    fn fill(&self) {
        let mut filler = File::create(self.host.path("state/filler")).unwrap();
        let room = run(Command::new("df")
            .args(["--output=avail", "-BM"])
            .arg(self.host.path("state")));
        let room: u64 = room
            .lines()
            .nth(1)
            .unwrap()
            .trim()
            .trim_end_matches('M')
            .parse()
            .unwrap();
        let most = format!("{}M", room - 2);
        run(Command::new("fallocate")
            .args(["-l", &most])
            .arg(self.host.path("state/bulk")));
        while filler.write_all(&[1; 1024]).is_ok() {}
    }

    fn spare(&self) -> PathBuf {
        self.host.path("socket.nodes/n1")
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.host.kill_all();
        if let Some(mut launcher) = self.launcher.take() {
            launcher.kill().unwrap();
            launcher.wait().unwrap();
        }
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(self.host.path("state"))
            .status();
    }
}

fn assert_carries_on(host: &mut Host, volume: &Volume) {
    host.crash_sidecar();
    let log = host.cli("node logs n1");
    assert!(
        log.contains("serving 1 volumes") && !log.contains("serving 0"),
        "{log}"
    );
    volume.assert_stamped();

    let pid = host.sidecar_pid();
    host.kill_agent();
    host.start_agent();
    assert_eq!(host.sidecar_pid(), pid);

    host.kill_all();
    host.start_agent();
    host.sidecar_pid();
    volume.assert_stamped();

    host.add_node(&[("a.img", "64Mi")]);
    let task = host.must("POST /v1/nodes/n1/restart?wait=false", &Value::Null);
    host.cli(&format!("task wait {}", task["id"].as_str().unwrap()));
    host.create("v2", "8Mi");
    host.must("PUT /v1/volumes/v2/snapshots/s1", &json!({}));
    host.must("DELETE /v1/volumes/v2", &Value::Null);

    let change = json!({"terminationPolicy": "WipeOut"});
    let (status, problem) = host.call("PATCH /v1/nodes/n1", &change);
    assert!(
        status == 500 && problem.to_string().contains("node.json"),
        "{problem}"
    );
    assert_eq!(
        host.get("/v1/nodes/n1")["spec"]["terminationPolicy"],
        "Retain"
    );
}

#[test]
fn a_node_carries_on_with_a_read_only_state_folder() {
    let mut fixture = Fixture::new("rw");
    let volume = fixture.serve();
    fixture.turn_read_only();
    assert_carries_on(&mut fixture.host, &volume);

    let pid = Pid::from_raw(fixture.host.sidecar_pid().try_into().unwrap());
    fixture.host.kill_agent();
    run(fixture
        .host
        .davit(&["halt", "--state-dir"])
        .arg(fixture.host.path("state")));
    assert!(has_ended(pid));
}

#[test]
fn a_node_carries_on_with_a_full_state_folder_and_returns_to_it() {
    let mut fixture = Fixture::new("rw");
    let volume = fixture.serve();
    fixture.fill();
    assert_carries_on(&mut fixture.host, &volume);
    assert!(fixture.spare().exists());

    fs::remove_file(fixture.host.path("state/bulk")).unwrap();
    let log = fixture.host.cli("node logs n1 -n 2");
    fixture.host.crash_sidecar();
    assert!(!fixture.spare().exists());
    assert!(fixture.host.cli("node logs n1 -n 1000").contains(&log));
    volume.assert_stamped();
}

#[test]
fn a_sidecar_in_a_pod_is_replaced_with_a_read_only_state_folder() {
    let mut fixture = Fixture::new("rw");
    let host = &mut fixture.host;
    let worker = json!({"hostRoot": host.path("root"), "launcherFolder": host.path("pods")});
    host.configure(&json!({"kubernetes": worker}));
    let socket = host.path("pods/n1.sock");
    fixture.launcher = Some(
        host.davit(&["launcher", "--socket"])
            .arg(&socket)
            .spawn()
            .unwrap(),
    );
    wait_until("the launcher to listen", || socket.exists());
    let volume = fixture.serve();
    fixture.turn_read_only();
    fixture.host.crash_sidecar();
    volume.assert_stamped();
}

#[test]
fn a_node_runs_from_a_state_folder_that_is_mounted_noexec() {
    let mut fixture = Fixture::new("noexec");
    let volume = fixture.serve();
    fixture.host.crash_sidecar();
    volume.assert_stamped();
}

#[test]
fn the_agent_dumps_no_core() {
    let host = Host::stopped();
    let mut agent = Command::new("prlimit");
    agent
        .arg("--core=unlimited")
        .arg(host.programs.join("davit"));
    agent.args(["agent", "--state-dir=state", "--socket=socket"]);
    let mut agent = agent.current_dir(host.path("")).spawn().unwrap();
    wait_until("the agent to listen", || host.path("socket").exists());
    kill(Pid::from_raw(agent.id().cast_signed()), Signal::SIGABRT).unwrap();
    let status = agent.wait().unwrap();
    assert_eq!(
        (status.signal(), status.core_dumped()),
        (Some(Signal::SIGABRT as i32), false)
    );
}
