//! Commands that change only what they name.
