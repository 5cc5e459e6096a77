//! One volume: what is desired of it, what is observed, and what its status says.
//!
//! `spec` and `status` hold the parts of the Volume kind that decisions need. [`DesiredVolume`] is
//! what every leg's agent is asked for, and [`ObservedLeg`] what one of them reports. Changes to
//! the head and legs are decided in [`crate::failover`].

pub mod access;
mod bytes;
pub mod deletion;
mod desired;
mod leg;
pub mod min_legs;
mod observed;
mod progress;
pub mod readiness;
mod relocation;
pub mod size;
mod spec;
mod status;

pub use bytes::{Bytes, SIZE_PATTERN};
pub use desired::{ClientSecrets, DesiredVolume, has_same_settings};
pub use leg::*;
pub use observed::{ObservedLeg, Presence, follow_reports, stored_membership};
pub use progress::{Progress, RETRY, UNKNOWN};
pub use relocation::{Relocation, RelocationPhase, Route};
pub use spec::*;
pub use status::*;
