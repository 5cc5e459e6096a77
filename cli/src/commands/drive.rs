//! `davit drive`.

use std::path::PathBuf;

use clap::Subcommand;
use davit_api::{EditKind, Name, Size};
use davit_client::routes;
use davit_host::drive::{self, CheckReport, Kind};
use serde_json::json;
use uuid::Uuid;

use super::node::edit;
use crate::error::CliError;
use crate::flags::{DriveArgs, given_fields};
use crate::render;
use crate::session::{Session, block_on};

#[derive(Subcommand)]
pub enum DriveCommand {
    /// Add drives to a node, and change nothing else
    Add {
        node: Name,
        #[command(flatten)]
        drives: Box<DriveArgs>,
        /// Print the plan and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Read all of a drive whose node is shut down, and say what is damaged; needs no agent
    Check {
        /// The drive's file or block device
        path: PathBuf,
    },
    /// List the drives of one node or of all
    List { node: Option<Name> },
    /// Put a blank drive in the place of an empty or dead one, by default under the same name
    Replace {
        node: Name,
        id: Uuid,
        #[command(flatten)]
        drives: Box<DriveArgs>,
    },
    /// Take an empty or dead drive out of its node
    #[command(visible_alias = "delete")]
    Remove {
        node: Name,
        id: Uuid,
        /// First move its volumes to the node's other drives, while they stay in use
        #[arg(long)]
        evacuate: bool,
    },
}

impl DriveCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let table = |drives: Vec<_>| render::drives(&drives);
        match self {
            Self::Add {
                node,
                drives,
                dry_run,
            } => {
                let fields = given_fields(&drives)?.into();
                edit(session, &node, EditKind::AddDrives, &fields, dry_run)
            }
            Self::Check { path } => check(session, path),
            Self::List { node: Some(node) } => session.show(routes::list_drives(&node), table),
            Self::List { node: None } => {
                let nodes = session.send(routes::list_nodes())?;
                let drives = Vec::from_iter(nodes.iter().flat_map(|node| &node.drives));
                session.print_response(json!(drives), table)
            }
            Self::Replace { node, id, drives } => {
                let call = routes::replace_drive(&node, id, &given_fields(&drives)?.into());
                session.change(call, render::node)
            }
            Self::Remove { node, id, evacuate } => {
                let call = routes::remove_drive(&node, id, evacuate);
                session.delete(call, &format!("drive {id} from node {node}"))
            }
        }
    }
}

fn check(session: &Session, path: PathBuf) -> Result<(), CliError> {
    let kind = match path.is_file() {
        true => Kind::File,
        false => Kind::BlockDevice,
    };
    let report = block_on(drive::check(&path, kind))?;
    let report = report.map_err(|error| CliError::Check(path, error))?;
    session.print_response(serde_json::to_value(&report)?, report_text)?;
    report.is_sound().then_some(()).ok_or(CliError::Damaged)
}

fn report_text(report: CheckReport) -> String {
    let mut lines = vec![format!("Read {} volumes and snapshots.", report.checked)];
    lines.extend(report.is_sound().then(|| "Nothing is damaged.".to_owned()));
    for image in &report.damaged {
        let name = image.name.as_deref().unwrap_or("deleted data");
        let line = |it: &std::ops::Range<u64>| {
            let (length, name) = (Size(it.end - it.start), name.escape_debug());
            format!("{name}: {length} at byte {} cannot be read.", it.start)
        };
        lines.extend(image.bytes.iter().map(line));
    }
    let structures = report.damaged_metadata.iter();
    lines.extend(structures.map(|it| format!("The drive's {it} is damaged.")));
    if let pages @ 1.. = report.repairable_pages {
        lines.push(format!(
            "{pages} damaged pages of metadata have a sound copy."
        ));
    }
    if let bytes @ 1.. = report.leaked_bytes {
        lines.push(format!("{} can no longer be freed.", Size(bytes)));
    }
    lines.join("\n")
}
