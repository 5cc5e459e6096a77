//! Reporting a transfer's progress to its task, and stopping the transfer when that is cancelled.

use std::time::Duration;

use davit_api::{Problem, Progress};
use tokio::time::sleep;

use crate::services::{Error, Result};
use crate::tasks::TaskHandle;

/// How long cancelled work may wait for the requests that are on their way.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// Every report wakes all who follow the agent's events, so there is one for each percent.
pub fn reporter(task: &TaskHandle) -> impl Fn(Progress) -> Result<(), Problem> + Sync {
    let percent = |it: Progress| (it.done * 100).checked_div(it.total);
    move |progress| {
        let shown = task.view().progress;
        if shown.map(|it| (percent(it), it.total)) != Some((percent(progress), progress.total)) {
            task.report(progress);
        }
        match task.must_stop() {
            true => Err(Error::TransferCancelled.into()),
            false => Ok(()),
        }
    }
}

/// Work stops by itself at its next report, but a silent server delays that by minutes. The bucket's
/// format tolerates being cut off at any point.
pub async fn unless_cancelled<T>(
    task: &TaskHandle,
    work: impl Future<Output = Result<T, davit_backup::Error>>,
) -> Result<T> {
    let overdue = async {
        task.stop_requested().await;
        sleep(STOP_GRACE).await;
    };
    tokio::select! {
        outcome = work => Ok(outcome?),
        () = overdue => Err(Error::TransferCancelled),
    }
}
