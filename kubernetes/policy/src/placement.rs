//! Where legs go.
//!
//! `capacity` says whether there is room and which node is best, `spread` which nodes may share a
//! volume, and `ledger` what has been promised to volumes that the agents do not report yet.

mod capacity;
mod ledger;
mod spread;

pub use capacity::{Candidate, Quota, choose_further_leg, choose_legs};
pub use ledger::{Ledger, Load, VolumeKey};
pub use spread::{Site, destinations, fits, next_after};
