//! A deleted slot deletes its standby only while that is a spare copy.

use davit_api::{Volume, VolumeStatus};

use super::progress::{PrimarySide, SlotProgress};

/// One of the slot's two Volumes, unless that is gone or being deleted.
pub struct RemainingCopy {
    pub is_created: bool,
}

/// The heads have just been asked for `answers`. Both arrays hold the primary and then the standby.
pub fn reason_to_keep_standby(
    progress: &SlotProgress,
    [primary, standby]: [Option<RemainingCopy>; 2],
    answers: [Option<Volume>; 2],
) -> Option<&'static str> {
    let is_newer = |it: &Volume| it.replica.term > progress.term.unwrap_or(0);
    let serves = |it: &Volume| {
        it.status == VolumeStatus::Online && it.mirror.as_ref().is_none_or(|it| it.activity.serving)
    };
    let [of_primary, of_standby] = &answers;
    if answers.iter().flatten().any(is_newer) {
        Some("the copies have swapped roles since the slot's status was written")
    } else if primary.is_none() || !of_primary.as_ref().is_some_and(serves) {
        Some("the primary is not online, so this may be the last copy")
    } else if of_standby.is_none() && standby.as_ref().is_some_and(|it| it.is_created) {
        Some("it does not answer, and so cannot show that it is the older copy")
    } else if progress.side == PrimarySide::FailedOver && standby.is_some() {
        Some("it is the old source, which may have writes that were never sent")
    } else {
        None
    }
}
