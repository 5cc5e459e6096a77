// TEMPORARY
pub use crate::names::{is_shortened, on_agent};
