//! simplyblock's storage-node protocol, as an adapter.
//!
//! The agent's config names a node spec, and `planner` turns that spec into a share of the host.
//! `share` reserves the share and stores it as a `record`. simplyblock's control plane then binds
//! and erases the share's `drives`, starts an SPDK `instance` on it, and calls that through `proxy`.
//!
//! `routes` has one handler for each call, and `wire` the formats of requests and replies.

mod bindings;
mod drives;
mod error;
mod info;
mod instance;
mod key_file;
mod observed;
mod partitions;
mod ping;
mod planner;
mod process;
mod proxy;
mod record;
mod roles;
mod routes;
mod settings;
mod share;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use davit_agent::Planner;
use davit_agent::http::access::snode::SnodeAcl;
use davit_agent::http::server::Server;
use davit_agent::sync::lock;
use davit_host::inventory::summary::MachineInfo;
use davit_state_files::{self as files, FileError};
use tokio::sync::Semaphore;

use proxy::Proxy;
use record::Record;
pub use settings::{Settings, SettingsError};

const FOLDER: &str = "snode";
const RECORD_FILE: &str = "share.json";

pub struct Snode {
    acl: SnodeAcl,
    planner: Arc<Planner>,
    settings: Settings,
    server: Arc<Server>,
    folder: PathBuf,
    /// Absent while the control plane holds nothing.
    record: Mutex<Option<Record>>,
    /// Held for each change of the share or its process, and taken before the agent's locks.
    changing: tokio::sync::Mutex<Proxy>,
    relays: Semaphore,
    machine_info: OnceLock<MachineInfo>,
}

impl Snode {
    /// On a host that simplyblock does not use, this costs one lookup of a file.
    pub async fn load(
        state_dir: &Path,
        planner: Arc<Planner>,
        settings: Settings,
        server: Arc<Server>,
        acl: SnodeAcl,
    ) -> Result<Arc<Self>, FileError> {
        let folder = state_dir.join(FOLDER);
        let record: Option<Record> = match files::read(&folder.join(RECORD_FILE)) {
            Err(error) if !error.is_newer() => {
                tracing::error!(%error, "simplyblock's control plane must set its node up again");
                None
            }
            record => record?,
        };
        let share = record.as_ref().map(Record::reserved);
        let has_share = share.is_some();
        planner.lock().await.set_snode_share(share);
        let snode = Arc::new(Self {
            acl,
            planner,
            settings,
            server,
            folder,
            record: Mutex::new(record),
            changing: tokio::sync::Mutex::default(),
            relays: Semaphore::new(proxy::MAX_RELAYS),
            machine_info: OnceLock::new(),
        });
        if has_share {
            let snode = snode.clone();
            tokio::spawn(async move {
                if let Err(error) = snode.resume().await {
                    let cause = error.to_string();
                    tracing::warn!(cause, "cannot resume simplyblock's node");
                }
            });
        }
        Ok(snode)
    }

    /// Serves a process that outlived the last agent, or gives up a share that the config dropped.
    async fn resume(self: &Arc<Self>) -> error::Result<()> {
        let mut proxy = self.changing.lock().await;
        match self.running() {
            Some((instance, _)) => self.open_proxy(&mut proxy, instance.address)?,
            None if self.settings.node.is_none() => self.release().await?,
            None => {}
        }
        Ok(())
    }

    fn record(&self) -> Option<Record> {
        lock(&self.record).clone()
    }
}

/// Ends the control plane's SPDK, if it runs.
pub fn kill_spdk(state_dir: &Path) -> std::io::Result<()> {
    process::Process::find(&state_dir.join(FOLDER)).map_or(Ok(()), process::Process::kill)
}

fn root() -> &'static Path {
    Path::new("/")
}
