//! The parts of a request, with every rejection as a problem document.

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts};
use axum::http::request::Parts;
use davit_api::{Code, NodeSpec, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Api, Refused};
use crate::access::{Caller, Peer, folders};

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refused> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(value)) => Ok(Self(value)),
            Err(rejection) => Err(Code::InvalidName.because(rejection.body_text()).into()),
        }
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        match extract::Query::try_from_uri(&parts.uri) {
            Ok(extract::Query(value)) => Ok(Self(value)),
            Err(rejection) => Err(Code::MalformedRequest.because(rejection.body_text()).into()),
        }
    }
}

/// The query of a route that takes none. A filter that was ignored would mislead.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// JSON, whatever the `Content-Type` says, since `curl -d` sends the wrong one.
pub struct Body<T>(pub T);

impl<T: Request, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Refused;

    async fn from_request(request: extract::Request, state: &S) -> Result<Self, Refused> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|rejection| Code::MalformedRequest.because(rejection.body_text()))?;
        Ok(Self(T::from_json(&bytes)?))
    }
}

/// A node spec that names only files that its caller may name.
pub struct ConfinedSpec(pub NodeSpec);

impl FromRequest<Api> for ConfinedSpec {
    type Rejection = Refused;

    async fn from_request(request: extract::Request, api: &Api) -> Result<Self, Refused> {
        let peer = request
            .extensions()
            .get()
            .map(|caller: &Caller| caller.peer);
        let Body::<NodeSpec>(spec) = Body::from_request(request, api).await?;
        if !matches!(peer, Some(Peer::Socket { .. })) {
            let confine = |path| folders::confine(path, &api.config.device_file_folders);
            let mut paths = spec.device_files.iter().map(|file| &*file.path);
            tokio::task::block_in_place(|| paths.try_for_each(confine))?;
        }
        Ok(Self(spec))
    }
}
