//! A node whose sidecar runs in a pod.

use std::convert::Infallible;
use std::future::pending;
use std::io;

use davit_sidecar_protocol::Launch;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;

use super::backoff::Backoff;
use super::{Node, NodeGuard};
use crate::pods::{self, Worker};
use crate::sidecar::launcher::Launcher;
use crate::sidecar::{Sidecar, SidecarError, pollable};
use crate::state::record::NodeConfig;

impl NodeGuard {
    pub(super) async fn start_in_pod(
        &self,
        worker: &Worker,
        config: &NodeConfig,
    ) -> Result<Sidecar, SidecarError> {
        let launcher = Launcher::connect(&worker.launcher_socket(&self.name)).await?;
        let launch = Launch {
            cpus: launcher.greeting.reactor_cpus(&config.launch.cpus)?,
            ..config.launch.clone()
        };
        let program = &launcher.greeting.program;
        if config.programs.build() != Some(&program.build) {
            self.update_record_best_effort(|record| {
                record.config.programs.current = Some(program.clone())
            });
        }
        Sidecar::start_through(launcher, self.workdir.prepare(&launch)?).await
    }
}

/// A pod's cores replace the planned ones, so only their number is compared with the plan.
pub(super) fn as_planned(running: &Launch, config: &NodeConfig) -> Launch {
    let mut launch = running.clone();
    if pods::worker().is_some() && launch.cpus.len() == config.launch.cpus.len() {
        launch.cpus.clone_from(&config.launch.cpus);
    }
    launch
}

impl Node {
    /// A launcher that is told to end removes its socket before it stops the sidecar.
    pub(super) fn has_lost_its_pod(&self) -> bool {
        pods::worker().is_some_and(|worker| !worker.launcher_socket(&self.name).exists())
    }

    /// A new pod gets its sidecar at once, however the last one fared.
    pub(super) async fn watch_for_pods(&self) -> Infallible {
        if let Some(worker) = pods::worker() {
            let Err(error) = self.reset_backoff_on_new_pods(worker).await;
            tracing::warn!(node = %self.name, %error, "a new pod is noticed only at the next retry");
        }
        pending().await
    }

    async fn reset_backoff_on_new_pods(&self, worker: &Worker) -> io::Result<Infallible> {
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // A launcher sets its socket's mode once it listens.
        inotify::add_watch(&watch, &worker.launcher_folder, WatchFlags::ATTRIB)?;
        let (watch, mut events) = (pollable(watch)?, [0; 1024]);
        loop {
            let read = |fd: &_| Ok(rustix::io::read(fd, &mut events)?);
            watch.async_io(Interest::READABLE, read).await?;
            if self.state().pid().is_none() {
                self.state().backoff = Backoff::default();
                self.changed.notify_one();
            }
        }
    }
}
