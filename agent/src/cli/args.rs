//! The grammar of the command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Parser, Subcommand};
use davit_api::{HostNqn, Name, Size};
use uuid::Uuid;

use super::bundle::BundleArgs;
use super::host::HostCommand;
use super::manual::ManualCommand;
use super::spec::SpecArgs;
use super::target::Target;
use super::top::TopArgs;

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
    #[command(flatten)]
    Host(HostCommand),
    /// Add, inspect and remove storage nodes
    #[command(subcommand)]
    Node(NodeCommand),
    /// Create, inspect and delete volumes
    #[command(subcommand)]
    Volume(VolumeCommand),
    /// Inspect drives, and take them out of their nodes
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
    #[arg(long, hide = true)]
    snode_allow: Option<String>,
    #[arg(long, hide = true)]
    key_dir: Option<PathBuf>,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    text.parse()
        .map_err(|_| "give an IP address and a port, like 127.0.0.1:5000 or [::]:5000")
}

impl AgentArgs {
    pub fn unsupported(&self) -> Option<&'static str> {
        let given = [
            ("snode-allow", self.snode_allow.is_some()),
            ("key-dir", self.key_dir.is_some()),
        ];
        given
            .into_iter()
            .find_map(|(flag, given)| given.then_some(flag))
    }
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Add a node, or bring it to this spec
    #[command(visible_alias = "apply")]
    Add {
        name: Name,
        #[command(flatten)]
        spec: Box<SpecArgs>,
        /// Print the plan and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// List the nodes
    List,
    /// Show a node and its drives
    Show { name: Name },
    /// Remove a node, as its termination policy says
    Delete { name: Name },
    /// Stop a node until it is restarted
    Shutdown { name: Name },
    /// Start a node afresh
    Restart { name: Name },
    /// Print the end of a node's log
    Logs {
        name: Name,
        /// How many lines
        #[arg(long, short = 'n', default_value_t = 100)]
        lines: usize,
    },
}

#[derive(Subcommand)]
pub enum VolumeCommand {
    /// Create a volume, or bring it to this wish
    Create {
        name: Name,
        /// Bytes, or a size like 10Gi
        #[arg(long)]
        size: Size,
        /// Admit this host; may be repeated
        #[arg(long = "allow-host", value_name = "NQN")]
        allowed_hosts: Vec<HostNqn>,
        /// The node to hold it [default: the one with the emptiest drive]
        #[arg(long)]
        node: Option<Name>,
    },
    /// Grow a volume
    Resize {
        name: Name,
        /// Bytes, or a size like 10Gi
        #[arg(long)]
        size: Size,
    },
    /// List the volumes
    List,
    /// Show a volume and how to connect to it
    Show { name: Name },
    /// Delete a volume and its data
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum DriveCommand {
    /// List the drives of one node or of all
    List { node: Option<Name> },
    /// Take an empty or dead drive out of its node
    #[command(visible_alias = "delete")]
    Remove { node: Name, id: Uuid },
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// List recent tasks
    List,
    /// Show a task
    Show { id: Uuid },
    /// Wait for a task, and fail if it did
    Wait { id: Uuid },
    /// Cancel a task that has changed nothing yet
    Cancel { id: Uuid },
}
