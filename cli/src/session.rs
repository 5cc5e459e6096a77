//! Sends a command's calls to the agent, and prints the responses as `--json` and `--no-wait` say.

mod target;

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use davit_api::Task;
use davit_client::{Call, Client, ClientError, routes};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

use crate::error::CliError;
use crate::render;
pub use target::Target;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const PROGRESS_STYLE: &str = "{wide_bar} {percent}% of {total_bytes}, {bytes_per_sec}, {eta} left";

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    pub json: bool,
    pub wait: bool,
}

impl Session {
    /// Sends a call, and prints nothing.
    pub fn send<T: DeserializeOwned>(&self, call: Call<T>) -> Result<T, CliError> {
        Ok(block_on(self.client.send(call))??)
    }

    /// Sends a call, and prints its response.
    pub fn show<T: DeserializeOwned>(
        &self,
        call: Call<T>,
        text: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        self.print_response(self.send(call.json())?, text)
    }

    /// Like [`Self::show`], for a call that the agent runs as a task.
    pub fn change<T: DeserializeOwned>(
        &self,
        call: Call<T>,
        text: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        match self.wait {
            true => self.show(call, text),
            false => self.show(call.no_wait(), render::task),
        }
    }

    /// Like [`Self::change`], with a progress bar if there is a terminal.
    pub fn change_with_progress<T: DeserializeOwned>(
        &self,
        call: Call<T>,
        text: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        if !self.wait || !io::stderr().is_terminal() {
            return self.change(call, text);
        }
        let id = self.send(call.no_wait())?.id;
        let bar = ProgressBar::no_length();
        if let Ok(style) = ProgressStyle::with_template(PROGRESS_STYLE) {
            bar.set_style(style);
        }
        let task = block_on(self.draw_progress(id, &bar));
        bar.finish_and_clear();
        let task = task??;
        match task.error {
            Some(problem) => Err(problem.into()),
            None => self.print_response(task.result.unwrap_or_default(), text),
        }
    }

    pub fn delete(&self, call: Call<()>, what: &str) -> Result<(), CliError> {
        self.change(call, |()| format!("Removed {what}."))
    }

    pub fn print<T: Serialize>(
        &self,
        value: T,
        text: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        let output = match self.json {
            true => serde_json::to_string_pretty(&value)?,
            false => text(value),
        };
        Ok(writeln!(io::stdout(), "{output}")?)
    }

    /// `--json` prints a response as the agent sent it, with any fields of a later release.
    pub fn print_response<T: DeserializeOwned>(
        &self,
        response: Value,
        text: impl FnOnce(T) -> String,
    ) -> Result<(), CliError> {
        let output = match self.json {
            true => format!("{response:#}"),
            false => text(serde_json::from_value(response)?),
        };
        Ok(writeln!(io::stdout(), "{output}")?)
    }

    /// Returns the task once it has ended.
    async fn draw_progress(&self, id: Uuid, bar: &ProgressBar) -> Result<Task, ClientError> {
        let mut end = pin!(self.client.send(routes::wait_for_task(id)));
        loop {
            if let Ok(ended) = timeout(PROGRESS_INTERVAL, &mut end).await {
                return ended;
            }
            if let Some(progress) = self.client.send(routes::get_task(id)).await?.progress {
                bar.set_length(progress.total);
                bar.set_position(progress.done);
            }
        }
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.enable_all().build()?.block_on(future))
}
