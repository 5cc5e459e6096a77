//! Giving a node a sidecar process, and ending it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{HookPoint, SidecarVersion};
use davit_sidecar_protocol::{Command, Hello, PROTOCOL_VERSION};

use super::{Node, NodeError, NodeGuard, Result, pod};
use crate::hooks::{HookContext, HookError};
use crate::sidecar::cgroup::NodeCgroup;
use crate::sidecar::{Sidecar, SidecarError, log, program};
use crate::state::record::NodeConfig;
use crate::{hugepages, pods, step};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopMode {
    /// The sidecar has until its deadline to close its drives.
    Graceful,
    Forced,
}

impl Node {
    pub(super) async fn rotate_log(&self) -> Infallible {
        loop {
            tokio::select! {
                never = log::keep_rotated(self.workdir.current()) => return never,
                () = self.started.notified() => {}
            }
        }
    }

    /// Takes no lock, and so ends any work that holds the lock while it waits for the sidecar.
    pub fn kill_sidecar(&self) {
        if let Some(sidecar) = &self.state().sidecar {
            sidecar.kill_on_request();
        }
    }
}

impl NodeGuard {
    pub(super) async fn ensure_sidecar(&self) -> Result<Arc<Sidecar>, SidecarError> {
        let config = self.config();
        if let Some(sidecar) = self.running_sidecar().await? {
            // The agent that began a change may have died while its sidecar was starting, and
            // a short timeout would undo the change.
            let may_be_starting = self.state().record.change.is_some() && !sidecar.is_up();
            let hello = if may_be_starting {
                sidecar.first_hello().await?
            } else {
                sidecar.ask(&Command::Hello).await?
            };
            if config.can_run_in(&pod::as_planned(&hello.launch, &config)) {
                self.accept_hello(&sidecar, hello)?;
                hugepages::reserve(config.launch.node, &config.host)?;
                return Ok(sidecar);
            }
            self.stop_sidecar(StopMode::Graceful).await?;
        }
        self.hooks_before(HookPoint::PreStart).await?;
        self.state().drives.clear();
        self.release_hugepages(config.launch.hugepage_mount.as_deref())?;
        hugepages::reserve(config.launch.node, &config.host)?;
        let sidecar = Arc::new(match pods::worker() {
            Some(worker) => self.start_in_pod(worker, &config).await?,
            None => self.start_as_child(&config)?,
        });
        self.state().sidecar = Some(sidecar.clone());
        self.started.notify_one();
        sidecar.await_socket().await?;
        step::done("launch");
        self.accept_hello(&sidecar, sidecar.first_hello().await?)?;
        Ok(sidecar)
    }

    fn start_as_child(&self, config: &NodeConfig) -> Result<Sidecar, SidecarError> {
        let version = self.own_program()?;
        // Reading the whole program would slow every restart.
        let has_failed = self.state().failure.is_some();
        let program = if has_failed {
            program::verified_path(&self.folder, &version)?
        } else {
            program::path(&self.folder, &version)
        };
        let cgroup = self.cgroup();
        cgroup.reset();
        cgroup.apply(&config.spec.resources, None);
        let folder = self.workdir.prepare(&config.launch)?;
        Sidecar::start(folder, &program, cgroup.procs_file())
    }

    fn own_program(&self) -> Result<SidecarVersion, SidecarError> {
        if let Some(program) = self.state().record.config.programs.current.clone() {
            return Ok(program);
        }
        let program = program::copy_installed(&self.folder)?;
        self.update_record(|record| record.config.programs.current = Some(program.clone()))?;
        Ok(program)
    }

    fn accept_hello(&self, sidecar: &Sidecar, hello: Hello) -> Result<(), SidecarError> {
        if hello.protocol != PROTOCOL_VERSION {
            return Err(SidecarError::Incompatible(hello.version));
        }
        let limits = self.state().record.config.spec.resources.clone();
        let unapplied = self.cgroup().apply(&limits, sidecar.pid());
        for limit in &unapplied {
            tracing::warn!(node = %self.name, limit.field, limit.reason, "a limit is not in force");
        }
        self.state().unapplied_limits = unapplied;
        self.state().reactor_cpus = hello.launch.cpus;
        self.update_record_best_effort(|record| {
            if let Some(program) = &mut record.config.programs.current {
                program.version = Some(hello.version.clone());
                program.peer_protocol = hello.peer_protocol;
            }
        });
        Ok(())
    }

    fn cgroup(&self) -> NodeCgroup {
        NodeCgroup::of(self.state().record.config.launch.node)
    }

    pub(super) async fn running_sidecar(&self) -> Result<Option<Arc<Sidecar>>, SidecarError> {
        let sidecar = match self.live_sidecar() {
            None => self.workdir.find().await?.map(Arc::new),
            known => known,
        };
        self.state().sidecar.clone_from(&sidecar);
        Ok(sidecar)
    }

    /// Nothing says what a damaged node's sidecar holds, so only a shutdown may end it.
    pub async fn require_no_unrecorded_sidecar(&self) -> Result<()> {
        let Some(damage) = self.state().damage.clone() else {
            return Ok(());
        };
        match self.running_sidecar().await? {
            None => Ok(()),
            Some(_) => Err(NodeError::UnrecordedSidecar(self.name.clone(), damage)),
        }
    }

    /// Lets the hooks object. Call it before the intent to stop is stored.
    pub async fn run_stop_hooks(&self, mode: StopMode) -> Result<(), HookError> {
        if mode == StopMode::Forced || self.state().pid().is_none() {
            return Ok(());
        }
        self.hooks_before(HookPoint::PreStop).await
    }

    pub(super) async fn stop_sidecar(&self, mode: StopMode) -> Result<(), SidecarError> {
        let had_one = self.state().sidecar.is_some();
        self.state().serving = None;
        let running = self.running_sidecar().await?;
        if let Some(sidecar) = &running {
            let policy = self.state().record.config.spec.supervision;
            let grace = match mode {
                StopMode::Graceful => policy.shutdown_timeout(),
                StopMode::Forced => Duration::ZERO,
            };
            sidecar.stop(grace).await?;
        }
        self.cgroup().remove();
        {
            let mut state = self.state();
            state.sidecar = None;
            state.drives.clear();
        }
        if had_one || running.is_some() {
            self.hooks_after(HookPoint::PostStop).await;
        }
        Ok(())
    }

    pub(super) async fn hooks_before(&self, at: HookPoint) -> Result<(), HookError> {
        self.hooks.before(at, &self.hook_context()).await
    }

    pub(super) async fn hooks_after(&self, at: HookPoint) {
        self.hooks.after(at, &self.hook_context()).await;
    }

    fn hook_context(&self) -> HookContext<'_> {
        HookContext {
            name: &self.name,
            config: self.config(),
            pid: self.state().pid(),
            task: self.task.as_ref(),
        }
    }
}
