//! What becomes of each drive: kept, adopted, formatted or let go.

use std::path::{Path, PathBuf};

use davit_api::{Code, DriveAction, NodeSpec, PlannedDrive, Reason};
use davit_format::{Label, Layout, Role};
use davit_host::drive::{Blank, DriveError, Found, Geometry, Identity, Labelled, Origin};
use uuid::Uuid;

use super::observe::Candidate;
use super::{Context, Obstacles};
use crate::node::record::DriveRecord;

pub struct Formatting {
    pub path: PathBuf,
    pub blank: Blank,
    pub label: Label,
}

#[derive(Default)]
pub(super) struct Drives {
    pub records: Vec<DriveRecord>,
    pub formattings: Vec<Formatting>,
    pub summary: Vec<PlannedDrive>,
}

pub fn drive_reason(path: &Path, error: &DriveError) -> Reason {
    let code = match error {
        DriveError::Foreign(_) | DriveError::UnknownFile(_) => Code::ForeignData,
        DriveError::InUse(_) => Code::DriveInUse,
        DriveError::Label(_) => Code::UnreadableLabel,
        _ => Code::DriveUnusable,
    };
    Reason {
        code,
        detail: format!("{} {error}", path.display()),
    }
}

/// The node's UUID, or else that of the node whose drives it adopts.
pub(super) fn node_uuid(context: &Context, candidates: &[Candidate]) -> Option<Uuid> {
    let current = context.current.as_ref().map(|config| config.launch.node);
    let unclaimed = |node: &Uuid| {
        context
            .others
            .iter()
            .all(|(_, other)| other.launch.node != *node)
    };
    current.or_else(|| {
        candidates
            .iter()
            .filter_map(|drive| Some(drive.label()?.node))
            .find(unclaimed)
    })
}

impl Candidate {
    fn label(&self) -> Option<&Label> {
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
    fn is_place_of(&self, drive: &DriveRecord) -> bool {
        self.places.contains(&drive.id)
    }
}

pub(super) struct Planner<'a> {
    name: &'a str,
    node: Uuid,
    journal_percent: u8,
    context: &'a Context,
    obstacles: &'a mut Obstacles,
    drives: Drives,
}

impl<'a> Planner<'a> {
    pub fn new(
        name: &'a str,
        node: Uuid,
        spec: &NodeSpec,
        context: &'a Context,
        obstacles: &'a mut Obstacles,
    ) -> Self {
        let journal_percent = spec.journal_manager.percent_per_device;
        Self {
            name,
            node,
            journal_percent,
            context,
            obstacles,
            drives: Drives::default(),
        }
    }

    pub fn plan(mut self, candidates: Vec<Candidate>, mut new_id: impl FnMut() -> Uuid) -> Drives {
        if candidates.is_empty() {
            self.obstacles.add(
                Code::InvalidField,
                "a node needs a drive; give `deviceFiles` or `blockDevices`",
            );
        }
        if !(1..=50).contains(&self.journal_percent) {
            self.obstacles.add(
                Code::InvalidField,
                "`journalManager.percentPerDevice` must be 1 to 50",
            );
            self.journal_percent = 1;
        }
        let labelled: Vec<_> = candidates
            .iter()
            .filter_map(|drive| Some(drive.label()?.drive))
            .collect();
        for (index, candidate) in candidates.iter().enumerate() {
            if let Err(reason) = self
                .admit(candidate, &candidates[..index])
                .and_then(|()| self.decide(candidate, &labelled, &mut new_id))
            {
                self.obstacles.0.push(reason);
            }
        }
        self.drop_the_rest(&labelled);
        self.drives
    }

    /// The checks that hold whatever is on the drive.
    fn admit(&self, candidate: &Candidate, earlier: &[Candidate]) -> Result<(), Reason> {
        let refuse = |code, what: &str| Err(refusal(candidate, code, what));
        if !candidate.path.is_absolute() {
            return refuse(
                Code::InvalidField,
                "is not an absolute `path`; start it with /",
            );
        }
        if candidate.in_state_folder {
            return refuse(
                Code::DriveUnusable,
                "is among the agent's own files; put it elsewhere",
            );
        }
        if let Some(first) = earlier.iter().find(|first| first.is_same_as(candidate)) {
            let what = format!(
                "is the same drive as {}, or a copy of it; do not name a drive twice",
                first.path.display()
            );
            return refuse(Code::DuplicateDrive, &what);
        }
        let owner = self
            .context
            .others
            .iter()
            .find(|(_, other)| match candidate.label() {
                Some(label) => label.node == other.launch.node,
                None => other
                    .drives
                    .iter()
                    .any(|drive| candidate.is_place_of(drive)),
            });
        match owner {
            Some((name, _)) => refuse(
                Code::DriveInUse,
                &format!("belongs to node {name}; choose another drive"),
            ),
            None => Ok(()),
        }
    }

    fn decide(
        &mut self,
        candidate: &Candidate,
        labelled: &[Uuid],
        new_id: impl FnOnce() -> Uuid,
    ) -> Result<(), Reason> {
        let mut current = self
            .context
            .current
            .iter()
            .flat_map(|config| &config.drives);
        let had_here =
            current.find(|drive| !labelled.contains(&drive.id) && candidate.is_place_of(drive));
        match (&candidate.found, had_here) {
            (Ok(Found::Ours(ours)), _) if ours.label.node == self.node => {
                self.take_labelled(candidate, ours)
            }
            // Gone or replaced. Its volumes wait for it, so nothing is made in its place.
            (_, Some(drive)) => {
                self.take(
                    DriveRecord {
                        path: candidate.path.clone(),
                        ..drive.clone()
                    },
                    DriveAction::Keep,
                );
                Ok(())
            }
            (Ok(Found::Ours(Labelled { label, .. })), None) => {
                let what = format!(
                    "comes from another node, {:?} ({}); add it as a node of its own",
                    label.node_name, label.node
                );
                Err(refusal(candidate, Code::MixedNodes, &what))
            }
            (Ok(Found::Blank(blank)), None) => self.take_blank(candidate, blank, new_id()),
            (Err(error), None) => Err(drive_reason(&candidate.path, error)),
        }
    }

    fn take_labelled(&mut self, candidate: &Candidate, ours: &Labelled) -> Result<(), Reason> {
        let (id, size) = (ours.label.drive, ours.geometry.size);
        if let Some(error) = &candidate.held {
            return Err(drive_reason(&candidate.path, error));
        }
        let known = self
            .context
            .current
            .as_ref()
            .and_then(|config| config.drive(id));
        if candidate
            .wished_size
            .is_some_and(|wished| wished != size && known.is_none_or(|drive| drive.size != wished))
        {
            let what = format!(
                "has {size} bytes, and a drive cannot be resized; give that `size` or none"
            );
            return Err(refusal(candidate, Code::InvalidField, &what));
        }
        if let Some(drive) = known.filter(|drive| !candidate.is_place_of(drive))
            && self.context.loaded.contains(&id)
        {
            let what = format!(
                "carries the label of {}, which is being served; shut the node down before moving a drive",
                drive.path.display()
            );
            return Err(refusal(candidate, Code::DuplicateDrive, &what));
        }
        let action = if known.is_some() {
            DriveAction::Keep
        } else {
            DriveAction::Adopt
        };
        self.take(record(id, candidate, ours.geometry), action);
        Ok(())
    }

    fn take_blank(&mut self, candidate: &Candidate, blank: &Blank, id: Uuid) -> Result<(), Reason> {
        let role = Role::DataAndJournal {
            journal_percent: self.journal_percent,
        };
        let layout = Layout::new(blank.geometry().size, role).map_err(|error| {
            refusal(
                candidate,
                Code::InvalidField,
                &format!("has an unusable `size`: {error}"),
            )
        })?;
        let label = Label {
            drive: id,
            node: self.node,
            node_name: self.name.to_owned(),
            cluster: None,
            layout,
            initialised: false,
        };
        let action = if blank.origin() == Origin::Nothing {
            DriveAction::Create
        } else {
            DriveAction::Format
        };
        self.take(record(id, candidate, blank.geometry()), action);
        self.drives.formattings.push(Formatting {
            path: candidate.path.clone(),
            blank: blank.clone(),
            label,
        });
        Ok(())
    }

    fn take(&mut self, drive: DriveRecord, action: DriveAction) {
        self.drives.summary.push(summary(&drive, action));
        self.drives.records.push(drive);
    }

    fn drop_the_rest(&mut self, labelled: &[Uuid]) {
        for drive in self
            .context
            .current
            .iter()
            .flat_map(|config| &config.drives)
        {
            if labelled.contains(&drive.id)
                || self.drives.records.iter().any(|kept| kept.id == drive.id)
            {
                continue;
            }
            match self.context.volumes.get(&drive.id) {
                None => self.drives.summary.push(summary(drive, DriveAction::Remove)),
                Some(count) => self.obstacles.add(
                    Code::DriveNotEmpty,
                    format!("{} holds {count} of the node's volumes; keep it in the spec, or delete them first", drive.path.display()),
                ),
            }
        }
    }
}

fn refusal(candidate: &Candidate, code: Code, what: &str) -> Reason {
    Reason {
        code,
        detail: format!("{} {what}", candidate.path.display()),
    }
}

fn record(
    id: Uuid,
    candidate: &Candidate,
    Geometry { size, sector_size }: Geometry,
) -> DriveRecord {
    DriveRecord {
        id,
        kind: candidate.kind,
        path: candidate.path.clone(),
        size,
        sector_size,
    }
}

fn summary(drive: &DriveRecord, action: DriveAction) -> PlannedDrive {
    PlannedDrive {
        path: drive.path.clone(),
        size: drive.size,
        block_size: drive.sector_size,
        action,
    }
}
