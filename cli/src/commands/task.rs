//! `davit task`.

use clap::Subcommand;
use davit_api::Task;
use davit_client::routes;
use uuid::Uuid;

use crate::error::CliError;
use crate::render;
use crate::session::Session;

#[derive(Subcommand)]
pub enum TaskCommand {
    /// List recent tasks
    List,
    /// Show a task
    Show { id: Uuid },
    /// Wait for a task, and fail if it did
    Wait { id: Uuid },
    /// Cancel a task that has changed nothing yet, an evacuation, a scrub, a backup or a restore
    Cancel { id: Uuid },
}

impl TaskCommand {
    pub fn run(self, session: &Session) -> Result<(), CliError> {
        match self {
            Self::List => session.show(routes::list_tasks(), |it| render::tasks(&it)),
            Self::Show { id } => session.show(routes::get_task(id), render::task),
            Self::Wait { id } => {
                let task = session.send(routes::wait_for_task(id).json())?;
                match serde_json::from_value::<Task>(task.clone())?.error {
                    Some(problem) => Err(problem.into()),
                    None => session.print_response(task, render::task),
                }
            }
            Self::Cancel { id } => session.show(routes::cancel_task(id), render::task),
        }
    }
}
