//! The commands. A new one needs a file in `commands/`, a variant of [`Command`], and an arm in
//! [`Args::run`]. Doc comments on arguments are the text of `--help` and of the man pages.

mod attach;
mod backup;
mod drive;
mod host;
mod keys;
mod manual;
mod node;
mod pool;
mod snapshot;
mod support_bundle;
mod task;
mod thresholds;
mod top;
mod volume;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use davit_api::Name;

use crate::daemon;
use crate::error::CliError;
use crate::session::{Session, Target};

/// Turns this host's drives into NVMe/TCP volumes.
#[derive(Parser)]
#[command(name = "davit", version)]
pub struct Args {
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    /// Print a change's task instead of waiting for it
    #[arg(long, global = true)]
    no_wait: bool,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon. Its nodes keep serving after it exits
    Agent(daemon::Options),
    /// Stop every node while no agent runs. The next agent starts them again
    Halt {
        /// The agent's state folder
        #[arg(long, default_value = "/var/lib/davit", value_name = "DIR")]
        state_dir: PathBuf,
    },
    /// Start sidecars in this pod for the agent, which calls on --socket
    Launcher,
    #[command(flatten)]
    Host(host::HostCommand),
    /// Add, change, inspect and remove storage nodes
    #[command(subcommand)]
    Node(node::NodeCommand),
    /// Create, inspect and delete volumes
    #[command(subcommand)]
    Volume(volume::VolumeCommand),
    /// Take, revert to and delete snapshots
    #[command(subcommand)]
    Snapshot(snapshot::SnapshotCommand),
    /// Back volumes up to S3, and restore them
    Backup(backup::BackupArgs),
    /// Connect this host to a volume, and optionally format and mount it
    Attach(Box<attach::AttachArgs>),
    /// Unmount a volume and disconnect this host from it
    Detach {
        /// Its name, or its UUID, which needs no agent
        volume: Name,
    },
    /// Limit the space, IOPS and throughput of a group of volumes
    #[command(subcommand)]
    Pool(pool::PoolCommand),
    /// Limit how full and how overprovisioned the host may get
    #[command(subcommand)]
    Thresholds(thresholds::ThresholdsCommand),
    /// Export, import and rotate the keys that wrap the volumes' keys
    #[command(subcommand)]
    Keys(keys::KeysCommand),
    /// Add drives to nodes, inspect them and remove them
    #[command(subcommand)]
    Drive(drive::DriveCommand),
    /// List, wait for and cancel the agent's tasks
    #[command(subcommand)]
    Task(task::TaskCommand),
    /// Watch IOPS, throughput, latency and used space, by drive and volume
    Top(top::TopArgs),
    /// Pack state, logs and metrics into an archive without secrets; works while the agent is down
    SupportBundle(support_bundle::BundleArgs),
    #[command(flatten)]
    Manual(manual::ManualCommand),
}

impl Args {
    pub fn run(self) -> Result<(), CliError> {
        let socket = &self.target.socket();
        let session = &Session {
            client: self.target.client()?,
            json: self.json,
            wait: !self.no_wait,
        };
        match self.command {
            Command::Agent(options) => Ok(daemon::run(&options, socket)?),
            Command::Halt { state_dir } => Ok(daemon::halt(&state_dir, socket)?),
            Command::Launcher => Ok(daemon::launcher(socket)?),
            Command::Host(command) => command.run(session),
            Command::Node(command) => command.run(session),
            Command::Volume(command) => command.run(session),
            Command::Snapshot(command) => command.run(session),
            Command::Backup(args) => args.run(session),
            Command::Attach(args) => args.run(session),
            Command::Detach { volume } => attach::detach(session, &volume),
            Command::Pool(command) => command.run(session),
            Command::Thresholds(command) => command.run(session),
            Command::Keys(command) => command.run(session),
            Command::Drive(command) => command.run(session),
            Command::Task(command) => command.run(session),
            Command::Top(args) => args.run(session),
            Command::SupportBundle(args) => args.run(session, socket),
            Command::Manual(command) => command.run(Self::command()),
        }
    }
}
