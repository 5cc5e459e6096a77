//! Telling a hung sidecar from a slow one. It takes no lock, since a hang may be holding that.
//!
//! The reactors answer even while drives load, so their silence means a hang. Only before SPDK is
//! up can nothing answer, and then using CPU time is the sign of life.

use std::convert::Infallible;
use std::time::Duration;

use davit_sidecar_protocol::Command;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Node;
use crate::sidecar::Sidecar;

/// One probe could expire merely because the agent itself was held up.
const PROBES: u32 = 3;

impl Node {
    pub(super) async fn watch_for_hangs(&self) -> Infallible {
        loop {
            let _ = timeout(self.probe_time(), self.check_now.notified()).await;
            let sidecar = self.state().sidecar.clone();
            if let Some(sidecar) = sidecar {
                tokio::select! {
                    () = self.check_liveness(&sidecar) => {}
                    () = sidecar.ended() => {}
                }
            }
        }
    }

    /// Has calls fail at once until the sidecar answers again or is replaced.
    pub(super) fn mark_unresponsive(&self, sidecar: &Sidecar) {
        self.state().unresponsive = sidecar.pid();
        self.check_now.notify_one();
    }

    fn probe_time(&self) -> Duration {
        let policy = self.state().record.config.spec.supervision;
        Duration::from_secs(policy.hang_timeout_seconds.get().into()) / PROBES
    }

    async fn check_liveness(&self, sidecar: &Sidecar) {
        let mut misses = 0;
        loop {
            let ticks = (!sidecar.is_up()).then(|| sidecar.cpu_ticks());
            if self.probe(sidecar).await {
                break;
            }
            if ticks.is_some_and(|before| before != sidecar.cpu_ticks()) {
                misses = 0;
                continue;
            }
            self.state().unresponsive = sidecar.pid();
            misses += 1;
            if misses >= PROBES && !self.state().record.frozen {
                tracing::error!(node = %self.name, "the sidecar hangs, and is killed");
                return sidecar.kill_as_hung();
            }
        }
        if self.state().unresponsive.is_some() {
            self.state().unresponsive = None;
            self.changed.notify_one();
        }
    }

    async fn probe(&self, sidecar: &Sidecar) -> bool {
        let deadline = Instant::now() + self.probe_time();
        let command = Command::StatusOf {
            volumes: Vec::new(),
        };
        let ask = async {
            if !sidecar.is_up() {
                sidecar.send_without_timeout(&Command::Hello).await?;
            }
            sidecar.send_without_timeout(&command).await
        };
        let answered = matches!(timeout_at(deadline, ask).await, Ok(Ok(_)));
        if !answered {
            sleep_until(deadline).await;
        }
        answered
    }
}
