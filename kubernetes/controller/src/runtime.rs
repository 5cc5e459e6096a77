//! What any controller needs, and what knows nothing of storage.

mod cache;
pub mod clock;
pub mod conditions;
pub mod connection;
mod draft;
mod error;
mod index;
pub mod leader;
mod object;
pub mod one_time;
pub mod origin;
mod runner;
pub mod secrets;
pub mod step;
mod sync;
mod term;
pub mod tls;

pub use cache::{Cache, Kind, crd_name};
pub use conditions::{READY, SUPPORTED};
pub use draft::Draft;
pub use error::{CallError, Error, Result, UnlessAbsent, outcome_of};
pub use index::Index;
pub use object::{is_annotated, is_deleted, is_owned_by, refers, uid};
pub use runner::{Reconciler, Trigger, run, trigger, trigger_all, trigger_namespace};
pub use sync::{Fanout, lock};
pub use term::Term;
