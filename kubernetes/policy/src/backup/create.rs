//! Choices in making a backup.

use uuid::Uuid;

use crate::volume::{Leg, LegState, MirrorStatus};

/// Sorts a snapshot's copies by how good they are to read. The node that has `begun` comes first, then
/// the legs that are in sync, and of those the head.
pub fn sort_by_preference(copies: &mut [Leg], begun: Option<Uuid>, volume: &MirrorStatus) {
    copies.sort_by_key(|copy| {
        let is_in_sync = |it: &Leg| it.node == copy.node && it.state == LegState::InSync;
        (
            begun != Some(copy.node),
            !volume.legs.iter().any(is_in_sync),
            volume.head.as_ref() != Some(&copy.host),
        )
    });
}
