//! Where a cluster's backups go.

use davit_api::backup::{StoreKind, StoreUrl};

use crate::{Cause, Reason};

pub const KNOWN_TARGETS: &str = "`secondaryTarget` must be 0 for S3, or 1 for a file system";

pub fn kind(secondary_target: Option<i32>) -> Option<StoreKind> {
    match secondary_target {
        None | Some(0) => Some(StoreKind::S3),
        Some(1) => Some(StoreKind::Folder),
        Some(_) => None,
    }
}

pub fn url(
    kind: Option<StoreKind>,
    bucket: Option<&str>,
    cluster_uuid: &str,
) -> Result<StoreUrl, Cause> {
    let kind = kind.ok_or_else(|| Reason::InvalidConfig.because(KNOWN_TARGETS))?;
    let scheme = kind.scheme();
    let text = match bucket {
        Some(url) if url.contains("://") => url.to_owned(),
        Some(bucket) => format!("{scheme}://{bucket}"),
        None => format!("{scheme}://simplyblock-backup-{cluster_uuid}"),
    };
    let why = match text.parse::<StoreUrl>() {
        Ok(url) if url.kind == kind => return Ok(url),
        Ok(_) => format!("this `secondaryTarget` needs {scheme}://"),
        Err(error) => error.to_string(),
    };
    Err(Reason::InvalidConfig.because(format!("`backup.bucket`: {why}")))
}
