//! The id of each drive that a node gets, and the labels that must be written.

use davit_api::Code;
use davit_api::host_plan::{DriveAction, DriveRole, HostPlan, PlannedDrive};
use davit_api::inventory::{DriveContent, Inventory};
use davit_format::{Label, Layout, Role};
use davit_host::drive::{Blank, Origin};
use uuid::Uuid;

use super::Context;
use super::paths::{Admitted, Content};
use crate::plan::Violations;
use crate::state::record::{DriveRecord, Locator};

/// Formats one drive.
pub struct FormatStep {
    pub locator: Locator,
    pub target: FormatTarget,
    pub label: Label,
}

pub enum FormatTarget {
    Path(Blank),
    Pcie(PlannedDrive),
}

impl FormatStep {
    pub fn origin(&self) -> Origin {
        match &self.target {
            FormatTarget::Path(blank) => blank.origin(),
            FormatTarget::Pcie(_) => Origin::UnusedSpace,
        }
    }
}

/// The node whose PCIe drives a plan adopts.
pub(super) fn adopted_node(host: &Inventory, plan: &HostPlan) -> Option<Uuid> {
    let mut adopted = plan
        .drives
        .iter()
        .filter(|drive| drive.action == DriveAction::Adopt);
    adopted.find_map(|drive| Some(ids_on(host, drive)?.0))
}

/// The node and the drive that a label names.
fn ids_on(host: &Inventory, drive: &PlannedDrive) -> Option<(Uuid, Uuid)> {
    let mut namespaces = host.controller(drive.address)?.namespaces.iter();
    match namespaces
        .find(|namespace| namespace.nsid == drive.nsid)?
        .content
    {
        DriveContent::Davit { node, drive, .. } => Some((node, drive)),
        _ => None,
    }
}

pub(super) struct Labels<'a, F> {
    pub name: &'a str,
    pub node: Uuid,
    pub context: &'a Context,
    pub violations: &'a mut Violations,
    pub new_id: F,
    pub records: Vec<DriveRecord>,
    pub formats: Vec<FormatStep>,
}

impl<F: FnMut() -> Uuid> Labels<'_, F> {
    pub fn paths(&mut self, admitted: Vec<Admitted>, plan: &HostPlan) {
        for (Admitted { kind, content, .. }, planned) in admitted.into_iter().zip(&plan.paths) {
            let locator = Locator::Path {
                kind,
                path: planned.path.clone(),
            };
            let id = match content {
                Content::Drive(id) => id,
                Content::Blank(blank) => {
                    let target = FormatTarget::Path(blank);
                    self.lay_out(&locator, target, planned.size, planned.role)
                }
            };
            self.record(id, locator, planned.size, planned.block_size);
        }
    }

    pub fn pcie(&mut self, host: &Inventory, plan: &HostPlan) {
        for drive in plan.held() {
            let locator = Locator::of(drive);
            let mut current = self.context.current_drives();
            if let Some(kept) = current.find(|kept| kept.locator == locator) {
                self.record(kept.id, locator, kept.size, kept.sector_size);
                continue;
            }
            let ids = ids_on(host, drive);
            if let Some(owner) = ids.and_then(|(node, _)| self.context.owner_of(node)) {
                let detail = format!("{locator} belongs to node {owner}; choose another drive");
                self.violations.add(Code::DriveInUse, detail);
                continue;
            }
            match ids.filter(|_| drive.action == DriveAction::Adopt) {
                Some((node, id)) if node == self.node => self.adopt(id, locator, drive),
                Some((node, _)) => self.violations.add(
                    Code::MixedNodes,
                    format!(
                        "{locator} comes from another node ({node}); add it as a node of its own"
                    ),
                ),
                None => {
                    let target = FormatTarget::Pcie(drive.clone());
                    let id = self.lay_out(&locator, target, drive.size, drive.role);
                    let sector_size = if drive.format_4k {
                        4096
                    } else {
                        drive.block_size
                    };
                    self.record(id, locator, drive.size, sector_size);
                }
            }
        }
    }

    fn adopt(&mut self, id: Uuid, locator: Locator, drive: &PlannedDrive) {
        if self.context.loaded.contains(&id) {
            let detail = format!(
                "{locator} carries the label of a drive that is being served; shut the node down before moving a drive"
            );
            self.violations.add(Code::DuplicateDrive, detail);
        }
        self.record(id, locator, drive.size, drive.block_size);
    }

    fn record(&mut self, id: Uuid, locator: Locator, size: u64, sector_size: u32) {
        if let Some(first) = self.records.iter().find(|first| first.id == id) {
            let detail = format!(
                "{locator} is a copy of {}; do not name a drive twice",
                first.locator
            );
            self.violations.add(Code::DuplicateDrive, detail);
        }
        self.records.push(DriveRecord {
            id,
            locator,
            size,
            sector_size,
        });
    }

    fn lay_out(
        &mut self,
        locator: &Locator,
        target: FormatTarget,
        size: u64,
        role: DriveRole,
    ) -> Uuid {
        let id = (self.new_id)();
        let role = match role {
            DriveRole::DataAndJournal { percent } => Role::DataAndJournal {
                journal_percent: percent,
            },
            DriveRole::DataOnly => Role::DataOnly,
            DriveRole::JournalOnly => Role::JournalOnly,
        };
        match Layout::new(size, role) {
            Ok(layout) => self.formats.push(FormatStep {
                locator: locator.clone(),
                target,
                label: Label {
                    drive: id,
                    node: self.node,
                    node_name: self.name.to_owned(),
                    cluster: None,
                    layout,
                    initialised: false,
                },
            }),
            Err(error) => self.violations.add(
                Code::InvalidField,
                format!("{locator} has an unusable `size`: {error}"),
            ),
        }
        id
    }
}
