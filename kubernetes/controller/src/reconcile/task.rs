//! Task: a view of what the agents of a cluster are doing, and of what has failed.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{self as api, Operation, TaskStatus, wire_name};
use davit_client::routes;
use davit_policy::{Cause, Outcome, Reason, shortened};
use davit_resources::{Task, TaskEntry, TaskSpec};
use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::agents::{Agent, Subject, is_routine};
use crate::runtime::{Draft, READY, Reconciler, Result, SUPPORTED, Trigger, trigger_all};
use crate::state::Context;

const MOST_ENTRIES: usize = 100;
/// Each reconcile asks every agent, so bursts are taken together.
const DEBOUNCE: Duration = Duration::from_millis(500);

pub struct Tasks(pub Arc<Context>);

impl Reconciler<Task> for Tasks {
    fn triggers(&self) -> Vec<Trigger<Task>> {
        let changes =
            (self.0.agents).changes_to(|it| matches!(it, Subject::Task | Subject::Connection));
        vec![
            trigger_all(&self.0.tasks, changes),
            trigger_all(&self.0.tasks, self.0.clusters.changes()),
        ]
    }

    async fn reconcile(&self, view: Arc<Task>) -> Result<Outcome> {
        let context = &*self.0;
        let cluster = context.find_cluster(&*view, &view.spec.cluster_name);
        let workers = Vec::from_iter(cluster.iter().flat_map(|it| context.workers_of(it)));
        let agents: Vec<_> = workers.iter().map(|it| context.agent(it)).collect();
        if agents.iter().flatten().any(|it| it.report().is_pending()) {
            return Ok(Outcome::Done);
        }
        let answers = join_all(agents.into_iter().map(tasks_of)).await;
        let silent = workers.iter().zip(&answers).filter(|it| it.1.is_none());
        let silent = Vec::from_iter(silent.map(|it| it.0.as_str())).join(", ");
        let partial = (!silent.is_empty()).then(|| {
            Reason::AgentUnreachable.because(format!("the agents on {silent} do not answer"))
        });

        let mut draft = Draft::new(&context.tasks, (*view).clone());
        let tasks = answers.into_iter().flatten().flatten().collect();
        draft.status.observed_generation = view.metadata.generation;
        draft.status.tasks = entries(tasks, view.spec.task_id.as_deref());
        draft.set_condition(READY, cluster.err().or(partial).as_ref());
        draft.set_condition(SUPPORTED, unsupported(&view.spec).as_ref());
        draft.save().await?;
        tokio::time::sleep(DEBOUNCE).await;
        Ok(Outcome::Done)
    }
}

async fn tasks_of(agent: Option<Arc<Agent>>) -> Option<Vec<api::Task>> {
    agent?.send(routes::list_tasks()).await.ok()
}

/// The newest first.
fn entries(mut tasks: Vec<api::Task>, only: Option<&str>) -> Vec<TaskEntry> {
    let only = only.map(str::trim).filter(|id| !id.is_empty());
    tasks.retain(|task| match only {
        Some(id) => id.parse() == Ok(task.id),
        None if is_routine(task) => false,
        None => !matches!(task.status, TaskStatus::Succeeded | TaskStatus::Cancelled),
    });
    tasks.sort_by_key(|task| (Reverse(task.created_ms), task.id));
    tasks.iter().take(MOST_ENTRIES).map(entry).collect()
}

fn entry(task: &api::Task) -> TaskEntry {
    let state = match task.status {
        TaskStatus::Pending => "new",
        TaskStatus::Running => "running",
        _ => "done",
    };
    let outcome = (task.error.as_ref()).map_or_else(|| wire_name(task.status), ToString::to_string);
    let started = Timestamp::from_second((task.created_ms / 1000).cast_signed());
    TaskEntry {
        uuid: Some(task.id.to_string()),
        task_type: Some(kind(task.operation)),
        task_status: Some(state.to_owned()),
        task_result: Some(shortened(&format!("{}: {outcome}", task.target))),
        canceled: Some(task.status == TaskStatus::Cancelled),
        started_at: started.ok().map(Time),
        ..TaskEntry::default()
    }
}

fn kind(operation: Operation) -> String {
    let published = match operation {
        Operation::PutNode => "node_add",
        Operation::DeleteNode => "node_removal",
        Operation::RestartNode => "node_restart",
        Operation::ShutdownNode => "node_shutdown",
        Operation::EvacuateDrive => "device_migration",
        other => return wire_name(other),
    };
    published.to_owned()
}

fn unsupported(spec: &TaskSpec) -> Option<Cause> {
    davit_policy::unsupported(&[(spec.subtasks == Some(true), "tasks have no `subtasks`")])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn subtasks_are_named_as_without_effect() {
        let cause = |subtasks: bool| {
            let spec = json!({"clusterName": "c", "subtasks": subtasks});
            unsupported(&serde_json::from_value(spec).unwrap())
        };
        assert_eq!(cause(false), None);
        assert!(cause(true).unwrap().message.contains("`subtasks`"));
    }
}
