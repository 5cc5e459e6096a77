//! The protocol's replies, its parameters, and its format for refusing them.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use davit_api::{Code, Problem};
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize};
use serde_json::{Map, Value, json};
use serde_path_to_error::deserialize;
use utoipa::ToSchema;

use crate::error::Result;

/// What simplyblock's routes answer with.
#[derive(Serialize, ToSchema)]
pub struct Envelope {
    status: bool,
    results: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// A failure has status 200 too, since the client drops the body of any other.
pub struct Reply(Result<Value, Problem>, StatusCode);

impl Reply {
    pub fn of<T: Serialize>(outcome: Result<T>) -> Self {
        let outcome = outcome.map(|results| json!(results));
        Self(outcome.map_err(Problem::from), StatusCode::OK)
    }

    pub fn done(outcome: Result<()>) -> Self {
        Self::of(outcome.map(|()| true))
    }

    /// For a call whose answer the control plane ignores, so that only a status can stop it.
    pub fn or_conflict(self) -> Self {
        if let Err(problem) = &self.0 {
            tracing::warn!(cause = problem.detail, "refused simplyblock's call");
        }
        Self(self.0, StatusCode::CONFLICT)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let envelope = |results, error: Option<String>| {
            let status = error.is_none();
            Json(Envelope {
                status,
                results,
                error,
            })
        };
        match self.0 {
            Ok(results) => envelope(results, None).into_response(),
            Err(problem) => {
                let body = envelope(json!([]), Some(problem.detail));
                // The audit reads the code.
                (self.1, Extension(problem.code), body).into_response()
            }
        }
    }
}

/// The JSON object of a `POST`, or else the query. Unknown ones are ignored.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Parameters<T> {
    type Rejection = BadParameter;

    async fn from_request(request: Request, state: &S) -> Result<Self, BadParameter> {
        if request.method() != Method::POST {
            let pairs = form_urlencoded::parse(request.uri().query().unwrap_or("").as_bytes());
            return read(serde_urlencoded::Deserializer::new(pairs));
        }
        let body = Bytes::from_request(request, state).await;
        let object: Map<_, _> = match &*body.map_err(|error| refuse(Vec::new(), error))? {
            b"" => Map::new(),
            json => serde_json::from_slice(json).map_err(|error| refuse(Vec::new(), error))?,
        };
        read(Value::Object(object))
    }
}

type BadParameter = (StatusCode, Extension<Code>, Json<Value>);

fn read<'a, T: DeserializeOwned>(
    from: impl Deserializer<'a>,
) -> Result<Parameters<T>, BadParameter> {
    deserialize(from).map(Parameters).map_err(|error| {
        let path = error.path().iter().map(ToString::to_string);
        refuse(path.collect(), error.inner())
    })
}

/// The input is not sent back, since it may hold a password.
fn refuse(mut path: Vec<String>, error: impl ToString) -> BadParameter {
    let message = error.to_string();
    let missing = message.strip_prefix("missing field ");
    let kind = missing.map_or("value_error", |_| "missing");
    path.extend(missing.map(|name| name.trim_matches('`').to_owned()));
    let body = json!([{"type": kind, "loc": path, "msg": message, "input": {}}]);
    let status = StatusCode::UNPROCESSABLE_ENTITY;
    (status, Extension(Code::InvalidField), Json(body))
}
