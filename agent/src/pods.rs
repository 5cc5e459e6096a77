//! The agent in Kubernetes, where each sidecar has a pod of its own.
//!
//! The pod runs a launcher, which starts sidecars when the agent asks. Before such a pod can
//! be scheduled, its hugepages must exist and `kubelet` must have counted them.

pub(crate) mod kubelet;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use atomic_write_file::AtomicWriteFile;
use davit_api::inventory::Inventory;
use davit_api::{Code, Name};
use davit_state_files::unless_absent;
use serde::Deserialize;

/// Like the process's cgroup, it is a fact about where we run, and never changes.
static WORKER: OnceLock<Worker> = OnceLock::new();

/// The `kubernetes` section of the config.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Worker {
    /// Where the agent's container sees the host's own files.
    pub host_root: PathBuf,
    /// Holds a socket `NODE.sock` for each node.
    pub launcher_folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the host's {}: {cause}", path.display())]
pub struct HostFileError {
    path: PathBuf,
    cause: io::Error,
}

#[derive(Debug, thiserror::Error)]
pub enum PodError {
    #[error("this agent starts its sidecars itself, not in pods")]
    NotInKubernetes,
    #[error("`pageSize`: {0}")]
    PageSize(String),
    #[error("cannot provide the pod's hugepages: {0}")]
    Hugepages(#[from] davit_hugepages::Error),
    #[error(transparent)]
    File(#[from] HostFileError),
}

impl PodError {
    pub fn code(&self) -> Code {
        match self {
            Self::NotInKubernetes => Code::NotSupported,
            Self::PageSize(_) => Code::InvalidField,
            Self::Hugepages(_) => Code::MemoryUnavailable,
            Self::File(_) => Code::Internal,
        }
    }
}

/// `None` unless sidecars run in pods.
pub fn worker() -> Option<&'static Worker> {
    WORKER.get()
}

pub fn required_worker() -> Result<&'static Worker, PodError> {
    worker().ok_or(PodError::NotInKubernetes)
}

/// A sidecar is bound by the cgroup of its own pod, not by ours.
pub fn for_sidecars(mut host: Inventory) -> Inventory {
    if worker().is_some() {
        host.cpus.allowed = host.cpus.online.clone();
        host.hugepage_limits.clear();
    }
    host
}

impl Worker {
    pub fn install(self) -> io::Result<()> {
        fs::create_dir_all(&WORKER.get_or_init(|| self).launcher_folder)
    }

    pub fn launcher_socket(&self, node: &Name) -> PathBuf {
        self.launcher_folder.join(format!("{node}.sock"))
    }

    pub(crate) fn at<T>(
        &self,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, HostFileError> {
        let mounted = self.host_root.join(path.strip_prefix("/").unwrap_or(path));
        work(&mounted).map_err(|cause| HostFileError {
            path: path.to_owned(),
            cause,
        })
    }

    fn read(&self, path: &Path) -> Result<Option<String>, HostFileError> {
        self.at(path, |path| unless_absent(fs::read_to_string(path)))
    }

    /// Durable, and no write at all if the file says so already. A file keeps its mode.
    pub(crate) fn write(&self, path: &Path, text: &str) -> Result<(), HostFileError> {
        let before = self.read(path)?;
        if before.as_deref() == Some(text) {
            return Ok(());
        }
        self.at(path, |path| {
            fs::create_dir_all(path.with_file_name(""))?;
            let mut file = AtomicWriteFile::open(path)?;
            file.write_all(text.as_bytes())?;
            if before.is_none() {
                file.set_permissions(Permissions::from_mode(0o644))?;
            }
            file.commit()
        })
    }

    pub(crate) fn remove(&self, path: &Path) -> Result<(), HostFileError> {
        // A read-only file system refuses before it looks whether the file is there.
        self.at(path, |path| match unless_absent(path.symlink_metadata())? {
            Some(_) => fs::remove_file(path),
            None => Ok(()),
        })
    }
}
