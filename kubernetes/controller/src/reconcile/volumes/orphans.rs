// TEMPORARY
pub use crate::state::orphans::*;
pub use davit_policy::snapshot::{Copies, CopyState};
