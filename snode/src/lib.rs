//! simplyblock's storage-node protocol, as an adapter.
//!
//! The config names a node spec, and the planner turns it into a `share` of the host. The control
//! plane then moves that share's `drives` between drivers, starts a `process` on it, and speaks to
//! that through the `proxy`. `routes` and `wire` are the protocol's surface.

mod drives;
mod info;
mod instance;
mod partitions;
mod ping;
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
use davit_agent::store::{self, StoreError};
use davit_agent::sync::lock;
use davit_api::{Code, Problem};
use davit_host::inventory::glance::Nameplate;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use record::Record;
pub use settings::{Settings, SettingsError};

const FOLDER: &str = "snode";
const RECORD_FILE: &str = "share.json";

pub struct Snode {
    door: SnodeAcl,
    planner: Arc<Planner>,
    settings: Settings,
    server: Arc<Server>,
    folder: PathBuf,
    /// Absent while the control plane holds nothing.
    record: Mutex<Option<Record>>,
    /// Held for each change, and taken before the agent's own locks.
    turn: tokio::sync::Mutex<Turn>,
    relays: Semaphore,
    nameplate: OnceLock<Nameplate>,
}

#[derive(Default)]
struct Turn {
    proxy: Option<JoinHandle<()>>,
}

impl Snode {
    /// On a host that simplyblock does not use, this costs one look for a file.
    pub async fn load(
        state_dir: &Path,
        planner: Arc<Planner>,
        settings: Settings,
        server: Arc<Server>,
        door: SnodeAcl,
    ) -> Result<Arc<Self>, StoreError> {
        let folder = state_dir.join(FOLDER);
        let record: Option<Record> = match store::read(&folder.join(RECORD_FILE)) {
            Err(error) if !error.is_newer() => {
                tracing::error!(%error, "simplyblock's control plane must set its node up again");
                None
            }
            record => record?,
        };
        let share = record.as_ref().map(Record::share);
        let has_share = share.is_some();
        planner.lock().await.set_snode_share(share);
        let snode = Arc::new(Self {
            door,
            planner,
            settings,
            server,
            folder,
            record: Mutex::new(record),
            turn: tokio::sync::Mutex::default(),
            relays: Semaphore::new(proxy::MAX_RELAYS),
            nameplate: OnceLock::new(),
        });
        if has_share {
            let snode = snode.clone();
            tokio::spawn(async move {
                if let Err(problem) = snode.resume().await {
                    tracing::warn!(cause = problem.detail, "cannot resume simplyblock's node");
                }
            });
        }
        Ok(snode)
    }

    /// Serves a process that outlived the last agent, or gives up a share that the config dropped.
    async fn resume(self: &Arc<Self>) -> Result<(), Problem> {
        let mut turn = self.turn.lock().await;
        match self.running() {
            Some((instance, _)) => turn.proxy = Some(self.open_proxy(instance.address)?),
            None if self.settings.node.is_none() => self.retire().await?,
            None => {}
        }
        Ok(())
    }

    fn record(&self) -> Option<Record> {
        lock(&self.record).clone()
    }
}

/// Ends the control plane's SPDK, if it runs.
pub fn halt(state_dir: &Path) -> std::io::Result<()> {
    process::Process::find(&state_dir.join(FOLDER)).map_or(Ok(()), process::Process::kill)
}

fn root() -> &'static Path {
    Path::new("/")
}

/// For `map_err`, where the host fails at something that no caller can mend.
fn cannot<E: std::fmt::Display>(what: &str) -> impl FnOnce(E) -> Problem {
    move |error| Code::Internal.because(format!("cannot {what}: {error}"))
}
