//! The hugepages of pods. A unit reserves them again at each boot, before kubelet counts them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use davit_api::host_plan::PlannedPages;
use davit_api::{HostPages, Name};
use davit_hugepages::Reservations;

use super::{FOLDER, claim};
use crate::pods::kubelet::UNITS;
use crate::pods::{HostFileError, PodError, Worker};

const SCRIPT: &str = "/etc/davit/reserve-hugepages";
const UNIT: &str = "/etc/systemd/system/davit-hugepages.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants/davit-hugepages.service";
const HEADING: &str = "# Davit's agent writes this file, and removes it with its last node.";

/// Makes `pages` all that the pod of `node` holds.
pub fn reserve(worker: &Worker, node: &Name, pages: &[PlannedPages]) -> Result<(), PodError> {
    let claims: Result<Vec<_>, _> = pages.iter().map(claim).collect();
    let claims = claims.map_err(|error| PodError::PageSize(error.to_string()))?;
    let (reservations, owner) = (Reservations::new("/", FOLDER), format!("pod-{node}"));
    if !claims.is_empty() {
        reservations.reserve(&owner, &claims)?;
    } else if (reservations.claims_by_owner()?).contains_key(&owner) {
        reservations.release(&owner)?;
    }
    let script = reservations.boot_script()?;
    Ok(script.map_or_else(|| remove_unit(worker), |script| write_unit(worker, &script))?)
}

pub fn of_host() -> Result<Vec<HostPages>, PodError> {
    let mut totals = BTreeMap::<u64, u64>::new();
    for pool in davit_hugepages::pools(Path::new("/"))? {
        *totals.entry(pool.id.page_size.bytes()).or_default() += pool.total;
    }
    let total = |(page_size, pages)| HostPages { page_size, pages };
    Ok(totals.into_iter().map(total).collect())
}

fn write_unit(worker: &Worker, script: &str) -> Result<(), HostFileError> {
    let kubelets = UNITS.map(|unit| format!("{unit}.service")).join(" ");
    let unit = format!(
        "{HEADING}\n[Unit]\nDescription=Hugepages for Davit's pods\nBefore={kubelets}\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh {SCRIPT}\n"
    );
    worker.write(Path::new(SCRIPT), &format!("{HEADING}\n{script}"))?;
    worker.write(Path::new(UNIT), &unit)?;
    worker.at(Path::new(WANTED), |link| {
        if link.symlink_metadata().is_ok() {
            return Ok(());
        }
        fs::create_dir_all(link.with_file_name(""))?;
        symlink(UNIT, link)?;
        File::open(link.with_file_name(""))?.sync_all()
    })
}

fn remove_unit(worker: &Worker) -> Result<(), HostFileError> {
    for path in [WANTED, UNIT, SCRIPT] {
        worker.remove(Path::new(path))?;
    }
    // It may hold the operator's files.
    let _ = worker.at(Path::new("/etc/davit"), |folder| fs::remove_dir(folder));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_is_enabled_before_kubelet_and_leaves_nothing_behind() {
        let root = tempfile::tempdir().unwrap();
        let worker = Worker {
            host_root: root.path().to_owned(),
            launcher_folder: root.path().to_owned(),
        };
        let on_host = |path: &str| root.path().join(&path[1..]);
        for script in ["first\n", "second\n"] {
            write_unit(&worker, script).unwrap();
            assert!(
                fs::read_to_string(on_host(SCRIPT))
                    .unwrap()
                    .ends_with(script)
            );
        }
        let unit = fs::read_to_string(on_host(UNIT)).unwrap();
        assert!(unit.contains("\nBefore=kubelet.service ") && unit.contains(SCRIPT));
        assert_eq!(fs::read_link(on_host(WANTED)).unwrap(), Path::new(UNIT));
        for _ in 0..2 {
            remove_unit(&worker).unwrap();
        }
        for path in [WANTED, UNIT, "/etc/davit"] {
            assert!(on_host(path).symlink_metadata().is_err(), "{path}");
        }
    }
}
