//! The two targets. Both run on one core, and only one of them runs at a time.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use davit_tests::spdk_tools::{Running, application, rpc};
use davit_tests::{Host, Volume, unused_port, wait_until};
use nix::sched::sched_getaffinity;
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The cores for the client and for the target: the first and the last that this process may use.
pub fn cores() -> (usize, usize) {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let mut cores = (0..nix::sched::CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap());
    let client = cores.next().unwrap();
    (client, cores.next_back().unwrap_or(client))
}

#[derive(Clone, Copy)]
pub enum Backing {
    Memory,
    Disk,
}

impl Backing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "file in RAM",
            Self::Disk => "file on disk",
        }
    }

    pub fn folder(self) -> TempDir {
        TempDir::new_in(match self {
            Self::Memory => "/dev/shm",
            Self::Disk => "/var/tmp",
        })
        .unwrap()
    }
}

pub trait Side {
    fn create(&self, name: &str, size: usize) -> Volume;

    fn pid(&self) -> Pid;

    fn pause(&self) {
        kill(self.pid(), Signal::SIGSTOP).unwrap();
    }

    fn resume(&self) {
        kill(self.pid(), Signal::SIGCONT).unwrap();
    }

    /// Returns once it has left the core, after a pause and the end of its load.
    fn wait_until_idle(&self) {}

    /// Summed over its threads, io_uring's workers among them.
    fn cpu_time(&self) -> Duration {
        let clock = clock_getcpuclockid(self.pid()).unwrap();
        clock.now().unwrap().into()
    }
}

pub trait Snapshots: Side {
    /// A volume has one snapshot at a time.
    fn snapshot(&self, volume: &str);

    fn delete_snapshot(&self, volume: &str);
}

pub struct Davit {
    pub host: Host,
    pid: Pid,
    _folder: TempDir,
}

impl Davit {
    pub fn start(backing: Backing, size: usize, volumes: usize) -> Self {
        Self::launch(None, backing, &[size], volumes)
    }

    pub fn with_drives(sizes: &[usize]) -> Self {
        Self::launch(None, Backing::Disk, sizes, 75)
    }

    pub fn preloaded(
        library: Option<&Path>,
        backing: Backing,
        size: usize,
        volumes: usize,
    ) -> Self {
        Self::launch(library, backing, &[size], volumes)
    }

    fn launch(library: Option<&Path>, backing: Backing, sizes: &[usize], volumes: usize) -> Self {
        let (mut host, folder) = (Host::stopped(), backing.folder());
        host.preload = library.map(Path::to_owned);
        host.start_agent();
        let path = |index| format!("{}/drive{index}", folder.path().display());
        let drives = sizes.iter().enumerate();
        let drives = Vec::from_iter(drives.map(|(index, size)| (path(index), size.to_string())));
        let mut spec = host.spec(&Vec::from_iter(drives.iter().map(|it| (&*it.0, &*it.1))));
        spec["cpus"] = cores().1.to_string().into();
        spec["maxSubsystemCount"] = volumes.into();
        host.must("PUT /v1/nodes/n1", &spec);
        Self {
            pid: Pid::from_raw(host.sidecar_pid() as i32),
            host,
            _folder: folder,
        }
    }

    pub fn put(&self, name: &str, spec: &Value) -> Volume {
        Volume(self.host.must(&format!("PUT /v1/volumes/{name}"), spec))
    }
}

impl Snapshots for Davit {
    fn snapshot(&self, volume: &str) {
        let request = format!("PUT /v1/volumes/{volume}/snapshots/s");
        self.host.must(&request, &json!({}));
    }

    fn delete_snapshot(&self, volume: &str) {
        let request = format!("DELETE /v1/volumes/{volume}/snapshots/s");
        self.host.must(&request, &Value::Null);
    }
}

impl Side for Davit {
    fn create(&self, name: &str, size: usize) -> Volume {
        self.host.create(name, &size.to_string())
    }

    fn pid(&self) -> Pid {
        self.pid
    }
}

/// `nvmf_tgt` with its defaults, and thin logical volumes on an aio bdev.
pub struct Stock {
    process: Running,
    socket: PathBuf,
    port: u16,
    /// Whether the file system can zero a range, which tmpfs cannot.
    can_zero: bool,
    _folder: TempDir,
}

impl Stock {
    pub fn start(backing: Backing, size: usize) -> Self {
        Self::preloaded(None, backing, size)
    }

    pub fn preloaded(library: Option<&Path>, backing: Backing, size: usize) -> Self {
        let folder = backing.folder();
        File::create(folder.path().join("drive"))
            .unwrap()
            .set_len(size as u64)
            .unwrap();
        let stock = Self {
            process: launch(folder.path(), library),
            socket: folder.path().join("rpc.sock"),
            port: unused_port(),
            can_zero: matches!(backing, Backing::Disk),
            _folder: folder,
        };
        stock.open_drive();
        stock.call(
            "bdev_lvol_create_lvstore",
            &json!({"bdev_name": "drive", "lvs_name": "pool", "clear_method": "none"}),
        );
        stock
    }

    /// Starts again after a kill, and exports one volume.
    pub fn recover(&mut self, name: &str) {
        self.process.0.wait().unwrap();
        self.process = launch(self.socket.parent().unwrap(), None);
        self.open_drive();
        self.call("bdev_wait_for_examine", &json!({}));
        self.export(name, &format!("pool/{name}"));
    }

    fn open_drive(&self) {
        wait_until("stock SPDK", || {
            rpc(&self.socket, "framework_wait_init", &json!({}))["result"] == true
        });
        self.call("nvmf_create_transport", &json!({"trtype": "TCP"}));
        self.call(
            "bdev_aio_create",
            &json!({"name": "drive", "filename": "drive", "block_size": 4096, "fallocate": self.can_zero}),
        );
    }

    pub fn add_lvol(&self, name: &str, size: usize) {
        let params = json!({"lvs_name": "pool", "lvol_name": name, "size_in_mib": size >> 20, "thin_provision": true});
        self.call("bdev_lvol_create", &params);
    }

    pub fn export(&self, name: &str, bdev: &str) -> Volume {
        let nqn = format!("nqn.2026-12.internal.davit:stock-{name}");
        let address = json!({"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": self.port.to_string()});
        self.call(
            "nvmf_create_subsystem",
            &json!({"nqn": nqn, "allow_any_host": true}),
        );
        self.call(
            "nvmf_subsystem_add_ns",
            &json!({"nqn": nqn, "namespace": {"bdev_name": bdev}}),
        );
        self.call(
            "nvmf_subsystem_add_listener",
            &json!({"nqn": nqn, "listen_address": address}),
        );
        Volume(json!({"nqn": nqn, "connections": [{"ip": "127.0.0.1", "port": self.port}]}))
    }

    pub fn call(&self, method: &str, params: &Value) {
        let answer = rpc(&self.socket, method, params);
        assert!(answer.get("result").is_some(), "{method}: {answer}");
    }
}

fn launch(folder: &Path, library: Option<&Path>) -> Running {
    let mut command = application("nvmf_tgt", 1024);
    command.args(["--lcores", &format!("0@{}", cores().1), "-r", "rpc.sock"]);
    command.current_dir(folder).env("RUNTIME_DIRECTORY", folder);
    command.envs(library.map(|it| ("LD_PRELOAD", it)));
    Running(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    )
}

impl Snapshots for Stock {
    fn snapshot(&self, volume: &str) {
        let params =
            json!({"lvol_name": format!("pool/{volume}"), "snapshot_name": format!("{volume}-s")});
        self.call("bdev_lvol_snapshot", &params);
    }

    fn delete_snapshot(&self, volume: &str) {
        let params = json!({"name": format!("pool/{volume}-s")});
        self.call("bdev_lvol_delete", &params);
    }
}

impl Side for Stock {
    fn create(&self, name: &str, size: usize) -> Volume {
        self.add_lvol(name, size);
        self.export(name, &format!("pool/{name}"))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.0.id().cast_signed())
    }
}
