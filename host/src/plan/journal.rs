//! Which drives hold the journal. A drive that is laid out already keeps its role.

use std::cmp::Reverse;

use davit_api::host_plan::{DriveAction, DriveRole, PlannedPath};

use super::{Blocker, Draft, Given};

pub(super) fn assign(given: Given, draft: &mut Draft) {
    let request = given.request;
    let plan = &mut draft.plan;
    let mut settled: Vec<DriveRole> = Vec::new();
    let mut new: Vec<(u64, &mut DriveRole)> = Vec::new();

    let blank = |path| PlannedPath {
        path,
        role: DriveRole::DataOnly,
    };
    plan.paths = request
        .paths
        .iter()
        .map(|drive| blank(drive.path.clone()))
        .collect();
    for (planned, drive) in plan.paths.iter_mut().zip(&request.paths) {
        let earlier = given
            .own()
            .and_then(|own| own.paths.iter().find(|old| old.path == drive.path));
        match drive.role.or(earlier.map(|old| old.role)) {
            Some(role) => {
                planned.role = role;
                settled.push(role);
            }
            None => new.push((drive.size, &mut planned.role)),
        }
    }
    for drive in plan.drives.iter_mut().chain(&mut plan.missing) {
        match drive.action {
            DriveAction::Keep | DriveAction::Adopt => settled.push(drive.role),
            DriveAction::Initialise | DriveAction::Erase => new.push((drive.size, &mut drive.role)),
        }
    }

    let drives = settled.len() + new.len();
    if request.enable_journal_device {
        let smallest = new.into_iter().min_by_key(|(size, _)| *size);
        if let Some((size, role)) = smallest.filter(|_| !settled.contains(&DriveRole::JournalOnly))
        {
            *role = DriveRole::JournalOnly;
            draft.explain(format!(
                "The smallest new drive, of {size} bytes, holds only the journal."
            ));
            if drives == 1 {
                draft.block(Blocker::NoDataDrive);
            }
        }
        return;
    }
    let journals = settled
        .iter()
        .filter(|role| **role != DriveRole::DataOnly)
        .count();
    let wanted = (request.journal_count as usize)
        .saturating_sub(journals)
        .min(new.len());
    new.sort_by_key(|(size, _)| Reverse(*size));
    for (_, role) in new.into_iter().take(wanted) {
        *role = DriveRole::DataAndJournal {
            percent: request.journal_percent,
        };
    }
    draft.explain(format!(
        "The journal is on {} of {drives} drives.",
        journals + wanted
    ));
}
