//! What becomes of each file and block device that a spec names: kept, adopted or formatted.

use std::fmt::Display;
use std::path::PathBuf;

use davit_api::host_plan::{DriveAction, DriveRole, PlannedPath};
use davit_api::{Code, Violation};
use davit_format::{Label, Layout, Role};
use davit_host::drive::{Blank, DriveError, Found, Geometry, Identity, Kind, Labelled, Origin};
use uuid::Uuid;

use super::Context;
use super::observe::Candidate;
use crate::plan::Violations;
use crate::state::record::DriveRecord;

pub(super) struct Admitted {
    pub kind: Kind,
    pub planned: PlannedPath,
    pub content: Content,
}

pub(super) enum Content {
    Drive(Uuid),
    Blank(Blank),
}

pub fn drive_code(error: &DriveError) -> Code {
    use DriveError::*;
    match error {
        Foreign(_) | NoConsent(_) | PartOfDrive => Code::ForeignData,
        InUse(_) => Code::DriveInUse,
        Label(_) => Code::UnreadableLabel,
        _ => Code::DriveUnusable,
    }
}

/// The node's UUID, or else that of the node whose drives it adopts.
pub(super) fn node_uuid(
    context: &Context,
    desired: Option<Uuid>,
    candidates: &[Candidate],
) -> Option<Uuid> {
    let current = context.current.as_ref().map(|config| config.launch.node);
    let mut labelled = candidates
        .iter()
        .filter_map(|drive| Some(drive.label()?.node));
    current
        .or(desired)
        .or_else(|| labelled.find(|node| context.owner_of(*node).is_none()))
}

pub(super) fn admit(
    node: Option<Uuid>,
    context: &Context,
    candidates: &[Candidate],
    erase: &[PathBuf],
    violations: &mut Violations,
) -> Vec<Admitted> {
    let labelled: Vec<_> = candidates
        .iter()
        .filter_map(|drive| Some(drive.label()?.drive))
        .collect();
    let mut admitted = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        let checked = candidate.check(context, &candidates[..index]);
        match checked.and_then(|()| candidate.decide(node, context, &labelled, erase)) {
            Ok(drive) => admitted.push(drive),
            Err(reason) => violations.0.push(reason),
        }
    }
    admitted
}

impl Candidate {
    pub(super) fn label(&self) -> Option<&Label> {
        match &self.found {
            Ok(Found::Ours(ours)) => Some(&ours.label),
            _ => None,
        }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let shared = |identity: &Identity| other.identities.contains(identity);
        let copy = self
            .label()
            .zip(other.label())
            .is_some_and(|(a, b)| a.drive == b.drive);
        self.path == other.path || self.identities.iter().any(shared) || copy
    }

    /// Whether it names the place of a recorded drive, whatever is there now.
    fn is_path_of(&self, drive: &DriveRecord) -> bool {
        self.recorded_here.contains(&drive.id)
    }

    /// The checks that hold whatever is on the drive.
    fn check(&self, context: &Context, earlier: &[Self]) -> Result<(), Violation> {
        if !self.path.is_absolute() {
            let detail = "is not an absolute `path`; start it with /";
            return self.refuse(Code::InvalidField, detail);
        }
        if self.in_state_folder {
            let detail = "is among the agent's own files; put it elsewhere";
            return self.refuse(Code::DriveUnusable, detail);
        }
        if let Some(first) = earlier.iter().find(|first| first.is_same_as(self)) {
            let what = format!(
                "is the same drive as {}, or a copy of it; do not name a drive twice",
                first.path.display()
            );
            return self.refuse(Code::DuplicateDrive, what);
        }
        let owner = context.others.iter().find(|(_, other)| match self.label() {
            Some(label) => label.node == other.launch.node,
            None => other.drives.iter().any(|drive| self.is_path_of(drive)),
        });
        match owner {
            Some((name, _)) => self.refuse(
                Code::DriveInUse,
                format!("belongs to node {name}; choose another drive"),
            ),
            None => Ok(()),
        }
    }

    fn decide(
        &self,
        node: Option<Uuid>,
        context: &Context,
        labelled: &[Uuid],
        erase: &[PathBuf],
    ) -> Result<Admitted, Violation> {
        let had_here = context
            .current_drives()
            .find(|drive| !labelled.contains(&drive.id) && self.is_path_of(drive));
        match (&self.found, had_here) {
            (Ok(Found::Ours(ours)), _) if Some(ours.label.node) == node => {
                self.take_labelled(context, ours)
            }
            // Gone or replaced. Its volumes wait for it, so nothing is made in its place.
            (_, Some(drive)) => {
                let mut earlier = context.current.iter().flat_map(|config| &config.host.paths);
                let earlier = earlier.find(|old| drive.locator.path() == Some(&old.path));
                let geometry = Geometry {
                    size: drive.size,
                    sector_size: drive.sector_size,
                };
                let role = earlier.map(|old| old.role).unwrap_or_default();
                Ok(self.take(Content::Drive(drive.id), geometry, DriveAction::Keep, role))
            }
            (Ok(Found::Ours(Labelled { label, .. })), None) => {
                let what = format!(
                    "comes from another node, {:?} ({}); add it as a node of its own",
                    label.node_name, label.node
                );
                self.refuse(Code::MixedNodes, what)
            }
            (Ok(Found::Blank(blank)), None) => match blank.origin() {
                Origin::Nothing => self.lay_out(blank.clone(), DriveAction::Create),
                _ => self.lay_out(blank.clone(), DriveAction::Format),
            },
            (Ok(Found::Used(used)), None) if erase.contains(&self.path) => {
                self.lay_out(used.consent_to_erase(), DriveAction::Erase)
            }
            (Ok(Found::Used(used)), None) => self.refuse_for(&used.refusal()),
            (Err(error), None) => self.refuse_for(error),
        }
    }

    fn take_labelled(&self, context: &Context, ours: &Labelled) -> Result<Admitted, Violation> {
        let (id, size) = (ours.label.drive, ours.geometry.size);
        if let Some(error) = &self.busy {
            return self.refuse_for(error);
        }
        let known = context.current_drives().find(|drive| drive.id == id);
        if self.desired_size.is_some_and(|desired| {
            desired != size && known.is_none_or(|drive| drive.size != desired)
        }) {
            let what = format!(
                "has {size} bytes, and a spec cannot resize it; give that `size` or none, or enlarge it first"
            );
            return self.refuse(Code::InvalidField, what);
        }
        if let Some(drive) = known.filter(|drive| !self.is_path_of(drive))
            && context.loaded.contains(&id)
        {
            let what = format!(
                "carries the label of {}, which is being served; shut the node down before moving a drive",
                drive.locator
            );
            return self.refuse(Code::DuplicateDrive, what);
        }
        let action = known.map_or(DriveAction::Adopt, |_| DriveAction::Keep);
        Ok(self.take(Content::Drive(id), ours.geometry, action, role_of(ours)))
    }

    fn lay_out(&self, blank: Blank, action: DriveAction) -> Result<Admitted, Violation> {
        if let Err(error) = Layout::new(blank.geometry().size, Role::DataOnly) {
            let detail = format!("has an unusable `size`: {error}");
            return self.refuse(Code::InvalidField, detail);
        }
        let geometry = blank.geometry();
        Ok(self.take(Content::Blank(blank), geometry, action, DriveRole::DataOnly))
    }

    fn take(
        &self,
        content: Content,
        geometry: Geometry,
        action: DriveAction,
        role: DriveRole,
    ) -> Admitted {
        let planned = PlannedPath {
            path: self.path.clone(),
            device: self.device.clone(),
            size: geometry.size,
            block_size: geometry.sector_size,
            action,
            role,
        };
        Admitted {
            kind: self.kind,
            planned,
            content,
        }
    }

    fn refuse_for<T>(&self, error: &DriveError) -> Result<T, Violation> {
        self.refuse(drive_code(error), error)
    }

    fn refuse<T>(&self, code: Code, what: impl Display) -> Result<T, Violation> {
        Err(Violation {
            code,
            detail: format!("{} {what}", self.path.display()),
        })
    }
}

fn role_of(drive: &Labelled) -> DriveRole {
    match (drive.label.layout.data, drive.label.layout.journal) {
        (None, _) => DriveRole::JournalOnly,
        (_, None) => DriveRole::DataOnly,
        (_, Some(journal)) => {
            let percent = (journal.length as f64 * 100.0 / drive.geometry.size as f64).round();
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "a share of the drive"
            )]
            DriveRole::DataAndJournal {
                percent: percent as u8,
            }
        }
    }
}
