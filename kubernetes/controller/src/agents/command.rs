//! Commands to a node, each of which is carried out once however often it is sent.

use davit_api::{Code, Name, Node, Task};
use davit_client::routes;
use davit_policy::node::{CommandState, NodeCommand};
use davit_resources::StorageNode;
use serde_json::json;

use super::{Agent, Agents, CallError, Report};
use crate::names;
use crate::runtime::step;

impl Agents {
    /// `purpose` tells this command from others of its kind. `None` if the agent cannot be reached.
    pub async fn command(
        &self,
        node: &StorageNode,
        command: NodeCommand,
        purpose: &str,
    ) -> Option<CommandState> {
        let agent = self.connected(&node.spec.worker_node)?;
        let name = names::agent_node(node);
        // The verb is part of the task's id, which must outlast an upgrade of the controller.
        let (verb, call) = match command {
            NodeCommand::Shutdown { force } => {
                ("shutdown", routes::shut_down_node(&name).force(force))
            }
            NodeCommand::Restart { force } => ("restart", routes::restart_node(&name).force(force)),
            NodeCommand::Suspend => ("suspend", routes::suspend_node(&name)),
            NodeCommand::Resume => ("resume", routes::resume_node(&name)),
            NodeCommand::Upgrade => ("upgrade", routes::upgrade_node(&name)),
            NodeCommand::ReplaceDrive(drive) => (
                &*format!("drives/{drive}/replace"),
                routes::replace_drive(&name, drive, &json!({})),
            ),
        };
        let id = names::derive(&[purpose, name.as_str(), verb]);
        match agent.send(call.task_id(id).no_wait()).await {
            Ok(task) if task.status.is_final() && !is_reported(&agent, &name).await => {
                Some(CommandState::Running)
            }
            Ok(Task {
                error: Some(problem),
                ..
            }) => Some(CommandState::Failed(problem.detail)),
            Ok(task) if task.status.is_final() => Some(CommandState::Done),
            Ok(_) => {
                step::done(format_args!("sending {verb} to {name}"));
                Some(CommandState::Running)
            }
            Err(CallError::Refused(problem))
                if !matches!(problem.code, Code::Busy | Code::Interrupted) =>
            {
                Some(CommandState::Failed(problem.detail))
            }
            Err(error) => {
                tracing::warn!(node = %name, "cannot send {verb}: {error}");
                None
            }
        }
    }
}

/// An agent's answer can overtake its events, and the report would then show the node as it was
/// before the command or in the middle of it.
async fn is_reported(agent: &Agent, name: &Name) -> bool {
    let summary = |node: &Node| {
        let drives = node.drives.iter().map(|it| (it.id, it.status));
        (node.status, node.pid, Vec::from_iter(drives))
    };
    let present = match agent.send(routes::get_node(name)).await {
        Ok(node) => Some(summary(&node)),
        Err(error) if error.code() == Some(Code::NotFound) => None,
        Err(_) => return false,
    };
    let shows = |report: &Report| report.nodes.get(name).map(summary) == present;
    agent.until(shows).await;
    shows(&agent.report())
}
