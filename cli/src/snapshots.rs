//! `davit snapshot`.

use clap::Subcommand;
use davit_api::{Name, Size, Snapshot, wire_name};
use davit_client::Method;
use serde_json::json;

use super::{CliError, Session, render};

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Take a snapshot of a volume. If the name is taken, nothing changes
    Create { volume: Name, name: Name },
    /// List the snapshots of one volume or of all
    List { volume: Option<Name> },
    /// Show a snapshot
    Show { volume: Name, name: Name },
    /// Give a volume that has no client the content of its snapshot
    Revert {
        volume: Name,
        name: Name,
        /// Go on in spite of clients, whose I/O then fails
        #[arg(long)]
        force: bool,
    },
    /// Delete a snapshot; its volume and its clones keep their data
    Delete { volume: Name, name: Name },
}

impl Session {
    pub(super) fn snapshot(&self, command: SnapshotCommand) -> Result<(), CliError> {
        let one = |snapshot| snapshots(vec![snapshot]);
        match command {
            SnapshotCommand::Create { volume, name } => {
                let path = path(&volume, &name) + "?create=true";
                self.change(Method::PUT, &path, Some(&json!({})), one)
            }
            SnapshotCommand::List { volume: None } => self.show("/v1/snapshots", snapshots),
            SnapshotCommand::List {
                volume: Some(volume),
            } => self.show(&format!("/v1/volumes/{volume}/snapshots"), snapshots),
            SnapshotCommand::Show { volume, name } => self.show(&path(&volume, &name), one),
            SnapshotCommand::Revert {
                volume,
                name,
                force,
            } => self.change(
                Method::POST,
                &format!("{}/revert?force={force}", path(&volume, &name)),
                None,
                render::volume,
            ),
            SnapshotCommand::Delete { volume, name } => self.delete(
                &path(&volume, &name),
                &format!("snapshot {name} of volume {volume}"),
            ),
        }
    }
}

pub fn path(volume: &Name, snapshot: &Name) -> String {
    format!("/v1/volumes/{volume}/snapshots/{snapshot}")
}

fn snapshots(snapshots: Vec<Snapshot>) -> String {
    let row = |it: Snapshot| {
        [
            it.volume,
            it.name,
            wire_name(it.status),
            Size(it.size).to_string(),
            Size(it.used).to_string(),
            it.uuid.to_string(),
        ]
    };
    render::table(
        ["VOLUME", "NAME", "STATUS", "SIZE", "USED", "UUID"],
        snapshots.into_iter().map(row),
    )
}
