//! Long work that goes on beside clients' I/O, and gives way to it. A command starts each.

mod evacuation;
mod scrub;

pub use evacuation::move_blobs;
pub use scrub::scrub;
