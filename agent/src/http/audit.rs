//! One line in the log for each change that was asked for, whatever became of it.
//!
//! Headers, queries, bodies and the details of problems are left out, since they may hold secrets.

use axum::extract::Request;
use axum::http::Method;
use axum::response::Response;
use davit_api::{Code, wire_name};
use uuid::Uuid;

use super::access::{Caller, Permission, snode};
use crate::tasks::TaskHandle;

/// Anyone who can connect chooses these.
const MAX_REQUEST_LENGTH: usize = 256;

pub struct Change {
    caller: Caller,
    request: String,
}

impl Change {
    pub fn of(caller: Caller, request: &Request) -> Option<Self> {
        let (method, path) = (request.method(), request.uri().path());
        let only_reads = method == Method::POST && matches!(path, "/v1/plan" | "/v1/backups/list");
        let changes = match Permission::of(method, path) {
            Permission::None | Permission::Read | Permission::SendSession(_) => false,
            Permission::Write => !only_reads,
            Permission::Snode => snode::changes(method, path),
        };
        changes.then(|| Self {
            caller,
            request: (format!("{method} {path}").chars())
                .take(MAX_REQUEST_LENGTH)
                .collect(),
        })
    }

    /// If the answer is a task that goes on, the line is written when that ends.
    pub fn record(self, response: &Response) {
        let status = response.status().as_u16();
        let Some(task) = response.extensions().get::<TaskHandle>().cloned() else {
            return self.write(status, response.extensions().get().copied(), None);
        };
        tokio::spawn(async move {
            let task = task.finished().await;
            let code = task.error.map(|problem| problem.code);
            self.write(status, code, Some(task.id));
        });
    }

    fn write(self, status: u16, problem: Option<Code>, task: Option<Uuid>) {
        tracing::info!(
            who = self.caller.to_string(),
            what = self.request,
            status,
            outcome = problem.map_or_else(|| "done".to_owned(), wire_name),
            task = task.map(|id| id.to_string()),
            "audit"
        );
    }
}
