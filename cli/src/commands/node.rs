//! `davit node`.

use clap::Subcommand;
use davit_api::{EditKind, Name};
use davit_client::routes;
use serde_json::{Value, json};

use crate::error::CliError;
use crate::flags::SpecArgs;
use crate::render;
use crate::session::{Session, block_on};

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
        /// Kill its sidecar at once, and run no hook
        #[arg(long)]
        force: bool,
    },
    /// Restart a node, or start one that is shut down
    Restart {
        name: Name,
        /// Kill its sidecar at once, and run no hook
        #[arg(long)]
        force: bool,
    },
    /// Keep new volumes off a node; it goes on serving those that it has
    Suspend { name: Name },
    /// Let a suspended node take new volumes again
    Resume { name: Name },
    /// Keep the agent from starting, killing or repairing a node automatically
    Freeze { name: Name },
    /// Supervise a frozen node again
    Thaw { name: Name },
    /// Leave a note for whoever is on call, or with no text remove it
    Comment { name: Name, text: Vec<String> },
    /// Restart a node on the sidecar program that is installed beside the agent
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

#[derive(clap::Args)]
pub struct EditArgs {
    name: Name,
    #[command(flatten)]
    spec: SpecArgs,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl NodeCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        let change = |call| session.change(call, render::node);
        match self {
            Self::Add(args) => args.run(session, EditKind::Create),
            Self::Set(args) => args.run(session, EditKind::Set),
            Self::Apply(args) => args.run(session, EditKind::Apply),
            Self::List => session.show(routes::list_nodes(), |it| render::nodes(&it)),
            Self::Show { name } => session.show(routes::get_node(&name), render::node),
            Self::Delete { name, force } => {
                let call = routes::delete_node(&name).force(force);
                session.delete(call, &format!("node {name}"))
            }
            Self::Shutdown { name, force } => change(routes::shut_down_node(&name).force(force)),
            Self::Restart { name, force } => change(routes::restart_node(&name).force(force)),
            Self::Suspend { name } => change(routes::suspend_node(&name)),
            Self::Resume { name } => change(routes::resume_node(&name)),
            Self::Freeze { name } => change(routes::freeze_node(&name)),
            Self::Thaw { name } => change(routes::thaw_node(&name)),
            Self::Comment { name, text } => change(routes::comment_node(&name, text.join(" "))),
            Self::Upgrade { name } => change(routes::upgrade_node(&name)),
            Self::Rollback { name } => change(routes::roll_back_node(&name)),
            Self::Logs { name, lines } => {
                let log = block_on(session.client.send_raw(routes::node_logs(&name, lines)))??;
                let log = String::from_utf8_lossy(&log);
                session.print(Vec::from_iter(log.lines()), |lines| lines.join("\n"))
            }
        }
    }
}

impl EditArgs {
    fn run(self, session: &Session, kind: EditKind) -> Result<(), CliError> {
        let fields = self.spec.read()?;
        if fields == json!({}) && matches!(kind, EditKind::Set) {
            return Err(CliError::Missing(
                "a flag or a file that says what to change",
            ));
        }
        edit(session, &self.name, kind, &fields, self.dry_run)
    }
}

pub fn edit(
    session: &Session,
    node: &Name,
    kind: EditKind,
    fields: &Value,
    dry_run: bool,
) -> Result<(), CliError> {
    match dry_run {
        true => session.show(routes::plan_edit(node, kind, fields), render::plan),
        false => session.change(routes::edit_node(node, kind, fields), render::node),
    }
}
