//! Long work that goes on beside clients' I/O, and gives way to it. A command starts each.

mod evacuation;
mod scrub;

pub use evacuation::move_images;
pub use scrub::{scrub_leg, scrub_mirror};
