//! Changing kubelet's settings and restarting it. Running containers do not notice.

mod config;

use std::path::{Path, PathBuf};
use std::time::Duration;

use davit_api::KubeletSettings;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::{HostFileError, Worker};

/// The services that are kubelet, or run it.
pub const UNITS: [&str; 5] = ["kubelet", "k3s-agent", "k3s", "rke2-agent", "rke2-server"];
const BACKUP_SUFFIX: &str = ".pre-davit.bak";
const START_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum KubeletError {
    #[error(
        "systemd runs none of {}; reserve hugepages at boot, restart kubelet yourself, and set skipKubeletConfiguration",
        UNITS.join(", ")
    )]
    NotFound,
    #[error("cannot run systemctl on the host: {0}")]
    Systemctl(String),
    #[error(
        "{0} was started without --config; give it the static CPU manager yourself, and set skipKubeletConfiguration"
    )]
    NoConfig(&'static str),
    #[error("cannot change {}: {}", .0.display(), .1)]
    Config(PathBuf, config::EditError),
    #[error("{0} did not start with the new settings, so it has its old ones again; see its log")]
    Rejected(&'static str),
    #[error(transparent)]
    File(#[from] HostFileError),
}

struct Kubelet<'a> {
    worker: &'a Worker,
    unit: &'static str,
    config: Option<PathBuf>,
    /// The CPU manager's state. kubelet does not start if that contradicts its settings.
    checkpoint: PathBuf,
}

/// Restarts kubelet even if it has these settings, so that it counts the hugepages again.
pub async fn restart_with(worker: &Worker, settings: &KubeletSettings) -> Result<(), KubeletError> {
    let kubelet = Kubelet::find(worker).await?;
    let reserved_cpus = settings.reserved_system_cpu.as_ref();
    let Some(path) = &kubelet.config else {
        return match reserved_cpus {
            Some(_) => Err(KubeletError::NoConfig(kubelet.unit)),
            None => kubelet.restart().await,
        };
    };
    let backup = PathBuf::from(format!("{}{BACKUP_SUFFIX}", path.display()));
    let current = worker.at(path, |path| std::fs::read_to_string(path))?;
    let original = worker.read(&backup)?;
    let edited = match (reserved_cpus, &original) {
        (Some(reserved), _) => config::with_static_cpus(&current, reserved),
        (None, Some(original)) => config::restored(&current, original),
        (None, None) => return kubelet.restart().await,
    };
    let edited = edited.map_err(|cause| KubeletError::Config(path.clone(), cause))?;
    worker.write(&backup, original.as_ref().unwrap_or(&current))?;

    let outcome = kubelet.switch(path, &edited, edited != current).await;
    if outcome.is_err() {
        kubelet.switch(path, &current, true).await?;
    }
    let is_original = match outcome {
        Ok(()) => reserved_cpus.is_none(),
        Err(_) => original.is_none(),
    };
    if is_original {
        worker.remove(&backup)?;
    }
    outcome
}

impl<'a> Kubelet<'a> {
    async fn find(worker: &'a Worker) -> Result<Self, KubeletError> {
        for unit in UNITS {
            let pid = systemctl(worker, &["show", "--value", "--property=MainPID", unit]).await?;
            let Some(line) = worker.read(Path::new(&format!("/proc/{}/cmdline", pid.trim())))?
            else {
                continue;
            };
            let root = flag(&line, "--root-dir").unwrap_or_else(|| "/var/lib/kubelet".into());
            return Ok(Self {
                worker,
                unit,
                // The others' --config is not kubelet's.
                config: flag(&line, "--config").filter(|_| unit == "kubelet"),
                checkpoint: root.join("cpu_manager_state"),
            });
        }
        Err(KubeletError::NotFound)
    }

    async fn restart(&self) -> Result<(), KubeletError> {
        // A kubelet that kept failing may have used up its starts.
        systemctl(self.worker, &["reset-failed", self.unit]).await?;
        systemctl(self.worker, &["restart", self.unit]).await?;
        Ok(())
    }

    /// kubelet writes a new checkpoint once it has accepted its settings.
    async fn switch(&self, path: &Path, text: &str, differs: bool) -> Result<(), KubeletError> {
        self.worker.write(path, text)?;
        if differs {
            self.worker.remove(&self.checkpoint)?;
        }
        self.restart().await?;
        let started = async {
            while self.worker.read(&self.checkpoint)?.is_none() {
                sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        (timeout(START_TIMEOUT, started).await).unwrap_or(Err(KubeletError::Rejected(self.unit)))
    }
}

/// The host's own program, which is sure to speak its systemd's protocol.
async fn systemctl(worker: &Worker, arguments: &[&str]) -> Result<String, KubeletError> {
    let mut command = Command::new("chroot");
    command.arg(&worker.host_root).arg("systemctl");
    let output = command.args(arguments).output().await;
    let output = output.map_err(|error| KubeletError::Systemctl(error.to_string()))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if !output.status.success() {
        return Err(KubeletError::Systemctl(text(&output.stderr)));
    }
    Ok(text(&output.stdout))
}

/// The last one counts.
fn flag(command_line: &str, name: &str) -> Option<PathBuf> {
    let (mut words, mut value) = (command_line.split('\0'), None);
    while let Some(word) = words.next() {
        match word.strip_prefix(name) {
            Some("") => value = words.next(),
            Some(rest) => value = rest.strip_prefix('=').or(value),
            None => {}
        }
    }
    value.map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_found_however_it_is_written() {
        for (line, path) in [
            ("kubelet --config=/a --config-dir=/b", Some("/a")),
            ("kubelet --config /a --config /b", Some("/b")),
            ("kubelet --kubeconfig=/a --config-dir /b", None),
        ] {
            let found = flag(&line.replace(' ', "\0"), "--config");
            assert_eq!(found, path.map(PathBuf::from), "{line}");
        }
    }
}
