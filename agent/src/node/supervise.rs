//! Keeping a node up. While all is well, only the watchdog wakes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{Code, Problem};
use davit_sidecar_protocol::Command;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::record::Goal;
use super::{Node, State, Turn};
use crate::sidecar::{Death, Sidecar, SidecarError};

/// How often a missing or failed drive is looked for.
const DRIVE_POLL: Duration = Duration::from_secs(1);
/// A status lists every volume, so a burst of changes is read as one.
const STATUS_PAUSE: Duration = Duration::from_millis(100);
/// How long a sidecar that has hung up may take to end.
pub(super) const DYING_TIME: Duration = Duration::from_secs(2);

/// Calls sit out a delay up to this long, and so never see a crash.
const UNSEEN_DELAY: Duration = Duration::from_secs(1);

pub(super) async fn supervise(node: Arc<Node>) {
    let keep_up = async {
        loop {
            let look = async {
                let turn = node.next_turn().await;
                if !turn.state().removed {
                    turn.catch_up().await;
                    turn.reopen_drives().await;
                }
            };
            tokio::select! {
                () = look => {}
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
        never = node.keep_log_bounded() => match never {},
        never = node.watch_for_hangs() => match never {},
        never = node.watch_for_pods() => match never {},
    }
}

/// A failover needs the news of its mirror, also while the turn waits for a drive that hangs.
async fn follow_mirrors(node: &Node) -> Infallible {
    let mut seen = node.state().serving.unwrap_or_default();
    loop {
        sleep(STATUS_PAUSE).await;
        if let Ok(sidecar) = node.serving_sidecar()
            && let Ok(status) = sidecar.status_after(&Command::Watch { seen }).await
        {
            seen = status.generation;
            let mirrors = status.volumes.iter().filter(|it| it.mirror.is_some());
            mirrors.for_each(|volume| node.remember_mirror(volume));
        }
    }
}

async fn next_event(node: &Node) {
    let (sidecar, serving, alarm) = {
        let state = node.state();
        let alarm = match (state.record.goal, state.serving) {
            _ if state.record.frozen || state.is_silent() => None,
            (Goal::Run, None) => state.backoff.retry_at(),
            (Goal::Run, Some(_)) if state.lacks_a_drive() => Some(Instant::now() + DRIVE_POLL),
            _ => None,
        };
        let running = state.record.goal == Goal::Run;
        (
            state.sidecar.clone().filter(|_| running),
            state.serving,
            alarm,
        )
    };
    let news = async {
        let sidecar = sidecar?;
        let change = async {
            let seen = serving?;
            // An error is news as well.
            let _ = sidecar.order(&Command::Watch { seen }).await;
            // A drive that keeps failing changes the status each time that it is tried.
            sleep(if alarm.is_some() {
                DRIVE_POLL
            } else {
                STATUS_PAUSE
            })
            .await;
            Some(())
        };
        tokio::select! {
            () = sidecar.ended() => Some(()),
            Some(()) = change => Some(()),
        }
    };
    let alarm = async move {
        sleep_until(alarm?).await;
        Some(())
    };
    tokio::select! {
        Some(()) = news => {}
        Some(()) = alarm => {}
        () = node.changed.notified() => {}
    }
}

impl State {
    fn lacks_a_drive(&self) -> bool {
        self.record
            .config
            .drives
            .iter()
            .any(|drive| !self.has_loaded(drive.id))
    }
}

impl Turn {
    /// Starts or adopts the sidecar if the node should be serving and is not.
    pub async fn mend(&self) {
        if self.state().removed || self.state().record.goal != Goal::Run {
            return;
        }
        self.note_death().await;
        if self.state().serving.is_some() || self.state().is_silent() {
            return;
        }
        if self.state().record.frozen {
            return self.adopt_as_found().await;
        }
        let retry_at = self.state().backoff.retry_at();
        if let Some(retry_at) = retry_at.filter(|time| *time <= Instant::now() + UNSEEN_DELAY) {
            sleep_until(retry_at).await;
            // A failure is kept in the state, where the node's status shows it.
            let _ = self.bring_up().await;
        }
    }

    /// If the sidecar has died, finds out why and decides about the next.
    pub(super) async fn note_death(&self) -> Option<Death> {
        let known = self.state().sidecar.clone();
        let sidecar = known.filter(|sidecar| sidecar.pid().is_none())?;
        let death = sidecar.death(&self.folder).await;
        tracing::warn!(node = %self.name, cause = %death.cause, "the sidecar has died");
        let (served, is_fault) = (sidecar.time_served(), death.cause.is_fault());
        {
            let mut state = self.state();
            let policy = state.record.config.spec.supervision;
            (state.sidecar, state.serving) = (None, None);
            state.backoff.after_death(served, is_fault, &policy);
            let stays_down = state.record.frozen || state.backoff.retry_at().is_none();
            state.failure = (stays_down || served.is_none()).then(|| death.to_string());
            if is_fault || !self.has_lost_its_pod() {
                state.crashes += 1;
                state.last_crash = Some(death.clone());
            }
        }
        self.changed.notify_one();
        Some(death)
    }

    /// Learns what a running sidecar serves, and changes nothing in it.
    async fn adopt_as_found(&self) {
        let Ok(Some(sidecar)) = self.running_sidecar().await else {
            return;
        };
        match sidecar.status_after(&Command::Status).await {
            Ok(status) if status.serving => {
                sidecar.note_serving();
                self.absorb(status);
                self.changed.notify_one();
            }
            Ok(_) => {}
            Err(_) => self.suspect(&sidecar),
        }
    }

    /// Mends the node and reads its sidecar's status.
    pub async fn catch_up(&self) {
        let ask =
            |sidecar: Arc<Sidecar>| async move { sidecar.status_after(&Command::Status).await };
        if let Ok(status) = self.across_a_crash(ask).await {
            self.absorb(status);
        }
    }

    /// Leaves the generation alone, so that the supervisor still learns of all the rest.
    pub(super) async fn glance(&self, volume: Option<Uuid>) {
        let ask = |sidecar: Arc<Sidecar>| async move {
            let volumes = volume.into_iter().collect();
            sidecar.status_after(&Command::StatusOf { volumes }).await
        };
        if let Ok(status) = self.across_a_crash(ask).await {
            let mut state = self.state();
            state.drives = status
                .drives
                .into_iter()
                .map(|drive| (drive.id, drive.state))
                .collect();
            for volume in status.volumes {
                state
                    .catalog
                    .entry(volume.desired.uuid)
                    .and_modify(|known| known.used = volume.used);
            }
        }
    }

    async fn reopen_drives(&self) {
        if self.state().record.frozen || !self.state().lacks_a_drive() {
            return;
        }
        let open = |sidecar: Arc<Sidecar>| async move { self.open_drives(&sidecar).await };
        if let Ok(status) = self.ask(open).await {
            self.absorb(status);
            self.clear_discards();
        }
    }

    /// Gives an order, and gives it to the next sidecar if this one dies over it.
    pub(super) async fn across_a_crash<T, F>(
        &self,
        order: impl Fn(Arc<Sidecar>) -> F,
    ) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, SidecarError>>,
    {
        self.mend().await;
        let was_serving = self.state().serving.is_some();
        let outcome = self.ask(&order).await;
        if !was_serving || self.state().serving.is_some() {
            return outcome;
        }
        self.mend().await;
        self.ask(&order).await
    }

    async fn ask<T, F>(&self, order: impl FnOnce(Arc<Sidecar>) -> F) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, SidecarError>>,
    {
        let sidecar = self.serving_sidecar()?;
        let outcome = order(sidecar.clone()).await;
        if let Err(error) = &outcome
            && !matches!(error, SidecarError::Refused(_))
        {
            // The order may or may not have taken effect, so all must be read afresh.
            self.state().serving = None;
            if matches!(error, SidecarError::Silent(_)) {
                self.suspect(&sidecar);
            } else {
                let _ = timeout(DYING_TIME, sidecar.ended()).await;
            }
            self.changed.notify_one();
        }
        Ok(outcome?)
    }
}

impl Node {
    pub fn serving_sidecar(&self) -> Result<Arc<Sidecar>, Problem> {
        let (state, name) = (self.state(), &self.name);
        match (&state.sidecar, state.serving, state.trouble()) {
            (Some(sidecar), Some(_), _) if !state.is_silent() => Ok(sidecar.clone()),
            (_, _, Some(trouble)) => {
                Err(Code::SidecarFailed.because(format!("node {name} is not serving: {trouble}")))
            }
            _ if state.record.goal == Goal::Run => {
                Err(Code::Busy.because(format!("node {name} is about to restart; try again later")))
            }
            _ => {
                Err(Code::NodeOffline
                    .because(format!("node {name} is not online; restart it first")))
            }
        }
    }
}
