//! `davit drive`.

use clap::Subcommand;
use davit_api::{EditKind, Name};
use davit_client::routes;
use serde_json::json;
use uuid::Uuid;

use super::node::edit;
use crate::error::CliError;
use crate::flags::{DriveArgs, given_fields};
use crate::render;
use crate::session::Session;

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
