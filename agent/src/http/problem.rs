//! How an error reaches a caller: as a problem document, with the error's code and message.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use davit_api::{PROBLEM_MEDIA_TYPE, Problem};

use crate::hooks::HookError;
use crate::node::NodeError;
use crate::plan::Violations;
use crate::plan::volume::SpecError;
use crate::services::Error;
use crate::tasks::TaskError;

pub type ApiResult<T = Response> = Result<T, ApiError>;

pub struct ApiError(Problem);

impl<E: Into<Problem>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let media_type = [(CONTENT_TYPE, PROBLEM_MEDIA_TYPE)];
        // The audit reads the code.
        let code = Extension(self.0.code);
        (status, media_type, challenge, code, Json(self.0)).into_response()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let problem = error.code().because(&error);
        match error {
            Error::Violations(all) | Error::Node(NodeError::Wipe(all)) => Self {
                reasons: all.0,
                ..problem
            },
            _ => problem,
        }
    }
}

/// For the errors that reach a handler or a task without passing through a service.
macro_rules! into_problem {
    ($($error:ty),*) => {$(
        impl From<$error> for Problem {
            fn from(error: $error) -> Self {
                Error::from(error).into()
            }
        }
    )*};
}

into_problem!(HookError, SpecError, TaskError, Violations);
