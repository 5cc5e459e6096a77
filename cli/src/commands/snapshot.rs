//! `davit snapshot`.

use clap::Subcommand;
use davit_api::{Name, Size, Snapshot, wire_name};
use davit_client::routes;

use crate::error::CliError;
use crate::render::{self, Column, table};
use crate::session::Session;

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
        /// Proceed even if clients are connected; their I/O then fails
        #[arg(long)]
        force: bool,
    },
    /// Delete a snapshot; its volume and its clones keep their data
    Delete { volume: Name, name: Name },
}

impl SnapshotCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let one = |snapshot| snapshots(vec![snapshot]);
        match self {
            Self::Create { volume, name } => {
                session.change(routes::put_snapshot(volume, name).create_only(), one)
            }
            Self::List { volume } => {
                let call = volume.map_or_else(routes::list_snapshots, routes::list_snapshots_of);
                session.show(call, snapshots)
            }
            Self::Show { volume, name } => session.show(routes::get_snapshot(volume, name), one),
            Self::Revert {
                volume,
                name,
                force,
            } => session.change(routes::revert(volume, name).force(force), render::volume),
            Self::Delete { volume, name } => {
                let call = routes::delete_snapshot(&volume, &name);
                session.delete(call, &format!("snapshot {name} of volume {volume}"))
            }
        }
    }
}

fn snapshots(snapshots: Vec<Snapshot>) -> String {
    let columns: &[Column<Snapshot>] = &[
        ("VOLUME", |it| it.volume.clone()),
        ("NAME", |it| it.name.clone()),
        ("STATUS", |it| wire_name(it.status)),
        ("SIZE", |it| Size(it.size).to_string()),
        ("USED", |it| Size(it.used).to_string()),
        ("UUID", |it| it.uuid.to_string()),
        ("RECLAIMABLE", |it| {
            it.reclaimable.map_or("-".into(), |it| Size(it).to_string())
        }),
    ];
    table(&snapshots, columns)
}
