//! The grammar of the command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use davit_api::Name;
use uuid::Uuid;

use super::attach::AttachArgs;
use super::backups::BackupArgs;
use super::bundle::BundleArgs;
use super::host::HostCommand;
use super::keys::KeysCommand;
use super::manual::ManualCommand;
use super::policy::{PoolCommand, ThresholdsCommand};
use super::snapshots::SnapshotCommand;
use super::spec::{DriveArgs, SpecArgs};
use super::target::Target;
use super::top::TopArgs;
use super::volumes::VolumeCommand;

/// Turns this host's drives into NVMe/TCP volumes.
#[derive(Parser)]
#[command(name = "davit", version)]
pub struct Args {
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    pub json: bool,
    /// Print a change's task instead of waiting for it
    #[arg(long, global = true)]
    pub no_wait: bool,
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon. Its nodes go on serving when it ends
    Agent(AgentArgs),
    /// Stop every node while no agent runs. The next agent starts them again
    Halt {
        /// The agent's state folder
        #[arg(long, default_value = "/var/lib/davit", value_name = "DIR")]
        state_dir: PathBuf,
    },
    /// Start sidecars in this pod for the agent, which calls on --socket
    Launcher,
    #[command(flatten)]
    Host(HostCommand),
    /// Add, change, inspect and remove storage nodes
    #[command(subcommand)]
    Node(NodeCommand),
    /// Create, inspect and delete volumes
    #[command(subcommand)]
    Volume(VolumeCommand),
    /// Take, revert to and delete snapshots
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Back volumes up to S3, and restore them
    Backup(BackupArgs),
    /// Connect this host to a volume, and perhaps format and mount it
    Attach(Box<AttachArgs>),
    /// Unmount a volume and disconnect this host from it
    Detach {
        /// Its name, or its UUID, which needs no agent
        volume: Name,
    },
    /// Bound the space and speed of a group of volumes
    #[command(subcommand)]
    Pool(PoolCommand),
    /// Bound how full and how overbooked the host may get
    #[command(subcommand)]
    Thresholds(ThresholdsCommand),
    /// Export, import and renew the keys that wrap the volumes' keys
    #[command(subcommand)]
    Keys(KeysCommand),
    /// Add drives to nodes, inspect them and take them out
    #[command(subcommand)]
    Drive(DriveCommand),
    /// Follow and cancel the agent's work
    #[command(subcommand)]
    Task(TaskCommand),
    /// Watch IOPS, throughput, latency and fill, by drive and volume
    Top(TopArgs),
    /// Pack state, logs and metrics into an archive without secrets; works while the agent is down
    SupportBundle(BundleArgs),
    #[command(flatten)]
    Manual(ManualCommand),
}

#[derive(clap::Args)]
pub struct AgentArgs {
    /// Where the agent keeps its state and its sidecars' logs
    #[arg(long, default_value = "/var/lib/davit", value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Serve TCP too, at IP:PORT. Any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    pub listen: Option<SocketAddr>,
    /// Settings, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Admit simplyblock's control plane from this network; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = davit_agent::access::snode::parse_network)]
    pub snode_allow: Vec<ipnet::IpNet>,
    /// Where the keys that wrap volume keys are [default: the state folder's path with -keys]
    #[arg(long, value_name = "DIR")]
    pub key_dir: Option<PathBuf>,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    // A pod's manifest puts brackets round an address whose family it cannot know.
    (text
        .parse()
        .or_else(|_| text.replace(['[', ']'], "").parse()))
    .map_err(|_| "give an IP address and a port, like 127.0.0.1:5000 or [::]:5000")
}

#[derive(clap::Args)]
pub struct EditArgs {
    pub name: Name,
    #[command(flatten)]
    pub spec: SpecArgs,
    /// Print the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Add a node. One that exists is never changed
    Add(Box<EditArgs>),
    /// Change only the given fields of a node; no default applies, and a list is replaced whole
    Set(Box<EditArgs>),
    /// Add a node, or bring it to this whole spec
    Apply(Box<EditArgs>),
    /// List the nodes
    List,
    /// Show a node and its drives
    Show { name: Name },
    /// Remove a node, as its termination policy says
    Delete {
        name: Name,
        /// Erase its drives even under connected clients, whose I/O then fails
        #[arg(long)]
        force: bool,
    },
    /// Stop a node until it is restarted
    Shutdown {
        name: Name,
        /// Kill its sidecar at once, and ask no hook
        #[arg(long)]
        force: bool,
    },
    /// Start a node afresh
    Restart {
        name: Name,
        /// Kill its sidecar at once, and ask no hook
        #[arg(long)]
        force: bool,
    },
    /// Keep new volumes off a node; it goes on serving those that it has
    Suspend { name: Name },
    /// Let a suspended node take new volumes again
    Resume { name: Name },
    /// Keep the agent from starting, killing or mending a node unasked
    Freeze { name: Name },
    /// Supervise a frozen node again
    Thaw { name: Name },
    /// Leave a note for whoever is on call, or with no text remove it
    Comment { name: Name, text: Vec<String> },
    /// Restart a node on the sidecar program that lies beside the agent
    Upgrade { name: Name },
    /// Restart a node on the sidecar program that it had before its upgrade
    Rollback { name: Name },
    /// Print the end of a node's log
    Logs {
        name: Name,
        /// How many lines
        #[arg(long, short = 'n', default_value_t = 100)]
        lines: usize,
    },
}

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

#[derive(Subcommand)]
pub enum TaskCommand {
    /// List recent tasks
    List,
    /// Show a task
    Show { id: Uuid },
    /// Wait for a task, and fail if it did
    Wait { id: Uuid },
    /// Cancel a task that has changed nothing yet, an evacuation, a scrub, a backup or a restore
    Cancel { id: Uuid },
}
