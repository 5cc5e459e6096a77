//! The phases of one worker's drain, and when it may begin.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Time, shortened};
use DrainPhase::{Complete, Detected, Draining, Failed, RestartCalled, ShutdownCalled};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerDrain {
    pub hostname: String,
    pub phase: DrainPhase,
    /// When the drain began.
    pub started_at: Time,
    pub message: Option<String>,
    #[serde(rename = "activeNodeUUID")]
    pub active_node_uuid: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DrainPhase {
    #[default]
    Detected,
    ShutdownCalled,
    Draining,
    RestartCalled,
    Complete,
    Failed,
}

impl DrainPhase {
    /// Whether the worker counts against `maxConcurrentWorkerRestarts`.
    pub fn takes_slot(self) -> bool {
        matches!(self, ShutdownCalled | Draining | RestartCalled)
    }
}

/// On a Node or a StorageCluster, as `"true"`.
pub const ACCEPT_OUTAGE: &str = "davit.internal/accept-outage";

/// How far the work of the present phase has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// A command is being carried out on the node with this UUID, or waits to be.
    Busy(Option<String>, String),
    /// A node is up, and no command keeps it from staying so.
    Up(Option<String>, String),
    Failed(String),
}

/// What decides whether a worker's nodes may be stopped.
pub struct Admission<'a> {
    /// The cluster's `maxConcurrentWorkerRestarts`, which is 0 without parity.
    pub slots: i32,
    /// The other workers that take one.
    pub busy: Vec<&'a str>,
    pub has_unmirrored_volumes: bool,
    pub accepts_outage: bool,
    /// Its nodes are down already, so that it costs nothing more.
    pub is_down: bool,
}

impl Admission<'_> {
    pub fn blocker(&self) -> Option<String> {
        if self.is_down {
            None
        } else if (self.slots < 1 || self.has_unmirrored_volumes) && !self.accepts_outage {
            Some(format!(
                "its volumes have no mirror; to accept their outage, annotate the Node or the StorageCluster with {ACCEPT_OUTAGE}=true"
            ))
        } else if self.busy.len() >= self.slots.max(1).unsigned_abs() as usize {
            Some(format!("waiting for {}", self.busy.join(", ")))
        } else {
            None
        }
    }
}

pub fn advance(
    stored: Option<WorkerDrain>,
    worker: &str,
    is_cordoned: bool,
    progress: Progress,
    now: Time,
) -> Option<WorkerDrain> {
    // Its time tells its commands from those of the drain before.
    let begin = |phase| WorkerDrain {
        hostname: worker.to_owned(),
        phase,
        started_at: now,
        message: None,
        active_node_uuid: None,
    };
    let Some(mut drain) = stored.filter(|it| it.phase != Complete) else {
        return is_cordoned.then(|| begin(Detected));
    };
    let evictable = || Some("its pods may be evicted".to_owned());
    (drain.phase, drain.active_node_uuid, drain.message) = match (drain.phase, progress) {
        (Detected | Failed, _) if !is_cordoned => return None,
        (Failed, _) => return Some(drain),
        (Detected, Progress::Done) => (ShutdownCalled, None, None),
        (ShutdownCalled, Progress::Done) => (Draining, None, evictable()),
        (ShutdownCalled | Draining, Progress::Up(..)) if !is_cordoned => {
            (RestartCalled, None, None)
        }
        (Draining | RestartCalled, Progress::Up(..)) if is_cordoned => {
            return Some(begin(ShutdownCalled));
        }
        (Draining, _) if is_cordoned => (Draining, None, evictable()),
        (Draining, Progress::Done) => (RestartCalled, None, None),
        (_, Progress::Done) => (Complete, None, None),
        (_, Progress::Failed(cause)) => (Failed, None, Some(shortened(&cause))),
        (phase, Progress::Busy(node, text) | Progress::Up(node, text)) => {
            (phase, node, Some(shortened(&text)))
        }
    };
    Some(drain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(phase: DrainPhase, is_cordoned: bool, progress: &Progress) -> Option<DrainPhase> {
        let now = Time(jiff::Timestamp::UNIX_EPOCH);
        let first = advance(None, "w", true, Progress::Done, now).unwrap();
        let stored = Some(WorkerDrain { phase, ..first });
        Some(advance(stored, "w", is_cordoned, progress.clone(), now)?.phase)
    }

    #[test]
    fn a_drain_waits_for_the_uncordon_and_then_disappears() {
        let cordoned =
            [Detected, ShutdownCalled, Draining].map(|it| after(it, true, &Progress::Done));
        assert_eq!(cordoned, [ShutdownCalled, Draining, Draining].map(Some));
        let back = [Draining, RestartCalled, Complete].map(|it| after(it, false, &Progress::Done));
        assert_eq!(back, [Some(RestartCalled), Some(Complete), None]);
    }

    #[test]
    fn a_change_of_mind_leaves_no_node_stopped_and_none_open_to_eviction() {
        let (busy, up) = (
            Progress::Busy(None, "".into()),
            Progress::Up(None, "".into()),
        );
        assert_eq!(after(Detected, false, &Progress::Done), None);
        assert_eq!(after(ShutdownCalled, false, &busy), Some(ShutdownCalled));
        assert_eq!(after(ShutdownCalled, false, &up), Some(RestartCalled));
        assert_eq!(after(ShutdownCalled, true, &up), Some(ShutdownCalled));
        assert_eq!(after(Draining, true, &up), Some(ShutdownCalled));
        assert_eq!(after(RestartCalled, true, &up), Some(ShutdownCalled));
        assert_eq!(after(RestartCalled, false, &up), Some(RestartCalled));
        assert_eq!(after(Complete, true, &Progress::Done), Some(Detected));
        assert_eq!(after(Failed, true, &Progress::Done), Some(Failed));
    }

    #[test]
    fn without_parity_one_worker_goes_and_only_if_its_outage_is_accepted() {
        let may = |slots, busy: usize, has_unmirrored_volumes, accepts_outage| {
            let admission = Admission {
                slots,
                busy: vec!["w"; busy],
                has_unmirrored_volumes,
                accepts_outage,
                is_down: false,
            };
            admission.blocker().is_none()
        };
        assert!(!may(0, 0, false, false) && may(0, 0, true, true) && !may(0, 1, true, true));
        assert!(may(1, 0, false, false) && !may(1, 1, false, true) && may(2, 1, false, false));
        assert!(!may(1, 0, true, false));
    }
}
