//! Making, verifying, restoring or deleting a backup, as a task on an agent.

use std::time::Instant;

use davit_api::{Code, Problem, Task};
use davit_client::{Call, routes};
use davit_policy::backup::task::Step;
use davit_policy::{Outcome, Reason};
use serde_json::Value;
use uuid::Uuid;

use crate::agents::Agent;
use crate::runtime::{CallError, Error, Result, lock, step};
use crate::state::Context;

pub struct AgentTask<'a> {
    pub agent: &'a Agent,
    pub id: Uuid,
    /// The reason with which its problems are reported.
    pub reason: Reason,
    /// The problems that another attempt cannot remove.
    pub fatal: &'static [Code],
}

impl AgentTask<'_> {
    /// Returns the task's result or its fatal problem, once it has either. `call` is awaited only if
    /// the task must be started.
    pub async fn poll(
        &self,
        context: &Context,
        call: impl Future<Output = Result<Call<Task>>>,
    ) -> Result<Result<Value, Problem>> {
        let next = |task| lock(&context.failed_tasks).next_step(task, self.fatal, Instant::now());
        let mut step = next(self.get().await?);
        if step == Step::Start {
            step = next(Some(self.start(call.await?).await?));
        }
        match step {
            Step::Collect(result) => Ok(Ok(result)),
            Step::Report(problem) if self.fatal.contains(&problem.code) => Ok(Err(problem)),
            Step::Report(problem) => Err(self.error(CallError::Refused(problem))),
            Step::Wait { percent } => Err(Outcome::waiting(format!("{percent} % is done")).into()),
            Step::Start => Err(Outcome::waiting("the task starts again").into()),
        }
    }

    /// Like [`Self::poll`], but a fatal problem fails the reconcile.
    pub async fn result(
        &self,
        context: &Context,
        call: impl Future<Output = Result<Call<Task>>>,
    ) -> Result<Value> {
        let result = self.poll(context, call).await?;
        result.map_err(|problem| self.error(CallError::Refused(problem)))
    }

    /// Starts the task, unless it runs.
    pub async fn start(&self, call: Call<Task>) -> Result<Task> {
        let task = self.agent.send_in_background(call).await;
        let task = task.map_err(|error| self.error(error))?;
        step::done(format_args!(
            "starting task {} on {}",
            self.id, self.agent.worker
        ));
        Ok(task)
    }

    /// Succeeds once the task does not run.
    pub async fn stop(&self) -> Result {
        if self.get().await?.is_none_or(|it| it.status.is_final()) {
            return Ok(());
        }
        match (self.agent.send_in_background(routes::cancel_task(self.id))).await {
            Err(error) if error.code().is_none() => Err(self.error(error)),
            _ => Err(Outcome::waiting("the copying is being stopped").into()),
        }
    }

    async fn get(&self) -> Result<Option<Task>> {
        match (self.agent.send_in_background(routes::get_task(self.id))).await {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
            answer => answer.map(Some).map_err(|error| self.error(error)),
        }
    }

    fn error(&self, error: CallError) -> Error {
        let cause = (self.reason).because(format!("{}: {error}", self.agent.worker));
        match error.code() {
            Some(code) if self.fatal.contains(&code) => Outcome::Failed(cause).into(),
            _ => cause.into(),
        }
    }
}
