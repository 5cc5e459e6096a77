//! Replication of a volume to a standby copy in another cluster.
//!
//! A slot stores its [`SlotProgress`]. [`next`] takes that and an [`ObservedSlot`], and returns one
//! [`Step`] for the controller to apply. `rounds` has the steps that send snapshots, and `switching`
//! those of failover, failback and migration. `recovery` rebuilds a progress that was lost.

mod detach;
mod observed;
mod progress;
mod recovery;
mod rounds;
mod settings;
mod status;
mod switching;
#[cfg(test)]
mod tests;

pub use detach::reason_to_keep_standby;
pub use observed::*;
pub use progress::*;
pub use recovery::*;
pub use rounds::{Diff, Step, Transfer};
pub use settings::*;
pub use status::*;

/// Changes `progress` only if it returns [`Step::Store`] or [`Step::Finish`].
pub fn next(progress: &mut SlotProgress, slot: &ObservedSlot) -> Step {
    if progress.switch.is_some() || slot.request.is_some() {
        return switching::next(progress, slot);
    }
    let (Ok(step) | Err(step)) = rounds::next(progress, slot);
    step
}
