//! Secrets on drives, and the keys that wrap them.
