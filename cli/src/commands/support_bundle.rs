//! `davit support-bundle`: what someone who is not on the host needs to find a fault.
//!
//! Files are chosen by name, so a secret that a later release stores stays out.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use davit_agent::http::access::TOKEN_FILES;
use davit_agent::sidecar::workdir::{self, Workdir};
use davit_api::BearerToken;
use davit_client::{Client, routes};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::timeout;

use crate::error::CliError;
use crate::session::{Session, block_on};

const SIDECAR_FILES: [&str; 3] = ["launch.json", "sidecar.log", "sidecar.log.1"];
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct BundleArgs {
    /// The archive to make [default: davit-support-TIME.tar.gz]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The agent's state folder
    #[arg(long, default_value = "/var/lib/davit", value_name = "DIR")]
    state_dir: PathBuf,
    /// A file with the agent's log [default: its entries in systemd's journal]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Read sys/, proc/ and dev/ below this folder
    #[arg(long, default_value = "/", value_name = "DIR")]
    sysroot: PathBuf,
}

#[derive(Default)]
struct Bundle {
    files: Vec<(PathBuf, Vec<u8>)>,
    /// What could not be collected, and why.
    missing: Vec<String>,
    /// Redacted wherever they appear, in case someone pasted one where it does not belong.
    secrets: Vec<BearerToken>,
}

impl BundleArgs {
    pub fn run(self, session: &Session, socket: &Path) -> Result<(), CliError> {
        workdir::set_fallback_beside(socket)?;
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let output = self
            .output
            .unwrap_or_else(|| format!("davit-support-{now}.tar.gz").into());
        let unwritable = |error| CliError::Write(output.clone(), error);
        let mut options = File::options();
        let file = options.write(true).create_new(true).mode(0o600);
        let file = file.open(&output).map_err(unwritable)?;

        let token = |name| {
            fs::read_to_string(self.state_dir.join(name))
                .ok()?
                .parse()
                .ok()
        };
        let mut bundle = Bundle {
            secrets: TOKEN_FILES.into_iter().filter_map(token).collect(),
            ..Bundle::default()
        };
        bundle.add_text("version.txt", io::Result::Ok(env!("CARGO_PKG_VERSION")));
        bundle.add_responses(&session.client)?;
        bundle.add_state(&self.state_dir);
        bundle.add_host(&self.sysroot);
        match &self.log {
            Some(log) => bundle.add_text("agent.log", fs::read(log)),
            None => bundle.add_text("agent.log", read_journal()),
        }
        bundle.add_text("missing.txt", io::Result::Ok(bundle.missing.join("\n")));
        bundle.write(file, now).map_err(unwritable)?;

        let report = if session.json {
            json!({"path": output.to_string_lossy(), "missing": bundle.missing}).to_string()
        } else {
            let gaps = bundle.missing.iter().map(|gap| format!("Without {gap}\n"));
            format!("{}Wrote {}.", gaps.collect::<String>(), output.display())
        };
        Ok(writeln!(io::stdout(), "{report}")?)
    }
}

impl Bundle {
    fn add_responses(&mut self, client: &Client) -> io::Result<()> {
        let calls = [
            ("api/nodes.json", routes::list_nodes().raw()),
            ("api/volumes.json", routes::list_volumes().raw()),
            ("api/snapshots.json", routes::list_snapshots().raw()),
            ("api/pools.json", routes::list_pools().raw()),
            ("api/thresholds.json", routes::get_thresholds().raw()),
            ("api/tasks.json", routes::list_tasks().raw()),
            ("api/traffic.json", routes::traffic().raw()),
            ("api/metrics.txt", routes::metrics()),
        ];
        let send = async |(name, call)| (name, timeout(AGENT_TIMEOUT, client.send_raw(call)).await);
        for (name, response) in block_on(join_all(calls.map(send)))? {
            match response {
                Ok(response) => self.add_text(name, response),
                Err(_) => self.add_missing(name, format!("no answer within {AGENT_TIMEOUT:?}")),
            }
        }
        Ok(())
    }

    fn add_state(&mut self, state_dir: &Path) {
        let name =
            |path: &Path| Path::new("state").join(path.strip_prefix(state_dir).unwrap_or(path));
        let mut paths = self.list_json(&state_dir.join("tasks"));
        for node in self.list(&state_dir.join("nodes")) {
            paths.push(node.join("node.json"));
            paths.extend(self.list_json(&node.join("volumes")));
            let workdir = Workdir::of(&node);
            for file in SIDECAR_FILES {
                self.add_if_exists(name(&node.join(file)), &workdir.current().join(file));
            }
        }
        for path in paths {
            self.add_if_exists(name(&path), &path);
        }
    }

    fn add_if_exists(&mut self, name: PathBuf, path: &Path) {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            content => self.add_text(name, content),
        }
    }

    fn add_host(&mut self, sysroot: &Path) {
        let (name, mut archive) = ("sysroot.tar.gz", Vec::new());
        match davit_host::capture(sysroot, &mut archive) {
            Ok(()) => self.files.push((name.into(), archive)),
            Err(error) => self.add_missing(name, error),
        }
    }

    fn list_json(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut paths = self.list(folder);
        paths.retain(|path| path.extension().is_some_and(|end| end == "json"));
        paths
    }

    fn list(&mut self, folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        paths.unwrap_or_else(|error| {
            self.add_missing(folder, error);
            Vec::new()
        })
    }

    fn add_text(&mut self, name: impl AsRef<Path>, text: Result<impl AsRef<[u8]>, impl Display>) {
        match text {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(bytes.as_ref()).into_owned();
                let redact = |text: String, secret: &BearerToken| {
                    text.replace(secret.expose(), "[redacted]")
                };
                let text = self.secrets.iter().fold(text, redact);
                self.files.push((name.as_ref().to_owned(), text.into()));
            }
            Err(error) => self.add_missing(name, error),
        }
    }

    fn add_missing(&mut self, what: impl AsRef<Path>, why: impl Display) {
        let what = what.as_ref().display();
        self.missing.push(format!("{what}: {why}"));
    }

    fn write(&self, file: File, now: u64) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
        for (name, content) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now);
            let name = Path::new("davit-support").join(name);
            archive.append_data(&mut header, name, &content[..])?;
        }
        archive.into_inner()?.finish()?.sync_all()
    }
}

/// Earlier boots are included, since the fault may be what ended one.
fn read_journal() -> Result<Vec<u8>, String> {
    let output = Command::new("journalctl")
        .args(["--unit=davit-agent.service", "--unit=davit-nodes.service"])
        .args(["--lines=20000", "--output=short-iso-precise", "--all"])
        .output()
        .map_err(|error| format!("cannot run journalctl: {error}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(format!("journalctl failed: {}", complaint.trim()))
}
