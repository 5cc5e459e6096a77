//! How the controller follows a task that makes, verifies, restores or deletes a backup.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use davit_api::{Code, Problem, Task, TaskStatus};
use serde_json::Value;
use uuid::Uuid;

/// How long a failure is reported before the task is started again.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Step {
    Start,
    Wait { percent: u64 },
    Collect(Value),
    Report(Problem),
}

/// When each failure was first seen, by its task and that task's end. The agent's clock, which dates
/// the end, need not agree with the controller's.
#[derive(Default)]
pub struct FailedTasks(HashMap<(Uuid, Option<u64>), Instant>);

impl FailedTasks {
    /// `fatal` are the problems that another attempt cannot remove.
    pub fn next_step(&mut self, task: Option<Task>, fatal: &[Code], now: Instant) -> Step {
        let Some(task) = task else {
            return Step::Start;
        };
        match task.status {
            TaskStatus::Succeeded => Step::Collect(task.result.unwrap_or_default()),
            TaskStatus::Pending | TaskStatus::Running => {
                // In tenths, so that copying writes few statuses.
                let tenths = (task.progress).and_then(|it| it.done.checked_div(it.total / 10));
                let percent = tenths.unwrap_or(0).min(9) * 10;
                Step::Wait { percent }
            }
            TaskStatus::Failed | TaskStatus::Cancelled => {
                self.0.retain(|_, seen| now - *seen < 100 * RETRY);
                let seen = *self.0.entry((task.id, task.finished_ms)).or_insert(now);
                let cancelled = || Code::Cancelled.because("its task was cancelled");
                let problem = task.error.unwrap_or_else(cancelled);
                let is_due = problem.code == Code::Interrupted || now - seen >= RETRY;
                match is_due && !fatal.contains(&problem.code) {
                    true => Step::Start,
                    false => Step::Report(problem),
                }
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
        let (mut failed, first) = (FailedTasks::default(), Instant::now());
        let mut at = |now| failed.next_step(task(status, error), &[Code::BackupDamaged], now);
        at(first);
        at(first + Duration::from_millis(age_ms))
    }

    #[test]
    fn a_failure_is_reported_however_old_the_agents_clock_makes_it() {
        let failed = task("failed", Some(Code::StoreDenied));
        let step = FailedTasks::default().next_step(failed, &[], Instant::now());
        assert_eq!(step, Step::Report(Code::StoreDenied.because("")));
    }

    #[test]
    fn a_failure_is_reported_and_tried_again_after_a_pause_unless_it_is_fatal() {
        assert_eq!(
            FailedTasks::default().next_step(None, &[], Instant::now()),
            Step::Start
        );
        assert_eq!(step("running", None, 0), Step::Wait { percent: 50 });
        assert_eq!(step("succeeded", None, 0), Step::Collect(json!(7)));
        let failed = |code, age_ms| step("failed", Some(code), age_ms);
        let report = |code: Code| Step::Report(code.because(""));
        assert_eq!(failed(Code::StoreDenied, 2000), report(Code::StoreDenied));
        assert_eq!(failed(Code::StoreDenied, 10_000), Step::Start);
        assert_eq!(failed(Code::Interrupted, 2000), Step::Start);
        assert_eq!(
            failed(Code::BackupDamaged, 99_000),
            report(Code::BackupDamaged)
        );
    }
}
