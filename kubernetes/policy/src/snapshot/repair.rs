//! The next step in giving a snapshot whose volume is gone as many copies as the stripe asks for.

use davit_api as api;
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::copies::{Copies, CopyState};
use crate::Reason::{CopyFailed, LegMissing, LegOut, Syncing};
use crate::placement::{self, Site};
use crate::volume::{Leg, LegState};
use crate::{Cause, Time};

pub const UNREADABLE: &str = "none of its copies can be read";

/// More copies at once would only share the same drives and links.
const AT_ONCE: usize = 4;
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(10);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArrivingCopy {
    /// The name of the worker.
    pub host: String,
    /// The UUID of the storage node.
    pub node: Uuid,
    /// The task of that worker's agent.
    pub task: Uuid,
    /// Set when the task has failed. The next attempt goes to another node, if there is one.
    pub failed_at: Option<Time>,
    pub message: Option<String>,
    /// How many attempts have failed in a row. Each doubles the pause before the next.
    pub failures: Option<i32>,
}

pub enum Repair<'a> {
    /// Starts the task that makes this copy, or checks how far it is.
    Follow(&'a ArrivingCopy),
    Delete(&'a Leg),
    /// Names the next copy in the status.
    Add(&'a Site),
    /// No further copy is needed or possible, so any failed attempt is forgotten.
    Finish,
    /// The pause after a failed attempt has not ended.
    Wait,
}

impl ArrivingCopy {
    pub fn leg(&self) -> Leg {
        Leg::new(self.host.clone(), self.node, LegState::Syncing)
    }

    pub fn has_failed(&self) -> bool {
        self.failed_at.is_some()
    }

    fn is_retry_due(&self, now: Time) -> bool {
        let pause = pause_after(self.failures.unwrap_or(1));
        (self.failed_at).is_none_or(|at| now.0.duration_since(at.0) >= pause)
    }
}

impl Copies {
    pub fn next_repair<'a>(&'a self, arriving: Option<&'a ArrivingCopy>, now: Time) -> Repair<'a> {
        let targets = self.targets();
        let target = match (arriving, self.surplus()) {
            (Some(arriving), _) if !arriving.has_failed() => return Repair::Follow(arriving),
            (_, Some(leg)) => return Repair::Delete(leg),
            _ if targets.is_empty() => return Repair::Finish,
            (None, _) => targets.first().copied(),
            (Some(failed), _) => {
                placement::next_after(targets, failed.node).filter(|_| failed.is_retry_due(now))
            }
        };
        target.map_or(Repair::Wait, Repair::Add)
    }

    /// Why the snapshot is not redundant. `not_deleted` says why a surplus copy is still there.
    pub fn shortfall(
        &self,
        arriving: Option<&ArrivingCopy>,
        not_deleted: Option<&str>,
    ) -> Option<Cause> {
        let (count, desired) = (self.nodes(&[CopyState::Online]).len(), self.desired);
        let away = self.all.iter().find(|it| it.state == CopyState::Away);
        let cause = match (arriving, away.map(|it| &it.leg.host)) {
            _ if count >= desired => return None,
            (Some(ArrivingCopy { host, message, .. }), _) => match message {
                Some(why) => CopyFailed.because(format!("copying to {host} has failed: {why}")),
                None => Syncing.because(format!("it is being copied to {host}")),
            },
            (None, Some(host)) => LegOut.because(format!("the one on {host} is out")),
            _ if self.source().is_none() => LegMissing.because(UNREADABLE),
            _ if !self.targets().is_empty() => LegMissing.because("it waits for its turn"),
            _ => LegMissing.because(not_deleted.unwrap_or("no node can take another")),
        };
        let summary = format!("{count} of {desired} copies are online and staying");
        Some((cause.reason).because(format!("{summary}; {}", cause.message)))
    }
}

/// `running` has the volume of each snapshot that is being copied. The snapshots of one volume go
/// one after another, so that each can build on the last.
pub fn may_start_copy(volume: Option<Uuid>, running: &[Option<Uuid>]) -> bool {
    running.len() < AT_ONCE && !running.contains(&volume)
}

/// Of the snapshots that both the source and `node` have, the nearest in time. Only what differs
/// from that one is sent.
pub fn base(
    original: &api::Snapshot,
    on_source: &[api::Snapshot],
    on_target: &[api::Snapshot],
    node: &api::Name,
) -> Option<Uuid> {
    let usable = on_source.iter().filter(|it| {
        it.drive == original.drive
            && it.size <= original.size
            && (on_target.iter()).any(|there| there.uuid == it.uuid && there.node == *node)
    });
    let nearest = usable.min_by_key(|it| it.created.abs_diff(original.created));
    nearest.map(|it| it.uuid)
}

fn pause_after(failures: i32) -> SignedDuration {
    (FIRST_PAUSE * (1 << (failures.clamp(1, 16) - 1))).min(LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_ten_minutes() {
        let pauses = [1, 2, 7, 8, i32::MAX].map(|it| pause_after(it).as_secs());
        assert_eq!(pauses, [5, 10, 320, 600, 600]);
    }
}
