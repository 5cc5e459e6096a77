//! What a restore checks before anything is copied, and what goes with it.

use davit_api::Size;

use super::observed::ObservedBackup;
use crate::{Outcome, Reason};

pub fn require_restorable(backup: &ObservedBackup) -> Result<(), Outcome> {
    let cause = backup.ready.as_ref().and_then(|it| it.as_ref().err());
    let why = cause.map_or("it is not done", |it| &it.message);
    let why = format!("the backup {}: {why}", backup.name);
    // A damaged object may have been put back, which only reading it shows.
    if backup.is_usable() || backup.is_damaged() {
        Ok(())
    } else if backup.is_deleted {
        let why = "its backup is being deleted";
        Err(Outcome::failed(Reason::RestoreBackupNotReady, why))
    } else if backup.has_failed() {
        Err(Outcome::failed(Reason::RestoreBackupFailed, why))
    } else if backup.is_done() {
        Err(Reason::RestoreBackupNotReady.because(why).into())
    } else {
        Err(Outcome::waiting(why))
    }
}

/// A restore beside the cluster is the storage administrator's, and reaches every namespace. A restore
/// in another namespace reaches only its `own`.
pub fn claim_namespace<'a>(
    requested: Option<&'a str>,
    own: &'a str,
    of_cluster: &str,
) -> Result<&'a str, &'static str> {
    let is_name = |it: &str| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match requested.unwrap_or(own) {
        target if !is_name(target) => Err("`targetNamespace` is no namespace's name"),
        target if own == of_cluster || target == own => Ok(target),
        _ => Err("only a BackupRestore beside the cluster can have another `targetNamespace`"),
    }
}

/// In bytes. `request` is the claim's `resources.requests.storage`.
pub fn volume_size(request: Option<&str>, backup_size: u64) -> Result<u64, String> {
    let text = request.ok_or("the claim needs `resources.requests.storage`")?;
    // To Kubernetes `m` is a thousandth, as in `1288490188800m` for 1.2Gi.
    let size = match text.strip_suffix('m').and_then(|it| it.parse::<u64>().ok()) {
        Some(thousandths) => thousandths.div_ceil(1000),
        None => (text.parse().map(|Size(it)| it)).map_err(|error| format!("`storage`: {error}"))?,
    };
    match size < backup_size {
        true => Err(format!(
            "the claim must request at least {}",
            Size(backup_size)
        )),
        false => Ok(size),
    }
}

/// A restore that has lost its status does not run again if it had ended. `succeeded` is the outcome
/// that its annotations record.
pub fn was_done_before(
    has_claim: bool,
    succeeded: Option<bool>,
    is_origin_unknown: bool,
) -> Result<bool, Outcome> {
    let why = match succeeded {
        _ if has_claim => return Ok(true),
        Some(true) => return Ok(true),
        Some(false) => "it had failed before it was restored from a copy",
        None if is_origin_unknown => "it was restored from a copy that does not say how it ended",
        None => return Ok(false),
    };
    Err(Outcome::failed(Reason::RestoreFailed, why))
}

/// A restore that has ended or is deleted.
#[derive(Clone, Copy, Default)]
pub struct EndedRestore {
    pub is_done: bool,
    pub has_claim: bool,
    /// The object was restored from a copy, as by Velero.
    pub is_restored: bool,
    /// The restore has begun, and its Volume has no data yet.
    pub has_unfinished_volume: bool,
}

impl EndedRestore {
    /// A volume that has not become a claim's goes with its restore. But a restored object does not
    /// know who has used a finished volume since its copy was saved.
    pub fn deletes_volume(self) -> bool {
        !self.is_done && !self.has_claim && (!self.is_restored || self.has_unfinished_volume)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restore_without_status_runs_only_if_nothing_hints_at_an_earlier_end() {
        assert_eq!(was_done_before(false, None, false), Ok(false));
        assert_eq!(was_done_before(false, Some(true), false), Ok(true));
        assert_eq!(was_done_before(true, Some(false), true), Ok(true));
        assert!(was_done_before(false, Some(false), false).is_err());
        assert!(was_done_before(false, None, true).is_err());
    }

    #[test]
    fn a_volume_goes_with_its_restore_only_if_no_one_can_have_used_it() {
        let deletes = |change: fn(&mut EndedRestore)| {
            let mut restore = EndedRestore::default();
            change(&mut restore);
            restore.deletes_volume()
        };
        assert!(deletes(|_| {}));
        assert!(!deletes(|it| it.is_done = true));
        assert!(!deletes(|it| it.has_claim = true));
        assert!(!deletes(|it| it.is_restored = true));
        assert!(deletes(|it| {
            (it.is_restored, it.has_unfinished_volume) = (true, true);
        }));
    }

    #[test]
    fn a_request_is_read_as_kubernetes_reads_it() {
        let bytes = |it| volume_size(it, 0).ok();
        assert_eq!(bytes(Some("2Gi")), Some(2 << 30));
        assert_eq!(bytes(Some("5M")), Some(5_000_000));
        assert_eq!(bytes(Some("1500m")), Some(2));
        assert_eq!(bytes(None), None);
    }

    #[test]
    fn only_a_restore_beside_the_cluster_reaches_another_namespace() {
        let target = |requested, own| claim_namespace(requested, own, "storage").ok();
        assert_eq!(target(Some("shop"), "storage"), Some("shop"));
        assert_eq!(target(None, "blog"), Some("blog"));
        assert_eq!(target(Some("shop"), "blog"), None);
        assert_eq!(target(Some("../shop"), "storage"), None);
    }
}
