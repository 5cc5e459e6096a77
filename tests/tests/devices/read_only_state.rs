//! A state folder that cannot be written.
