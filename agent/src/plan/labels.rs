//! The id of each drive that a node gets, and the labels that are to be written.

use davit_api::Code;
use davit_api::host_plan::{DriveAction, DriveRole, HostPlan, PlannedDrive};
use davit_api::inventory::{DriveContent, Inventory};
use davit_format::{Label, Layout, Role};
use davit_host::drive::{Blank, Origin};
use uuid::Uuid;

use super::paths::{Admitted, Content};
use super::{Context, Obstacles};
use crate::node::record::{DriveRecord, Place};

pub struct Formatting {
    pub place: Place,
    pub medium: Medium,
    pub label: Label,
}

pub enum Medium {
    Path(Blank),
    Pcie(PlannedDrive),
}

impl Formatting {
    pub fn origin(&self) -> Origin {
        match &self.medium {
            Medium::Path(blank) => blank.origin(),
            Medium::Pcie(_) => Origin::UnusedSpace,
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
    name: &'a str,
    node: Uuid,
    context: &'a Context,
    obstacles: &'a mut Obstacles,
    new_id: F,
    records: Vec<DriveRecord>,
    formattings: Vec<Formatting>,
}

impl<'a, F: FnMut() -> Uuid> Labels<'a, F> {
    pub fn new(
        name: &'a str,
        node: Uuid,
        context: &'a Context,
        obstacles: &'a mut Obstacles,
        new_id: F,
    ) -> Self {
        Self {
            name,
            node,
            context,
            obstacles,
            new_id,
            records: Vec::new(),
            formattings: Vec::new(),
        }
    }

    pub fn paths(&mut self, admitted: Vec<Admitted>, plan: &HostPlan) {
        for (Admitted { kind, content, .. }, planned) in admitted.into_iter().zip(&plan.paths) {
            let place = Place::Path {
                kind,
                path: planned.path.clone(),
            };
            let id = match content {
                Content::Drive(id) => id,
                Content::Blank(blank) => {
                    self.lay_out(&place, Medium::Path(blank), planned.size, planned.role)
                }
            };
            self.record(id, place, planned.size, planned.block_size);
        }
    }

    pub fn pcie(&mut self, host: &Inventory, plan: &HostPlan) {
        for drive in plan.held() {
            let place = Place::of(drive);
            if let Some(kept) = self
                .context
                .current_drives()
                .find(|kept| kept.place == place)
            {
                self.record(kept.id, place, kept.size, kept.sector_size);
                continue;
            }
            let ids = ids_on(host, drive);
            if let Some(owner) = ids.and_then(|(node, _)| self.context.owner_of(node)) {
                self.obstacles.add(
                    Code::DriveInUse,
                    format!("{place} belongs to node {owner}; choose another drive"),
                );
                continue;
            }
            match ids.filter(|_| drive.action == DriveAction::Adopt) {
                Some((node, id)) if node == self.node => self.adopt(id, place, drive),
                Some((node, _)) => self.obstacles.add(
                    Code::MixedNodes,
                    format!(
                        "{place} comes from another node ({node}); add it as a node of its own"
                    ),
                ),
                None => {
                    let id =
                        self.lay_out(&place, Medium::Pcie(drive.clone()), drive.size, drive.role);
                    let sector_size = if drive.format_4k {
                        4096
                    } else {
                        drive.block_size
                    };
                    self.record(id, place, drive.size, sector_size);
                }
            }
        }
    }

    pub fn finish(self) -> (Vec<DriveRecord>, Vec<Formatting>) {
        (self.records, self.formattings)
    }

    fn adopt(&mut self, id: Uuid, place: Place, drive: &PlannedDrive) {
        if self.context.loaded.contains(&id) {
            self.obstacles.add(
                Code::DuplicateDrive,
                format!("{place} carries the label of a drive that is being served; shut the node down before moving a drive"),
            );
        }
        self.record(id, place, drive.size, drive.block_size);
    }

    fn record(&mut self, id: Uuid, place: Place, size: u64, sector_size: u32) {
        if let Some(first) = self.records.iter().find(|first| first.id == id) {
            let detail = format!(
                "{place} is a copy of {}; do not name a drive twice",
                first.place
            );
            self.obstacles.add(Code::DuplicateDrive, detail);
        }
        self.records.push(DriveRecord {
            id,
            place,
            size,
            sector_size,
        });
    }

    fn lay_out(&mut self, place: &Place, medium: Medium, size: u64, role: DriveRole) -> Uuid {
        let id = (self.new_id)();
        let role = match role {
            DriveRole::DataAndJournal { percent } => Role::DataAndJournal {
                journal_percent: percent,
            },
            DriveRole::DataOnly => Role::DataOnly,
            DriveRole::JournalOnly => Role::JournalOnly,
        };
        match Layout::new(size, role) {
            Ok(layout) => self.formattings.push(Formatting {
                place: place.clone(),
                medium,
                label: Label {
                    drive: id,
                    node: self.node,
                    node_name: self.name.to_owned(),
                    cluster: None,
                    layout,
                    initialised: false,
                },
            }),
            Err(error) => self.obstacles.add(
                Code::InvalidField,
                format!("{place} has an unusable `size`: {error}"),
            ),
        }
        id
    }
}
