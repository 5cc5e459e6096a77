//! `davit halt`: stops the sidecars that an agent left running. The next agent starts them again.

use std::path::Path;
use std::time::Duration;

use davit_agent::sidecar::SidecarError;
use davit_agent::sidecar::workdir::{self, Workdir};
use davit_agent::state::{NODES_FOLDER, record};
use davit_state_files as files;
use futures_util::future::join_all;

use super::{DaemonError, lock_state};

pub fn halt(state_dir: &Path, socket: &Path) -> Result<(), DaemonError> {
    workdir::set_fallback_beside(socket)?;
    // A running agent would take each exit for a crash.
    let _lock = lock_state(state_dir)?;
    let folders = files::folders(&state_dir.join(NODES_FOLDER))?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let stops = (folders.iter()).map(|folder| stop(folder, record::shutdown_timeout(folder)));
    let outcomes = runtime.block_on(join_all(stops));
    davit_snode::kill_spdk(state_dir)?;
    (folders.into_iter().zip(outcomes)).try_for_each(|(folder, outcome)| {
        outcome.map_err(|cause| DaemonError::Stop(folder, cause.into()))
    })
}

async fn stop(folder: &Path, grace: Duration) -> Result<(), SidecarError> {
    match Workdir::of(folder).find().await? {
        Some(sidecar) => sidecar.stop(grace).await,
        None => Ok(()),
    }
}
