//! Operations on a node, each of which is carried out once however often it is sent.

use davit_api::{Code, Name, Node, Task};
use davit_client::Method;
use davit_policy::node::{CommandState, NodeCommand};
use davit_resources::StorageNode;

use super::{Agent, Agents, CallError, Report};
use crate::names;
use crate::runtime::step;

impl Agents {
    /// `purpose` tells this order from others of its kind. `None` if the agent cannot be reached.
    pub async fn command(
        &self,
        node: &StorageNode,
        order: NodeCommand,
        purpose: &str,
    ) -> Option<CommandState> {
        let (agent, name) = (
            self.connected(&node.spec.worker_node)?,
            names::agent_node(node),
        );
        let (verb, force) = match order {
            NodeCommand::Shutdown { force } => ("shutdown", force),
            NodeCommand::Restart { force } => ("restart", force),
            NodeCommand::Suspend => ("suspend", false),
            NodeCommand::Resume => ("resume", false),
            NodeCommand::Upgrade => ("upgrade", false),
            NodeCommand::ReplaceDrive(drive) => (&*format!("drives/{drive}/replace"), false),
        };
        let id = names::derive(&[purpose, name.as_str(), verb]);
        let force = if force { "&force=true" } else { "" };
        let path = format!("/v1/nodes/{name}/{verb}?id={id}&wait=false{force}");
        match agent.call::<Task>(Method::POST, &path, None).await {
            Ok(task) if task.status.is_final() && !is_reported(&agent, &name).await => {
                Some(CommandState::Running)
            }
            Ok(Task {
                error: Some(problem),
                ..
            }) => Some(CommandState::Failed(problem.detail)),
            Ok(task) if task.status.is_final() => Some(CommandState::Done),
            Ok(_) => {
                step::done(format_args!("ordering {verb} of {name}"));
                Some(CommandState::Running)
            }
            Err(CallError::Refused(problem))
                if !matches!(problem.code, Code::Busy | Code::Interrupted) =>
            {
                Some(CommandState::Failed(problem.detail))
            }
            Err(error) => {
                tracing::warn!(node = %name, "cannot order {verb}: {error}");
                None
            }
        }
    }
}

/// An agent's answer can overtake its events, and the report would then show the node as it was
/// before the order or in the middle of it.
async fn is_reported(agent: &Agent, name: &Name) -> bool {
    let gist = |node: &Node| {
        let drives = node.drives.iter().map(|it| (it.id, it.status));
        (node.status, node.pid, Vec::from_iter(drives))
    };
    let path = format!("/v1/nodes/{name}");
    let present = match agent.call::<Node>(Method::GET, &path, None).await {
        Ok(node) => Some(gist(&node)),
        Err(error) if error.code() == Some(Code::NotFound) => None,
        Err(_) => return false,
    };
    let shows = |report: &Report| report.nodes.get(name).map(gist) == present;
    agent.until(shows).await;
    shows(&agent.report())
}
