//! No client can stall another.
