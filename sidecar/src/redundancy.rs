//! Stores a volume's data: on its one leg, or through a mirror on several.
//!
//! ```text
//!  any reactor:   Backing ──> Mirror ── read_lease ──> local leg
//!                               │
//!  one reactor:               engine (owns davit_mirror's Node) ── peers ──> other nodes
//!                               └── local_io ──> local leg, journal
//!  main reactor:  node <── NodeRequest
//! ```

mod backing;
mod compare;
mod engine;
mod journal;
mod local_io;
mod mirror;
mod node_request;
mod payload_io;
mod read_lease;

pub use backing::Backing;
pub use compare::Comparison;
pub use engine::start_mirror;
pub use journal::LegCondition;
pub use mirror::{Mirror, Setup, StopReason};
pub use node_request::{NodeRequest, OpenJournal};
pub use payload_io::read_chunk;
