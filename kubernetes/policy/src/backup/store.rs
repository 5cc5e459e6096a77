//! Where a cluster's backups go.

pub const KNOWN_TARGETS: &str = "`secondaryTarget` must be 0 for S3, or 1 for a file system";
