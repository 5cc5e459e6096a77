//! Does the I/O that the state asks for.
//!
//! `shared` has the lock and the ways to wait, and `pages` and `tree` read the drive. Requests are
//! in `read`, `write` and `commands`, and reach the drive through `append`. `checkpoint` uses
//! `merge`, `deletion` and `rewrite`. `recovery` opens a store, and `background` keeps it going,
//! at the `pace` that clients allow.

mod append;
mod background;
mod check;
mod checkpoint;
mod commands;
mod convert;
mod deletion;
mod diff;
mod import;
mod merge;
mod pace;
mod pages;
mod read;
mod recovery;
mod replay;
mod rewrite;
mod scrub;
mod shared;
mod space;
mod tree;
mod write;

pub use self::check::{Report, check};
pub use self::convert::{OldRecords, convert};
pub use self::diff::{Change, Diff};
pub use self::import::{format, import};
pub use self::scrub::{Scope, Scrubbed};
pub use self::shared::Store;
