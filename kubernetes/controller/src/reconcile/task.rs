//! Task: a view of what the agents of a cluster are doing, and of what has failed.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{self as api, Operation, TaskStatus, wire_name};
use davit_client::Method;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{Task, TaskEntry, TaskSpec};
use futures_util::StreamExt;
use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::agents::{Subject, is_routine};
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::Error;
use crate::runtime::runner::{self, trigger_all};
use crate::state::Context;

const MOST_ENTRIES: usize = 100;
/// Each look asks every agent, so bursts are taken together.
const PAUSE: Duration = Duration::from_millis(500);

pub async fn run(context: Arc<Context>) {
    let news = (context.agents.changes())
        .filter(|change| ready(matches!(change.subject, Subject::Task | Subject::Link)));
    let triggers = vec![
        trigger_all(&context.tasks, news),
        trigger_all(&context.tasks, context.clusters.changes()),
    ];
    runner::run_fn(&context, &context.tasks, triggers, reconcile).await;
}

async fn reconcile(view: Arc<Task>, context: Arc<Context>) -> Result<Outcome, Error> {
    let cluster = context.find_cluster(&*view, &view.spec.cluster_name);
    let nodes = cluster.iter().flat_map(|cluster| context.nodes_of(cluster));
    let workers: BTreeSet<_> = nodes.map(|node| node.spec.worker_node.clone()).collect();
    let (mut tasks, mut silent) = (Vec::new(), Vec::new());
    let agents: Vec<_> = workers.iter().map(|it| context.agent(it)).collect();
    if agents.iter().flatten().any(|it| it.report().is_pending()) {
        return Ok(Outcome::Done);
    }
    let answers = join_all(agents.into_iter().map(tasks_of)).await;
    for (worker, answer) in workers.into_iter().zip(answers) {
        match answer {
            Some(theirs) => tasks.extend(theirs),
            None => silent.push(worker),
        }
    }
    let partial = (!silent.is_empty()).then(|| {
        let message = format!("the agents on {} do not answer", silent.join(", "));
        Reason::AgentUnreachable.because(message)
    });

    let (mut status, generation) = (
        view.status.clone().unwrap_or_default(),
        view.metadata.generation,
    );
    status.observed_generation = generation;
    status.tasks = entries(tasks, view.spec.task_id.as_deref());
    let obstacle = cluster.err().or(partial);
    conditions::set_unless(&mut status.conditions, generation, READY, obstacle.as_ref());
    let unused = unsupported(&view.spec);
    conditions::set_unless(
        &mut status.conditions,
        generation,
        SUPPORTED,
        unused.as_ref(),
    );
    context.tasks.set_status(&view, &status).await?;
    tokio::time::sleep(PAUSE).await;
    Ok(Outcome::Done)
}

pub fn unsupported(spec: &TaskSpec) -> Option<Cause> {
    conditions::unsupported(&[(spec.subtasks == Some(true), "tasks have no `subtasks`")])
}

async fn tasks_of(agent: Option<Arc<crate::agents::Agent>>) -> Option<Vec<api::Task>> {
    agent?.call(Method::GET, "/v1/tasks", None).await.ok()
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
        task_result: Some(conditions::shortened(&format!(
            "{}: {outcome}",
            task.target
        ))),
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
