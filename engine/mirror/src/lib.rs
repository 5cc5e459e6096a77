//! The rules that keep a volume's legs equal, as state machines.
//! `docs/internals/mirror-rules.md` states them.
//!
//! ```text
//!  controller: Change::apply ── memberships ──> Node ── Head ── messages ──> other Nodes' Legs
//!              ^──────── change requests ────────┘  └── Leg ── tasks ──> drive
//! ```
//!
//! Nothing here does I/O or reads a clock. The sidecar gives each [`Node`] its [`Event`]s and
//! carries out the [`Effect`]s that come back. A node always has a leg, which grants the lease and
//! keeps the write-intent bitmap. The node that the membership names also has the [`Head`], which
//! serves clients and resyncs legs. `D` is a request's data, which the rules only pass on.
//!
//! A [`Reporter`] sums a node up for the controller, which uses [`Change`] and [`history`].
//! `tests/simulator` runs all of it under faults.
//!
//! A region is *dirty* while its bit is set in a bitmap: the legs may differ there. A leg is *clean*
//! if it can have lost no acknowledged write from its drive's cache.

#![forbid(unsafe_code)]

mod change;
mod event;
pub mod guard;
mod head;
pub mod history;
mod leg;
mod membership_store;
mod message;
mod node;
mod regions;
mod reporter;
mod timing;
mod wire;

pub use change::{Change, ChangeError};
use event::Context;
pub use event::{Effect, Event, Request, RequestError, RequestId, Response, Step, Task};
use guard::Guard;
pub use head::Head;
pub use leg::StartupState;
pub use membership_store::PersistedState;
pub use message::{
    Command, DriveError, JobId, LossId, Message, Output, Search, Stored, ToHead, ToLeg, Token,
    View, Write,
};
pub use node::Node;
pub use regions::{Extent, REGION_SIZE, Region, RegionSet};
pub use reporter::{Report, Reporter};
pub use timing::{Timestamp, Timing};
