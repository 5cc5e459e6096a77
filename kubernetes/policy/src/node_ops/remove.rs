//! The operation `remove`: every leg moves off the node, which then leaves its cluster.

use uuid::Uuid;

use super::OpsSubPhase::{self, Migrating, Suspending, Validating, Verifying};
use super::contents::NodeContents;
use crate::placement::{Site, destinations, next_after};
use crate::volume::{MirrorStatus, RelocationPhase};
use crate::{Outcome, Reason};

/// More migrations would only share the same drives and links.
pub const MIGRATIONS_AT_ONCE: usize = 4;

pub struct ObservedRemoval<'a> {
    pub step: Option<OpsSubPhase>,
    pub is_online: bool,
    pub allows_migration: bool,
    /// A node of the cluster that is not healthy, and is not being removed.
    pub unhealthy_node: Option<String>,
    pub contents: &'a NodeContents,
    pub sites: &'a [Site],
}

#[derive(Debug, PartialEq, Eq)]
pub enum RemovalWork {
    Enter(OpsSubPhase),
    Suspend,
    Evacuate,
    /// Deletes what need not move, and checks that the node is empty.
    Verify,
}

impl ObservedRemoval<'_> {
    /// For the steps before `Removing`, from which there is no way back.
    pub fn next(&self) -> Result<RemovalWork, Outcome> {
        let is_evacuated = self.contents.to_move().next().is_none();
        if !is_evacuated && !self.allows_migration {
            let cause = "its volumes cannot move: `volumeMigrationSettings.enabled` is false";
            return Err(Outcome::aborted(cause));
        }
        let Some(step) = self.step else {
            return Ok(RemovalWork::Enter(Validating));
        };
        let paused = |node| Reason::DrainPaused.because(format!("paused until {node} is healthy"));
        let blocker = (self.unhealthy_node.as_ref().map(paused))
            .or_else(|| self.contents.removal_blocker())
            .or_else(|| (step == Validating).then(|| self.contents.without_target(self.sites))?);
        if let Some(cause) = blocker {
            return Err(Outcome::Blocked(cause));
        }
        if is_evacuated && matches!(step, Migrating | Verifying) {
            self.contents.await_snapshots(|_| true)?;
        }
        Ok(match step {
            Validating => RemovalWork::Enter(Suspending),
            Suspending if self.is_online => RemovalWork::Suspend,
            Migrating => RemovalWork::Evacuate,
            Verifying if is_evacuated => RemovalWork::Verify,
            _ => RemovalWork::Enter(Migrating),
        })
    }
}

/// Where the volume's leg on `from` goes. Targets take turns, since a leg counts towards fullness
/// only once it is made: `chosen` says how often each has been. After a failure the next is tried.
pub fn target(
    sites: &[Site],
    volume: &MirrorStatus,
    from: Uuid,
    chosen: impl Fn(Uuid) -> usize,
) -> Option<Uuid> {
    let targets = destinations(sites, &volume.legs, from);
    let site = match &volume.relocation {
        Some(last) if last.phase == RelocationPhase::Failed => next_after(targets, last.to),
        _ => targets.into_iter().min_by_key(|site| chosen(site.node)),
    };
    Some(site?.node)
}

#[cfg(test)]
mod tests {
    use RemovalWork::{Enter, Evacuate, Suspend, Verify};

    use super::*;
    use crate::node_ops::contents::HostedVolume;

    #[test]
    fn a_removal_goes_back_to_moving_a_volume_that_has_come_since() {
        let next = |step, volumes, unhealthy_node: Option<&str>| {
            let contents = NodeContents {
                volumes: (0..volumes).map(|_| HostedVolume::default()).collect(),
                ..NodeContents::default()
            };
            let observed = ObservedRemoval {
                step: Some(step),
                is_online: true,
                allows_migration: true,
                unhealthy_node: unhealthy_node.map(String::from),
                contents: &contents,
                sites: &[],
            };
            observed.next().map_err(|it| it.cause().unwrap().reason)
        };
        assert_eq!(next(Validating, 0, None), Ok(Enter(Suspending)));
        assert_eq!(
            next(Validating, 1, None),
            Err(Reason::DrainNoMigrationTarget)
        );
        assert_eq!(next(Suspending, 1, None), Ok(Suspend));
        assert_eq!(next(Migrating, 1, None), Ok(Evacuate));
        assert_eq!(next(Migrating, 1, Some("n")), Err(Reason::DrainPaused));
        assert_eq!(next(Verifying, 0, None), Ok(Verify));
        assert_eq!(next(Verifying, 1, None), Ok(Enter(Migrating)));
    }
}
