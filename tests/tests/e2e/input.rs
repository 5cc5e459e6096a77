//! Input as people type it.
