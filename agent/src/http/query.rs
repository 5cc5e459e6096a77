//! The query strings of the routes. Each is an extractor, and refuses parameters that it does not know.

#![allow(unused_qualifications, reason = "in the code that utoipa writes")]

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use davit_api::keys::KeyPurpose;
use davit_api::request::Lenient;
use davit_api::{Code, EditKind, Name};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{Api, ApiError, ApiResult};
use crate::node::StopMode;
use crate::services::IfExists;

macro_rules! queries {
    ($($(#$doc:tt)* pub struct $name:ident $fields:tt)*) => {$(
        $(#$doc)*
        #[derive(Deserialize, IntoParams)]
        #[into_params(parameter_in = Query)]
        #[serde(deny_unknown_fields)]
        pub struct $name $fields

        impl FromRequestParts<Api> for $name {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, _: &Api) -> ApiResult<Self> {
                parse(parts.uri.query().unwrap_or_default())
            }
        }
    )*};
}

queries! {
    /// For a route that takes no parameters. A filter that was ignored would mislead.
    pub struct NoQuery {}

    pub struct Wait {
        pub wait: Option<bool>,
    }

    pub struct Create {
        pub wait: Option<bool>,
        /// Refuse with `nameExists` if the call would change what has this name.
        pub create: Option<bool>,
    }

    pub struct Force {
        pub wait: Option<bool>,
        /// Go on in spite of clients, whose I/O then fails.
        pub force: Option<bool>,
    }

    pub struct OperationQuery {
        pub wait: Option<bool>,
        /// The id for its task. A call that repeats one gets that task, and does nothing more.
        pub id: Option<Uuid>,
    }

    pub struct StopQuery {
        pub wait: Option<bool>,
        /// The id for its task. A call that repeats one gets that task, and does nothing more.
        pub id: Option<Uuid>,
        /// Kill the sidecar at once, and ask no hook.
        pub force: Option<bool>,
    }

    pub struct PlanQuery {
        pub node: Option<Name>,
        /// The call that the body is for
        #[serde(default)]
        #[param(inline)]
        pub call: EditKind,
    }

    pub struct LogQuery {
        pub lines: Option<usize>,
    }

    pub struct RemovalQuery {
        pub wait: Option<bool>,
        #[serde(default)]
        pub evacuate: bool,
    }

    pub struct ExportQuery {
        /// Only the keys with this purpose
        #[param(inline)]
        pub wraps: Option<KeyPurpose>,
    }

    pub struct DiffQuery {
        pub first: u64,
    }

    pub struct ChunksQuery {
        /// Up to four, with commas between them.
        pub numbers: String,
    }
}

fn parse<T: DeserializeOwned>(query: &str) -> ApiResult<T> {
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    let parsed = serde_path_to_error::deserialize(Lenient::new(pairs));
    let detail = |error| format!("cannot read the query: {error}");
    Ok(parsed.map_err(|error| Code::MalformedRequest.because(detail(error)))?)
}

impl Create {
    pub fn if_exists(&self) -> IfExists {
        match self.create {
            Some(true) => IfExists::MustMatch,
            _ => IfExists::Change,
        }
    }
}

impl StopQuery {
    pub fn split(self) -> (StopMode, OperationQuery) {
        let Self { wait, id, force } = self;
        match force {
            Some(true) => (StopMode::Forced, OperationQuery { wait, id }),
            _ => (StopMode::Graceful, OperationQuery { wait, id }),
        }
    }
}
