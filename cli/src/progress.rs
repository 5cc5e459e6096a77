//! A bar on the terminal while a long task runs.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use davit_api::Task;
use davit_client::{Client, ClientError, Method};
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::{CliError, Session, block_on};

const REDRAW: Duration = Duration::from_millis(200);
const LOOK: &str = "{wide_bar} {percent}% of {total_bytes}, {bytes_per_sec}, {eta} left";

impl Session {
    /// Like [`Session::change`], for a POST that may take long.
    pub(super) fn follow<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
        render: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        if !self.wait || !io::stderr().is_terminal() {
            return self.change(Method::POST, path, Some(body), render);
        }
        let task = self.call(Method::POST, &format!("{path}?wait=false"), Some(body))?;
        let path = format!("/v1/tasks/{}", serde_json::from_value::<Task>(task)?.id);
        let bar = ProgressBar::no_length();
        if let Ok(style) = ProgressStyle::with_template(LOOK) {
            bar.set_style(style);
        }
        let task = block_on(draw_until_end(&self.client, &path, &bar));
        bar.finish_and_clear();
        let task = task?;
        match task.error {
            Some(problem) => Err(problem.into()),
            None => self.print(task.result.unwrap_or_default(), render),
        }
    }
}

async fn draw_until_end(
    client: &Client,
    path: &str,
    bar: &ProgressBar,
) -> Result<Task, ClientError> {
    let waiting = format!("{path}?wait=true");
    let mut end = pin!(client.call(Method::GET, &waiting, None));
    loop {
        if let Ok(ended) = timeout(REDRAW, &mut end).await {
            return ended;
        }
        if let Some(progress) = client.call::<Task>(Method::GET, path, None).await?.progress {
            bar.set_length(progress.total);
            bar.set_position(progress.done);
        }
    }
}
