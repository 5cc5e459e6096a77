//! Making, verifying, restoring or deleting a backup, as a task on an agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_api::{Code, Problem, Task, TaskStatus};
use davit_client::Method;
use davit_policy::Reason;
use serde_json::Value;
use uuid::Uuid;

use super::halt::{Halt, RETRY, failed, held, waiting};
use crate::agents::{Agent, CallError};
use crate::runtime::step;
use crate::runtime::sync::lock;
use crate::state::Context;

/// When each failure was first seen, by its task and that task's end. The agent's clock, which dates
/// the end, need not agree with ours.
#[derive(Default)]
pub struct Failures(Mutex<HashMap<(Uuid, Option<u64>), Instant>>);

impl Failures {
    fn age(&self, task: &Task) -> Duration {
        let mut seen = lock(&self.0);
        seen.retain(|_, at| at.elapsed() < 100 * RETRY);
        let first = seen.entry((task.id, task.finished_ms));
        first.or_insert_with(Instant::now).elapsed()
    }
}

pub struct Job<'a> {
    pub agent: &'a Agent,
    pub id: Uuid,
    /// The reason that its trouble is reported with.
    pub reason: Reason,
    /// The problems that trying again cannot mend.
    pub fatal: &'static [Code],
}

#[derive(Debug, PartialEq)]
enum Step {
    Order,
    Wait { percent: u64 },
    Collect(Value),
    Report(Problem),
}

impl Job<'_> {
    /// Gives the result once there is one. `request` is only made if it is to be sent.
    pub async fn drive(
        &self,
        failures: &Failures,
        path: &str,
        request: impl Future<Output = Result<Value, Halt>>,
    ) -> Result<Value, Halt> {
        let outcome = self.run(failures, path, request).await?;
        outcome.map_err(|problem| self.trouble(CallError::Refused(problem)))
    }

    /// Like [`Self::drive`], for a caller that tells the fatal problems apart.
    pub async fn run(
        &self,
        failures: &Failures,
        path: &str,
        request: impl Future<Output = Result<Value, Halt>>,
    ) -> Result<Result<Value, Problem>, Halt> {
        let age = |task: &Task| failures.age(task);
        let mut step = next(self.task().await?, self.fatal, age);
        if step == Step::Order {
            let task = self.order(path, &request.await?).await?;
            step = next(Some(task), self.fatal, age);
        }
        match step {
            Step::Collect(result) => Ok(Ok(result)),
            Step::Report(problem) if self.fatal.contains(&problem.code) => Ok(Err(problem)),
            Step::Report(problem) => Err(self.trouble(CallError::Refused(problem))),
            Step::Wait { percent } => Err(waiting(format!("{percent} % is done"))),
            Step::Order => Err(waiting("it starts again")),
        }
    }

    /// Starts the task, unless it runs.
    pub async fn order(&self, path: &str, body: &Value) -> Result<Task, Halt> {
        let path = format!("{path}?wait=false");
        let task = self
            .agent
            .call_in_background(Method::POST, &path, Some(body))
            .await;
        let task = task.map_err(|error| self.trouble(error))?;
        step::done(format_args!("ordering {path} on {}", self.agent.worker));
        Ok(task)
    }

    /// Succeeds once the task does not run.
    pub async fn stop(&self) -> Result<(), Halt> {
        if self.task().await?.is_none_or(|it| it.status.is_final()) {
            return Ok(());
        }
        let path = format!("/v1/tasks/{}", self.id);
        match self
            .agent
            .call_in_background::<Value>(Method::DELETE, &path, None)
            .await
        {
            Err(error) if error.code().is_none() => Err(self.trouble(error)),
            _ => Err(waiting("its copying is being stopped")),
        }
    }

    async fn task(&self) -> Result<Option<Task>, Halt> {
        let path = format!("/v1/tasks/{}", self.id);
        match self
            .agent
            .call_in_background(Method::GET, &path, None)
            .await
        {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
            answer => answer.map(Some).map_err(|error| self.trouble(error)),
        }
    }

    fn trouble(&self, error: CallError) -> Halt {
        let message = format!("{}: {error}", self.agent.worker);
        match error.code() {
            Some(code) if self.fatal.contains(&code) => failed(self.reason, message),
            _ => held(self.reason, message),
        }
    }
}

/// The agent of the node with this UUID, if it can be reached.
pub fn agent_of(context: &Context, node: Uuid) -> Option<Arc<Agent>> {
    let node = context.nodes.filter(|it| it.id() == Some(node)).pop()?;
    context.agents.connected(&node.spec.worker_node)
}

fn next(task: Option<Task>, fatal: &[Code], age: impl Fn(&Task) -> Duration) -> Step {
    let Some(task) = task else {
        return Step::Order;
    };
    match task.status {
        TaskStatus::Succeeded => Step::Collect(task.result.unwrap_or_default()),
        TaskStatus::Pending | TaskStatus::Running => {
            let tenths = task
                .progress
                .and_then(|it| it.done.checked_div(it.total / 10));
            // In tenths, so that copying writes few statuses.
            let percent = tenths.unwrap_or(0).min(9) * 10;
            Step::Wait { percent }
        }
        TaskStatus::Failed | TaskStatus::Cancelled => {
            let cancelled = || Code::Cancelled.because("its task was cancelled");
            let age = age(&task);
            let problem = task.error.unwrap_or_else(cancelled);
            let is_due = problem.code == Code::Interrupted || age >= RETRY;
            match is_due && !fatal.contains(&problem.code) {
                true => Step::Order,
                false => Step::Report(problem),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn task(status: &str, error: Option<Code>) -> Option<Task> {
        let task = json!({
            "id": Uuid::nil(), "operation": "createBackup", "target": "v", "status": status,
            "createdMs": 0, "finishedMs": 1000, "progress": {"done": 57, "total": 100}, "result": 7,
            "error": error.map(|it| it.because("")),
        });
        from_value(task).unwrap()
    }

    fn step(status: &str, error: Option<Code>, age_ms: u64) -> Step {
        let age = |_: &Task| Duration::from_millis(age_ms);
        next(task(status, error), &[Code::BackupDamaged], age)
    }

    #[test]
    fn a_failure_is_reported_however_old_the_agents_clock_makes_it() {
        let (failures, failed) = (Failures::default(), task("failed", Some(Code::StoreDenied)));
        let step = next(failed, &[], |it| failures.age(it));
        assert_eq!(step, Step::Report(Code::StoreDenied.because("")));
    }

    #[test]
    fn trouble_is_reported_and_tried_again_after_a_pause_unless_it_is_fatal() {
        assert_eq!(next(None, &[], |_| Duration::ZERO), Step::Order);
        assert_eq!(step("running", None, 0), Step::Wait { percent: 50 });
        assert_eq!(step("succeeded", None, 0), Step::Collect(json!(7)));
        let failed = |code, age_ms| step("failed", Some(code), age_ms);
        let report = |code: Code| Step::Report(code.because(""));
        assert_eq!(failed(Code::StoreDenied, 2000), report(Code::StoreDenied));
        assert_eq!(failed(Code::StoreDenied, 10_000), Step::Order);
        assert_eq!(failed(Code::Interrupted, 2000), Step::Order);
        assert_eq!(
            failed(Code::BackupDamaged, 99_000),
            report(Code::BackupDamaged)
        );
    }
}
