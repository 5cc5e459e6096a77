//! Keeping a node up. While all is well, only the watchdog wakes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use davit_sidecar_protocol::{Command, Response, Status};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::{Node, NodeError, NodeGuard, Result};
use crate::sidecar::{Exit, Payload, Sidecar, SidecarError};
use crate::state::record::Goal;

/// How often a missing or failed drive is looked for.
const DRIVE_POLL: Duration = Duration::from_secs(1);
/// A status lists every volume, so a burst of changes is read as one.
const STATUS_PAUSE: Duration = Duration::from_millis(100);
/// It lists every snapshot too, which must not take much of a reactor's time.
const PAUSE_PER_SNAPSHOT: Duration = Duration::from_micros(200);
/// How long a sidecar that has hung up may take to end.
pub(super) const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Calls sit out a delay up to this long, and so never see a crash.
const MAX_HIDDEN_DELAY: Duration = Duration::from_secs(1);

pub(super) async fn supervise(node: Arc<Node>) {
    let keep_up = async {
        loop {
            let check = async {
                let guard = node.lock_without_timeout().await;
                if !guard.state().removed {
                    guard.refresh().await;
                    guard.reopen_drives().await;
                }
            };
            tokio::select! {
                () = check => {}
                never = follow_mirrors(&node) => match never {},
            }
            if node.state().removed {
                return;
            }
            next_event(&node).await;
        }
    };
    tokio::select! {
        () = keep_up => {}
        never = node.rotate_log() => match never {},
        never = node.watch_for_hangs() => match never {},
        never = node.watch_for_pods() => match never {},
    }
}

/// A failover needs its mirror's latest state, also while a call on a hung drive holds the lock.
async fn follow_mirrors(node: &Node) -> Infallible {
    let mut seen = node.state().serving.unwrap_or_default();
    loop {
        sleep(STATUS_PAUSE).await;
        if let Ok(sidecar) = node.serving_sidecar()
            && let Ok(status) = sidecar.ask::<Status>(&Command::Watch { seen }).await
        {
            seen = status.generation;
            let mirrors = status.volumes.iter().filter(|it| it.mirror.is_some());
            mirrors.for_each(|volume| node.record_mirror(volume));
        }
    }
}

async fn next_event(node: &Node) {
    let (sidecar, serving, retry_at) = {
        let state = node.state();
        let retry_at = match (state.record.goal, state.serving) {
            _ if state.record.frozen || state.is_unresponsive() => None,
            (Goal::Run, None) => state.backoff.retry_at(),
            (Goal::Run, Some(_)) if state.lacks_a_drive() => Some(Instant::now() + DRIVE_POLL),
            _ => None,
        };
        let running = state.record.goal == Goal::Run;
        let sidecar = state.sidecar.clone().filter(|_| running);
        (sidecar, state.serving, retry_at)
    };
    let sidecar_event = async {
        let sidecar = sidecar?;
        let change = async {
            let seen = serving?;
            // An error is a reason to look as well.
            let _ = sidecar.send(&Command::Watch { seen }).await;
            // A drive that keeps failing changes the status each time that it is tried.
            let snapshots = u32::try_from(node.state().snapshots.len()).unwrap_or(u32::MAX);
            let pause = retry_at.map_or(STATUS_PAUSE, |_| DRIVE_POLL);
            sleep(pause.max(DRIVE_POLL.min(PAUSE_PER_SNAPSHOT * snapshots))).await;
            Some(())
        };
        tokio::select! {
            () = sidecar.ended() => Some(()),
            Some(()) = change => Some(()),
        }
    };
    let retry = async move {
        sleep_until(retry_at?).await;
        Some(())
    };
    tokio::select! {
        Some(()) = sidecar_event => {}
        Some(()) = retry => {}
        () = node.changed.notified() => {}
    }
}

impl NodeGuard {
    /// Starts or adopts the sidecar if the node should be serving and is not.
    pub async fn ensure_running(&self) {
        if self.state().removed || self.state().record.goal != Goal::Run {
            return;
        }
        self.handle_exit().await;
        if self.state().serving.is_some() || self.state().is_unresponsive() {
            return;
        }
        if self.state().record.frozen {
            return self.adopt_unchanged().await;
        }
        let retry_at = self.state().backoff.retry_at();
        if let Some(retry_at) = retry_at.filter(|time| *time <= Instant::now() + MAX_HIDDEN_DELAY) {
            sleep_until(retry_at).await;
            // A failure is kept in the state, where the node's status shows it.
            let _ = self.bring_up().await;
        }
    }

    /// If the sidecar has died, finds out why and decides about the next.
    pub(super) async fn handle_exit(&self) -> Option<Exit> {
        let known = self.state().sidecar.clone();
        let sidecar = known.filter(|sidecar| sidecar.pid().is_none())?;
        let exit = sidecar.exit(&self.folder).await;
        tracing::warn!(node = %self.name, cause = %exit.cause, "the sidecar has died");
        let (served, is_fault) = (sidecar.time_served(), exit.cause.is_fault());
        {
            let mut state = self.state();
            let policy = state.record.config.spec.supervision;
            (state.sidecar, state.serving) = (None, None);
            state.backoff.after_exit(served, is_fault, &policy);
            let stays_down = state.record.frozen || state.backoff.retry_at().is_none();
            state.failure = (stays_down || served.is_none()).then(|| exit.to_string());
            if !sidecar.was_killed_on_request() && (is_fault || !self.has_lost_its_pod()) {
                state.crashes += 1;
                state.last_crash = Some(exit.clone());
            }
        }
        self.changed.notify_one();
        Some(exit)
    }

    /// Learns what a running sidecar serves, and changes nothing in it.
    async fn adopt_unchanged(&self) {
        let Ok(Some(sidecar)) = self.running_sidecar().await else {
            return;
        };
        match sidecar.ask::<Status>(&Command::Status).await {
            Ok(status) if status.serving => {
                sidecar.mark_serving();
                self.apply_status(status);
                self.changed.notify_one();
            }
            Ok(_) => {}
            Err(_) => self.mark_unresponsive(&sidecar),
        }
    }

    /// Starts the sidecar if need be, and reads its status.
    pub async fn refresh(&self) {
        if let Ok(status) = self.ask(&Command::Status).await {
            self.apply_status(status);
        }
    }

    /// Reads only the used space. It leaves the generation alone, so that the supervisor still learns
    /// of all the rest.
    pub(super) async fn refresh_usage(&self, volume: Option<Uuid>) {
        let volumes = Vec::from_iter(volume);
        if let Ok(status) = self.ask::<Status>(&Command::StatusOf { volumes }).await {
            let mut state = self.state();
            state.set_drives(status.drives);
            for volume in status.volumes {
                let known = state.volumes.entry(volume.desired.uuid);
                known.and_modify(|known| known.used = volume.used);
            }
        }
    }

    async fn reopen_drives(&self) {
        if self.state().record.frozen || !self.state().lacks_a_drive() {
            return;
        }
        let open = |sidecar: Arc<Sidecar>| async move { self.open_drives(&sidecar).await };
        if let Ok(status) = self.with_sidecar(open).await {
            self.apply_status(status);
            self.clear_pending_deletes();
        }
    }

    /// Like [`Self::send`], for a command whose response carries a `T`.
    pub(super) async fn ask<T: Payload>(&self, command: &Command) -> Result<T> {
        Ok(T::of(self.send(command).await?)?)
    }

    /// Sends `command`, and sends it again to the next sidecar if this one dies over it.
    pub(super) async fn send(&self, command: &Command) -> Result<Response> {
        let send = |sidecar: Arc<Sidecar>| async move { sidecar.send(command).await };
        self.ensure_running().await;
        let was_serving = self.state().serving.is_some();
        let outcome = self.with_sidecar(send).await;
        if !was_serving || self.state().serving.is_some() {
            return outcome;
        }
        self.ensure_running().await;
        self.with_sidecar(send).await
    }

    async fn with_sidecar<T, F>(&self, command: impl FnOnce(Arc<Sidecar>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, SidecarError>>,
    {
        let sidecar = self.serving_sidecar()?;
        let outcome = command(sidecar.clone()).await;
        if let Err(error) = &outcome
            && !matches!(error, SidecarError::Refused(_))
        {
            // The command may or may not have taken effect, so all must be read afresh.
            self.state().serving = None;
            if matches!(error, SidecarError::Timeout(_)) {
                self.mark_unresponsive(&sidecar);
            } else {
                let _ = timeout(EXIT_TIMEOUT, sidecar.ended()).await;
            }
            self.changed.notify_one();
        }
        Ok(outcome?)
    }
}

impl Node {
    pub fn serving_sidecar(&self) -> Result<Arc<Sidecar>> {
        let (state, name) = (self.state(), self.name.clone());
        match (&state.sidecar, state.serving, state.failure_reason()) {
            (Some(sidecar), Some(_), _) if !state.is_unresponsive() => Ok(sidecar.clone()),
            (_, _, Some(reason)) => Err(NodeError::NotServing(name, reason)),
            _ if state.record.goal == Goal::Run => Err(NodeError::Restarting(name)),
            _ => Err(NodeError::Offline(name)),
        }
    }

    /// The sidecar whose process runs, whether or not it serves.
    pub fn live_sidecar(&self) -> Option<Arc<Sidecar>> {
        let sidecar = self.state().sidecar.clone();
        sidecar.filter(|sidecar| sidecar.pid().is_some())
    }
}
