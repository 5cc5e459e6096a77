//! Whether a deleted slot keeps its standby.

use davit_api::{Volume, VolumeStatus};

use super::progress::{PrimarySide, SlotProgress};

/// A deleted slot deletes its standby only while that is a spare copy.
///
/// Both arrays hold the primary and then the standby: whether its Volume remains, and what its head
/// has just answered.
pub fn reason_to_keep_standby(
    progress: &SlotProgress,
    [has_primary, has_standby]: [bool; 2],
    answers: [Option<Volume>; 2],
    is_standby_created: bool,
) -> Option<&'static str> {
    let is_newer = |it: &Volume| it.replica.term > progress.term.unwrap_or(0);
    let serves = |it: &Volume| {
        it.status == VolumeStatus::Online && it.mirror.as_ref().is_none_or(|it| it.activity.serving)
    };
    let [of_primary, of_standby] = &answers;
    if answers.iter().flatten().any(is_newer) {
        Some("the copies have swapped roles since the slot's status was written")
    } else if !has_primary || !of_primary.as_ref().is_some_and(serves) {
        Some("the primary is not online, so this may be the last copy")
    } else if has_standby && is_standby_created && of_standby.is_none() {
        Some("it does not answer, and so cannot show that it is the older copy")
    } else if progress.side == PrimarySide::FailedOver && has_standby {
        Some("it is the old source, which may have writes that were never sent")
    } else {
        None
    }
}
