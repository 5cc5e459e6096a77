//! The rules that keep a volume's legs equal. `docs/mirrors.md` states them.
//!
//! ```text
//!  controller: Record::changed ── records ──> Node ── Head ── messages ──> other Nodes' Legs
//!              ^──────────────── asks ─────────┘  └── Leg ── tasks ──> drive
//! ```
//!
//! Nothing here does I/O or reads a clock. A [`Node`] is told of [`Event`]s and answers with
//! [`Effect`]s. `D` stands for a request's data, which the rules pass on and never look into.
//!
//! The crate is a part of Davit's programs, and its interface changes with them.

#![forbid(unsafe_code)]

mod custody;
mod guard;
mod head;
mod history;
mod leg;
mod message;
mod node;
mod record;
mod regions;
#[cfg(test)]
mod simulator;
mod turn;

pub use custody::Standing;
pub use head::{Failure, Head, Outcome, Request, Ticket};
pub use history::{Freshness, Gap, HostView, MAX_GAPS};
pub use leg::{Found, Step, Task};
pub use message::{Command, Fault, JobId, Message, ToHead, ToLeg, Token, View};
pub use node::{Effect, Event, Node};
pub use record::{Change, Epoch, LegState, MAX_LEGS, Member, NodeId, Record, Refusal, SnapshotId};
pub use regions::{Extent, REGION_SIZE, Region, Regions};
pub use turn::{Moment, Timing};
