//! Looking at a drive that may hang, without hanging with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::DriveError;

/// As long as a sidecar gives a drive.
const LIMIT: Duration = Duration::from_secs(20);

/// The threads that were left behind, by the path that they wait for.
static OVERDUE: Mutex<BTreeMap<PathBuf, JoinHandle<()>>> = Mutex::new(BTreeMap::new());

/// Runs `look`, which must not write, and leaves it behind if it takes too long. Until it ends,
/// the next probes of `path` fail at once.
pub fn probe<T: Send + 'static>(
    path: &Path,
    look: impl FnOnce(&Path) -> Result<T, DriveError> + Send + 'static,
) -> Result<T, DriveError> {
    probe_within(LIMIT, path, look)
}

fn probe_within<T: Send + 'static>(
    limit: Duration,
    path: &Path,
    look: impl FnOnce(&Path) -> Result<T, DriveError> + Send + 'static,
) -> Result<T, DriveError> {
    overdue().retain(|_, thread| !thread.is_finished());
    if overdue().contains_key(path) {
        return Err(DriveError::Unresponsive);
    }
    let ((sender, receiver), owned) = (mpsc::channel(), path.to_owned());
    let thread = thread::Builder::new().spawn(move || drop(sender.send(look(&owned))))?;
    receiver.recv_timeout(limit).unwrap_or_else(|_| {
        overdue().insert(path.to_owned(), thread);
        Err(DriveError::Unresponsive)
    })
}

fn overdue() -> MutexGuard<'static, BTreeMap<PathBuf, JoinHandle<()>>> {
    OVERDUE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_hangs_holds_one_thread_and_no_other_path() {
        let ((release, released), path) = (mpsc::channel::<()>(), Path::new("/hangs"));
        let hanging = probe_within(Duration::ZERO, path, move |_| Ok(released.recv().is_ok()));
        assert!(matches!(hanging, Err(DriveError::Unresponsive)));
        let second = probe(path, |_| Ok(()));
        assert!(matches!(second, Err(DriveError::Unresponsive)));
        probe(Path::new("/other"), |_| Ok(())).unwrap();
        drop(release);
        while probe(path, |_| Ok(())).is_err() {
            thread::yield_now();
        }
    }
}
