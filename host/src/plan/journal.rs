//! Which drives hold the journal. A drive that is laid out already keeps its role.

use std::cmp::Reverse;

use davit_api::host_plan::{DriveRole, HostPlan};

use super::{Blocker, Inputs, PlanBuilder};

pub(super) fn assign(inputs: Inputs, builder: &mut PlanBuilder) {
    give_roles(inputs, builder);
    if has_only_journals(&builder.plan) {
        builder.block(Blocker::NoDataDrive);
    }
}

/// Whether the node has drives, and none of them for data.
pub fn has_only_journals(plan: &HostPlan) -> bool {
    let paths = plan.paths.iter().map(|drive| drive.role);
    let mut roles = paths.chain(plan.held().map(|drive| drive.role)).peekable();
    roles.peek().is_some() && roles.all(|role| role == DriveRole::JournalOnly)
}

fn give_roles(inputs: Inputs, builder: &mut PlanBuilder) {
    let Inputs { request, spec, .. } = inputs;
    let plan = &mut builder.plan;
    plan.paths.clone_from(&request.paths);
    let paths = plan
        .paths
        .iter_mut()
        .map(|drive| (drive.action, drive.size, &mut drive.role));
    let pcie = plan.drives.iter_mut().chain(&mut plan.missing);
    let (mut existing, mut new) = (Vec::new(), Vec::new());
    for (action, size, role) in
        paths.chain(pcie.map(|drive| (drive.action, drive.size, &mut drive.role)))
    {
        if action.lays_out() {
            new.push((size, role));
        } else {
            existing.push(*role);
        }
    }

    let drives = existing.len() + new.len();
    if spec.enable_journal_device {
        let smallest = new.into_iter().min_by_key(|(size, _)| *size);
        if let Some((size, role)) = smallest.filter(|_| !existing.contains(&DriveRole::JournalOnly))
        {
            *role = DriveRole::JournalOnly;
            builder.explain(format!(
                "The smallest new drive, of {size} bytes, holds only the journal."
            ));
        }
        return;
    }
    let journals = existing
        .iter()
        .filter(|role| **role != DriveRole::DataOnly)
        .count();
    let wanted = (spec.journal_manager.count as usize)
        .saturating_sub(journals)
        .min(new.len());
    new.sort_by_key(|(size, _)| Reverse(*size));
    for (_, role) in new.into_iter().take(wanted) {
        *role = DriveRole::DataAndJournal {
            percent: spec.journal_manager.percent_per_device,
        };
    }
    builder.explain(format!(
        "The journal is on {} of {drives} drives.",
        journals + wanted
    ));
}
