//! One volume: what is desired of it, and what its status says.

mod bytes;
mod relocation;
mod spec;
mod status;

pub use bytes::{Bytes, SIZE_PATTERN};
pub use relocation::{Relocation, RelocationPhase};
pub use spec::*;
pub use status::*;
