//! What any controller needs, and what knows nothing of storage.

pub mod cache;
pub mod clock;
pub mod conditions;
pub mod connection;
pub mod draft;
pub mod error;
pub mod index;
pub mod leader;
pub mod object;
pub mod one_time;
pub mod origin;
pub mod runner;
pub mod secrets;
pub mod step;
pub mod sync;
pub mod term;
pub mod tls;
