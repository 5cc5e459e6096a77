//! Backups in an S3 bucket. `docs/backups.md` describes the format, and why it needs no lock.

#![forbid(unsafe_code)]

pub mod retention;
