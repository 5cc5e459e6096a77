//! A request that has not been sent yet.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use davit_api::Task;
use hyper::Method;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use uuid::Uuid;

/// A request whose response is a `T`. It displays as its method and path, never its body, which
/// may hold secrets.
#[must_use = "a call does nothing until a client sends it"]
pub struct Call<T> {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) body: String,
    response: PhantomData<fn() -> T>,
}

/// A response that is not JSON. [`crate::Client::send_raw`] returns its bytes.
pub enum Raw {}

impl<T> Call<T> {
    pub(crate) fn new(method: Method, path: impl Into<String>) -> Self {
        Self {
            method,
            path: path.into(),
            body: String::new(),
            response: PhantomData,
        }
    }

    pub(crate) fn body(mut self, body: &impl Serialize) -> Self {
        self.body = json!(body).to_string();
        self
    }

    /// The value must need no escaping.
    pub(crate) fn query(mut self, key: &str, value: impl Display) -> Self {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        self.path += &format!("{separator}{key}={value}");
        self
    }

    pub(crate) fn flag(self, key: &str, set: bool) -> Self {
        if set { self.query(key, true) } else { self }
    }

    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Returns the call's task at once, instead of waiting for its result.
    pub fn no_wait(self) -> Call<Task> {
        self.query("wait", false).cast()
    }

    /// Deletes or reverts in spite of connected clients, or stops a node by killing its sidecar.
    pub fn force(self, force: bool) -> Self {
        self.flag("force", force)
    }

    /// Makes a PUT fail with `nameExists` if it would change an existing object.
    pub fn create_only(self) -> Self {
        self.flag("create", true)
    }

    /// Makes an operation on a node idempotent: a call that repeats the id gets the same task.
    pub fn task_id(self, id: Uuid) -> Self {
        self.query("id", id)
    }

    /// Keeps the response as the agent sent it, with any fields of a later release.
    pub fn json(self) -> Call<Value> {
        self.cast()
    }

    /// Accepts any JSON as the response.
    pub fn ignore_response(self) -> Call<IgnoredAny> {
        self.cast()
    }

    /// Hides the response's type, so that calls to different routes fit in one list.
    pub fn raw(self) -> Call<Raw> {
        self.cast()
    }

    fn cast<U>(self) -> Call<U> {
        Call {
            body: self.body,
            ..Call::new(self.method, self.path)
        }
    }
}

impl<T> Clone for Call<T> {
    fn clone(&self) -> Self {
        Self {
            body: self.body.clone(),
            ..Self::new(self.method.clone(), &self.path)
        }
    }
}

impl<T> Display for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

#[cfg(test)]
mod tests {
    use crate::routes;

    #[test]
    fn options_become_one_query() {
        let call = |force| routes::delete_volume("v1").force(force).no_wait();
        assert_eq!(
            [true, false].map(|force| call(force).to_string()),
            [
                "DELETE /v1/volumes/v1?force=true&wait=false",
                "DELETE /v1/volumes/v1?wait=false"
            ]
        );
    }
}
