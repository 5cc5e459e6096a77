//! A sidecar without an agent, for tests that must decide when a drive is loaded.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use davit_format::{BlobstoreArea, DataArea, Extent, LABEL_OFFSET, Label, Layout, Role, Slotted};
use davit_sidecar_protocol::{
    COMMAND_SOCKET, Command, DriveLocation, DriveSource, LAUNCH_FILE, Launch, Reply, Response,
    Status,
};
use serde_json::json;
use tempfile::TempDir;
use uuid::Uuid;

use crate::spdk_tools::Running;
use crate::{Volume, unused_port, wait_for};

pub struct Sidecar {
    process: Option<Running>,
    folder: TempDir,
    launch: Launch,
    program: PathBuf,
}

impl Sidecar {
    pub fn start(programs: &Path, cpus: &[u32]) -> Self {
        let launch = json!({
            "node": Uuid::from_u128(1), "cpus": cpus, "memory": 384 << 20, "maxVolumes": 75, "alwaysPoll": false,
            "address": SocketAddr::from((Ipv4Addr::LOCALHOST, unused_port())),
        });
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(LAUNCH_FILE), launch.to_string()).unwrap();
        let mut sidecar = Self {
            process: None,
            folder,
            program: programs.join("davit-sidecar"),
            launch: serde_json::from_value(launch).unwrap(),
        };
        sidecar.restart();
        sidecar
    }

    pub fn replace_program(&mut self, programs: &Path) {
        self.program = programs.join("davit-sidecar");
        self.restart();
    }

    /// Kills it, if it runs, and starts it without drives.
    pub fn restart(&mut self) {
        self.process = None;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.folder.path().join("log"))
            .unwrap();
        let mut command = std::process::Command::new(&self.program);
        command
            .current_dir(&self.folder)
            .env("RUNTIME_DIRECTORY", self.folder.path())
            .stderr(log);
        self.process = Some(Running(command.spawn().unwrap()));
        wait_for("the sidecar", || {
            UnixStream::connect(self.folder.path().join(COMMAND_SOCKET)).ok()
        });
        self.call(&Command::Serve).unwrap();
    }

    /// Makes a file of up to 128 MiB one of this node's drives, as the agent of 0.1.0 would. Every
    /// sidecar gives such a drive its own format.
    pub fn label(&self, path: &Path, id: Uuid) -> DriveSource {
        let file = File::options().write(true).open(path).unwrap();
        let mut layout = Layout::new(file.metadata().unwrap().len(), Role::DataOnly).unwrap();
        let partition = layout.partitions().next().unwrap().extent;
        let between = |start: u64, end: u64| Extent {
            start,
            length: end - start,
        };
        layout.data = Some(DataArea::Blobstore(BlobstoreArea {
            partition,
            records: between(2 << 20, 6 << 20),
            blobstore: between(6 << 20, partition.end()),
            metadata_pages: 560,
        }));
        let label = Label {
            drive: id,
            node: self.launch.node,
            node_name: "n1".into(),
            cluster: None,
            layout,
            initialised: false,
        };
        file.write_all_at(&label.encode(0).unwrap().bytes, LABEL_OFFSET)
            .unwrap();
        file.sync_data().unwrap();
        DriveSource {
            id,
            location: DriveLocation::Kernel(path.to_owned()),
            tail_folder: None,
        }
    }

    pub fn call(&self, command: &Command) -> Reply {
        self.send(command)()
    }

    /// Sends a command, and returns what waits for its reply.
    pub fn send(&self, command: &Command) -> impl FnOnce() -> Reply + use<> {
        send_command(self.folder.path(), command)
    }

    pub fn status(&self) -> Status {
        match self.call(&Command::Status) {
            Ok(Response::Status(status)) => status,
            other => panic!("{other:?}"),
        }
    }

    pub fn volume(&self, uuid: Uuid) -> Volume {
        let address = self.launch.address;
        let connection = json!({"ip": address.ip(), "port": address.port()});
        Volume(
            json!({"nqn": format!("nqn.2026-12.internal.davit:{uuid}"), "connections": [connection]}),
        )
    }
}

/// Sends a command to the sidecar that runs in `folder`, and returns what waits for its reply.
pub fn send_command(folder: &Path, command: &Command) -> impl FnOnce() -> Reply + use<> {
    let mut stream = UnixStream::connect(folder.join(COMMAND_SOCKET)).unwrap();
    stream
        .set_read_timeout(Some(std::time::Duration::from_secs(120)))
        .unwrap();
    writeln!(stream, "{}", json!(command)).unwrap();
    || {
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the sidecar answers")
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the sidecar's log ends:\n{}",
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}
