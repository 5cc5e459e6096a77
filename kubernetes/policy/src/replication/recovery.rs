//! Rebuilds the progress of a slot that is new, was restored without status, or has a status older
//! than what its Volumes have learnt from their legs.
//!
//! Each swap of roles raises the term of both copies, and the legs store it. So the newest term
//! tells which copy is primary.

use uuid::Uuid;

use super::progress::{PrimarySide, SlotProgress};
use crate::{Cause, Reason};

/// Takes each copy's term and whether it stands by, and returns the index of the primary. A copy that
/// has missed an odd number of swaps has the opposite role by now.
pub fn primary_among(roles: &[(u32, bool)]) -> Result<usize, Cause> {
    let newest = roles.iter().map(|(term, _)| *term).max().unwrap_or(0);
    let serving = (roles.iter().enumerate())
        .filter(|(_, (term, stands_by))| !stands_by && (newest - term).is_multiple_of(2));
    match Vec::from_iter(serving)[..] {
        [(index, _)] => Ok(index),
        _ => Err(Reason::PrimaryUnknown.because(
            "the slot's Volumes do not tell which is primary; bring both clusters online, \
             or else set `spec.standby` on all but the one with the newest data",
        )),
    }
}

/// `None` if the copies do not fit the pair's two clusters.
pub fn primary_side(progress: &SlotProgress, source: Uuid, target: Uuid) -> Option<PrimarySide> {
    let cluster = progress.primary.cluster;
    match (cluster == target, &progress.standby) {
        (true, Some(_)) => Some(PrimarySide::FailedOver),
        (true, None) => progress.term.map(|_| PrimarySide::CutOver),
        (false, Some(_)) => Some(PrimarySide::Source),
        (false, None) => (cluster == source).then_some(PrimarySide::Source),
    }
}

/// Adds the rounds that an old status lacks, and returns whether there were any. `on_target` are the
/// rounds whose snapshots the standby has.
pub fn adopt_rounds(progress: &mut SlotProgress, mut on_target: Vec<i64>) -> bool {
    let base = progress.shared_base().map(|it| it.number);
    let open = progress.round.as_ref().map(|it| it.number);
    on_target.retain(|it| Some(*it) > base && Some(*it) != open && !progress.kept.contains(it));
    let Some(newest) = on_target.iter().copied().max() else {
        return false;
    };
    progress.kept.extend(on_target);
    progress.kept.sort_unstable();
    progress.serial = progress.serial.max(newest);
    (progress.base, progress.round, progress.diverged) = (None, None, true);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_term_tells_the_primary_and_doubt_tells_none() {
        let (serves, stands_by) = (false, true);
        for (roles, primary) in [
            (vec![(0, serves)], Some(0)),
            (vec![(0, serves), (0, stands_by)], Some(0)),
            // The source was down during the failover.
            (vec![(0, serves), (1, serves)], Some(1)),
            // The source has not reported since its failback.
            (vec![(0, serves), (2, stands_by)], Some(0)),
            // The target is paused for a failback.
            (vec![(0, serves), (1, stands_by)], None),
            (vec![(1, stands_by), (0, stands_by)], None),
            (vec![(0, serves), (0, serves)], None),
        ] {
            assert_eq!(primary_among(&roles).ok(), primary, "{roles:?}");
        }
    }
}
