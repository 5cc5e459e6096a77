// TEMPORARY
pub use crate::actions::relocation::{abort, begin};
use davit_resources::{Relocation, Volume};
pub fn underway(volume: &Volume) -> Option<&Relocation> {
    volume.active_move()
}
pub fn latest(volume: &Volume) -> Option<&Relocation> {
    volume.latest_move()
}
pub fn head(volume: &Volume) -> Option<uuid::Uuid> {
    volume.head_node()
}
