//! When a node may be deleted, and what that does to its drives.

use davit_api::TerminationPolicy::{self, DoNotTerminate, Retain, WipeOut};

use crate::{Cause, Reason};

pub struct ObservedDeletion<'a> {
    pub name: String,
    pub worker: &'a str,
    pub was_added: bool,
    pub policy: TerminationPolicy,
    /// Its set is gone, or is being deleted.
    pub set_is_going: bool,
    pub holds_data: bool,
    /// The name of the StorageNodeOps that would empty it.
    pub removal: String,
}

impl ObservedDeletion<'_> {
    /// Why its cluster lets it neither be deleted nor lose its drives.
    pub fn protection(&self) -> Option<Cause> {
        let message = "the cluster's `terminationPolicy` is DoNotTerminate";
        (self.was_added && self.policy == DoNotTerminate)
            .then(|| Reason::TerminationRefused.because(message))
    }

    /// Why it must stay. Its volumes keep it, unless its whole set is going and they stay on the drives.
    pub fn blocker(&self) -> Option<Cause> {
        let until = match self.set_is_going {
            true => "its volumes and snapshots are deleted".to_owned(),
            false => format!("the StorageNodeOps {} has emptied it", self.removal),
        };
        let message = format!("{} on {} stays until {until}", self.name, self.worker);
        let is_kept = self.holds_data && (!self.set_is_going || self.policy == WipeOut);
        (self.protection()).or(is_kept.then(|| Reason::HoldsVolumes.because(message)))
    }
}

/// The policy under which the agent deletes a node. Only the drives that the StorageNode stood for
/// are ever erased.
pub fn policy_on_agent(desired: TerminationPolicy, has_same_uuid: bool) -> TerminationPolicy {
    match desired {
        WipeOut if has_same_uuid => WipeOut,
        _ => Retain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_keeps_a_node_unless_its_set_goes_and_the_data_stays() {
        let reason = |policy, set_is_going, holds_data| {
            let observed = ObservedDeletion {
                name: "n".to_owned(),
                worker: "w",
                was_added: true,
                policy,
                set_is_going,
                holds_data,
                removal: "n-remove".to_owned(),
            };
            observed.blocker().map(|it| it.reason)
        };
        assert_eq!(reason(Retain, false, true), Some(Reason::HoldsVolumes));
        assert_eq!(reason(WipeOut, true, true), Some(Reason::HoldsVolumes));
        assert_eq!(reason(Retain, true, true), None);
        assert_eq!(reason(WipeOut, false, false), None);
        assert_eq!(
            reason(DoNotTerminate, true, false),
            Some(Reason::TerminationRefused)
        );
    }

    #[test]
    fn another_node_of_the_same_name_is_never_erased() {
        assert_eq!(policy_on_agent(WipeOut, true), WipeOut);
        assert_eq!(policy_on_agent(WipeOut, false), Retain);
    }
}
