//! The command line: the daemon, and clients of its API.

mod args;
mod attach;
mod backups;
mod bundle;
mod daemon;
mod host;
mod journal;
mod keys;
mod manual;
mod policy;
mod progress;
mod render;
mod snapshots;
mod spec;
mod target;
mod top;
mod volumes;
mod yaml;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use davit_agent::sidecar::workdir;
use davit_api::{Name, Node, Problem, Task};
use davit_client::{Client, ClientError, Method};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use args::{Args, Command, DriveCommand, EditArgs, NodeCommand, TaskCommand};
use daemon::DaemonError;

#[derive(Debug, thiserror::Error)]
enum CliError {
    #[error(transparent)]
    Daemon(#[from] DaemonError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Target(#[from] target::TargetError),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error(transparent)]
    Host(#[from] davit_host::HostError),
    #[error("cannot read {0}: {1}")]
    Spec(PathBuf, String),
    #[error("this needs {0}")]
    Lacks(&'static str),
    #[error(transparent)]
    Attach(#[from] davit_attach::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Problem> for CliError {
    fn from(problem: Problem) -> Self {
        Self::Client(problem.into())
    }
}

fn main() -> ExitCode {
    // A core would hold keys and secrets. Unlike a limit, this binds a piped core handler too, and
    // ends at exec, so hooks and other children keep the host's settings.
    if let Err(error) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
        let _ = writeln!(io::stderr(), "davit: cannot turn core dumps off: {error}");
        return ExitCode::FAILURE;
    }
    let args = Args::parse();
    let json = args.json;
    let message = match run(args) {
        Ok(()) => return ExitCode::SUCCESS,
        // The reader has all that it wanted.
        Err(CliError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(CliError::Client(ClientError::Refused(problem))) if json => {
            format!("{:#}", json!(problem))
        }
        Err(error) => format!("davit: {error}"),
    };
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::FAILURE
}

fn run(args: Args) -> Result<(), CliError> {
    let session = Session {
        client: args.target.client()?,
        json: args.json,
        wait: !args.no_wait,
    };
    match args.command {
        Command::Agent(agent) => Ok(daemon::run(&daemon::Options {
            snode_allow: agent.snode_allow,
            state_dir: agent.state_dir,
            key_dir: agent.key_dir,
            socket: args.target.socket(),
            listen: agent.listen,
            config: agent.config,
        })?),
        Command::Halt { state_dir } => Ok(daemon::halt(&state_dir, &args.target.socket())?),
        Command::Launcher => Ok(daemon::launcher(&args.target.socket())?),
        Command::Manual(command) => command.run(),
        Command::Host(command) => command.run(session),
        Command::Node(command) => session.node(command),
        Command::Volume(command) => session.volume(command),
        Command::Snapshot(command) => session.snapshot(command),
        Command::Backup(backup) => session.backup(backup),
        Command::Attach(attach) => session.attach(*attach),
        Command::Detach { volume } => session.detach(&volume),
        Command::Pool(command) => session.pool(command),
        Command::Thresholds(command) => session.thresholds(command),
        Command::Keys(command) => session.keys(command),
        Command::Drive(command) => session.drive(command),
        Command::Task(command) => session.task(command),
        Command::Top(top) => top::run(&session.client, &top, args.json),
        Command::SupportBundle(bundle) => {
            workdir::keep_spares_beside(&args.target.socket())?;
            bundle::run(&session.client, bundle, args.json)
        }
    }
}

#[derive(Clone, Copy)]
enum EditCall {
    Create,
    Apply,
    Set,
    AddDrives,
}

struct Session {
    client: Client,
    json: bool,
    wait: bool,
}

impl Session {
    fn node(&self, command: NodeCommand) -> Result<(), CliError> {
        let operate = |name, operation: &str| {
            let path = format!("/v1/nodes/{name}/{operation}");
            self.change(Method::POST, &path, None, render::node)
        };
        match command {
            NodeCommand::Add(edit) => self.edit_node(EditCall::Create, &edit),
            NodeCommand::Apply(edit) => self.edit_node(EditCall::Apply, &edit),
            NodeCommand::Set(edit) => self.edit_node(EditCall::Set, &edit),
            NodeCommand::List => self.show("/v1/nodes", |nodes: Vec<_>| render::nodes(&nodes)),
            NodeCommand::Show { name } => self.show(&format!("/v1/nodes/{name}"), render::node),
            NodeCommand::Delete { name, force } => {
                let query = if force { "?force=true" } else { "" };
                self.delete(&format!("/v1/nodes/{name}{query}"), &format!("node {name}"))
            }
            NodeCommand::Shutdown { name, force } => {
                operate(name, &format!("shutdown?force={force}"))
            }
            NodeCommand::Restart { name, force } => {
                operate(name, &format!("restart?force={force}"))
            }
            NodeCommand::Suspend { name } => operate(name, "suspend"),
            NodeCommand::Resume { name } => operate(name, "resume"),
            NodeCommand::Freeze { name } => operate(name, "freeze"),
            NodeCommand::Thaw { name } => operate(name, "thaw"),
            NodeCommand::Upgrade { name } => operate(name, "upgrade"),
            NodeCommand::Rollback { name } => operate(name, "rollback"),
            NodeCommand::Comment { name, text } => self.change(
                Method::PUT,
                &format!("/v1/nodes/{name}/comment"),
                Some(&json!({"text": text.join(" ")})),
                render::node,
            ),
            NodeCommand::Logs { name, lines } => {
                let path = format!("/v1/nodes/{name}/logs?lines={lines}");
                let log = block_on(self.client.call_raw(Method::GET, &path, None))?;
                let log = String::from_utf8_lossy(&log);
                self.print(log.lines().collect(), |lines: Vec<String>| lines.join("\n"))
            }
        }
    }

    fn edit_node(&self, call: EditCall, edit: &EditArgs) -> Result<(), CliError> {
        let body = edit.spec.read()?;
        if body == json!({}) && matches!(call, EditCall::Set) {
            return Err(CliError::Lacks("a flag or a file that says what to change"));
        }
        self.send_edit(call, &edit.name, &body, edit.dry_run)
    }

    fn send_edit(
        &self,
        call: EditCall,
        node: &Name,
        body: &Value,
        dry_run: bool,
    ) -> Result<(), CliError> {
        let (method, rest, plan_of) = match call {
            EditCall::Create => (Method::PUT, "?create=true", "&call=create"),
            EditCall::Apply => (Method::PUT, "", ""),
            EditCall::Set => (Method::PATCH, "", "&call=set"),
            EditCall::AddDrives => (Method::POST, "/drives", "&call=addDrives"),
        };
        if dry_run {
            let path = format!("/v1/plan?node={node}{plan_of}");
            return self.print(self.call(Method::POST, &path, Some(body))?, render::plan);
        }
        let path = format!("/v1/nodes/{node}{rest}");
        self.change(method, &path, Some(body), render::node)
    }

    fn drive(&self, command: DriveCommand) -> Result<(), CliError> {
        let drives = match command {
            DriveCommand::Add {
                node,
                drives,
                dry_run,
            } => {
                return self.send_edit(
                    EditCall::AddDrives,
                    &node,
                    &drives.fields()?.into(),
                    dry_run,
                );
            }
            DriveCommand::Replace { node, id, drives } => {
                let path = format!("/v1/nodes/{node}/drives/{id}/replace");
                let body = drives.fields()?.into();
                return self.change(Method::POST, &path, Some(&body), render::node);
            }
            DriveCommand::Remove { node, id, evacuate } => {
                return self.delete(
                    &format!("/v1/nodes/{node}/drives/{id}?evacuate={evacuate}"),
                    &format!("drive {id} from node {node}"),
                );
            }
            DriveCommand::List { node: Some(node) } => {
                self.call(Method::GET, &format!("/v1/nodes/{node}/drives"), None)?
            }
            DriveCommand::List { node: None } => {
                let nodes: Vec<Node> =
                    serde_json::from_value(self.call(Method::GET, "/v1/nodes", None)?)?;
                nodes
                    .into_iter()
                    .flat_map(|node| node.drives)
                    .map(|drive| json!(drive))
                    .collect()
            }
        };
        self.print(drives, |drives: Vec<_>| render::drives(&drives))
    }

    fn task(&self, command: TaskCommand) -> Result<(), CliError> {
        match command {
            TaskCommand::List => self.show("/v1/tasks", |tasks: Vec<_>| render::tasks(&tasks)),
            TaskCommand::Show { id } => self.show(&format!("/v1/tasks/{id}"), render::task),
            TaskCommand::Cancel { id } => self.print(
                self.call(Method::DELETE, &format!("/v1/tasks/{id}"), None)?,
                render::task,
            ),
            TaskCommand::Wait { id } => {
                let task = self.call(Method::GET, &format!("/v1/tasks/{id}?wait=true"), None)?;
                match serde_json::from_value::<Task>(task.clone())?.error {
                    Some(problem) => Err(problem.into()),
                    None => self.print(task, render::task),
                }
            }
        }
    }

    fn show<T: DeserializeOwned>(
        &self,
        path: &str,
        render: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        self.print(self.call(Method::GET, path, None)?, render)
    }

    fn delete(&self, path: &str, what: &str) -> Result<(), CliError> {
        self.change(Method::DELETE, path, None, |()| format!("Removed {what}."))
    }

    fn change<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        render: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let answer = self.call(method, &format!("{path}{joint}wait={}", self.wait), body)?;
        if self.wait {
            self.print(answer, render)
        } else {
            self.print(answer, render::task)
        }
    }

    fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, CliError> {
        block_on(self.client.call(method, path, body))
    }

    fn print<T: DeserializeOwned>(
        &self,
        answer: Value,
        render: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        let text = if self.json {
            format!("{answer:#}")
        } else {
            render(serde_json::from_value(answer)?)
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

fn block_on<T>(call: impl Future<Output = Result<T, ClientError>>) -> Result<T, CliError> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(call)?)
}
