//! The parts of a request, with every rejection as a problem document.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts};
use axum::http::request::Parts;
use davit_api::{Code, EditKind, Name, NodeSpec, Origin, Problem, Request};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::access::{Caller, Peer, folders};
use super::{Api, ApiError};
use crate::Agent;
use crate::plan::edit::{Edit, NewDrives, WrittenSpec};

impl FromRequestParts<Api> for Agent {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, api: &Api) -> Result<Self, Infallible> {
        Ok(api.agent.clone())
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(value)) => Ok(Self(value)),
            Err(rejection) => Err(Code::InvalidName.because(rejection.body_text()).into()),
        }
    }
}

/// The one parameter of a path like `/v1/nodes/{name}`.
impl FromRequestParts<Api> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        Ok(Path::from_request_parts(parts, api).await?.0)
    }
}

/// The two of `/v1/volumes/{name}/snapshots/{snapshot}`.
impl FromRequestParts<Api> for Origin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let Path((volume, snapshot)) = Path::from_request_parts(parts, api).await?;
        Ok(Self { volume, snapshot })
    }
}

/// JSON, whatever the `Content-Type` says, since `curl -d` sends the wrong one.
pub struct Body<T>(pub T);

impl<T: Request, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: extract::Request, state: &S) -> Result<Self, ApiError> {
        Ok(Self(T::from_json(&bytes(request, state).await?)?))
    }
}

async fn bytes<S: Send + Sync>(request: extract::Request, state: &S) -> Result<Bytes, Problem> {
    let bytes = Bytes::from_request(request, state).await;
    bytes.map_err(|rejection| Code::MalformedRequest.because(rejection.body_text()))
}

/// A body that edits a node.
pub struct EditBody {
    bytes: Bytes,
    /// Present unless the caller may name any file.
    confined_by: Option<Arc<[PathBuf]>>,
}

impl FromRequest<Api> for EditBody {
    type Rejection = ApiError;

    async fn from_request(request: extract::Request, api: &Api) -> Result<Self, ApiError> {
        let caller = request.extensions().get::<Caller>();
        let is_local = caller.is_some_and(|it| matches!(it.peer, Peer::Socket { .. }));
        Ok(Self {
            confined_by: (!is_local).then(|| api.device_file_folders.clone()),
            bytes: bytes(request, api).await?,
        })
    }
}

impl EditBody {
    /// The edit names only files that its caller may name.
    pub fn read(&self, kind: EditKind) -> Result<Edit, Problem> {
        let spec = || -> Result<_, Problem> {
            Ok(WrittenSpec {
                spec: NodeSpec::from_json(&self.bytes)?,
                fields: davit_api::request::object(&self.bytes)?,
            })
        };
        let edit = match kind {
            EditKind::Create => Edit::Create(spec()?),
            EditKind::Apply => Edit::Apply(spec()?),
            EditKind::Set => Edit::Set(spec()?),
            EditKind::AddDrives => Edit::AddDrives(NewDrives::from_json(&self.bytes)?),
        };
        self.confined(edit)
    }

    pub fn read_replacement(&self, drive: Uuid) -> Result<Edit, Problem> {
        let new = match self.bytes.is_empty() {
            true => NewDrives::default(),
            false => NewDrives::from_json(&self.bytes)?,
        };
        self.confined(Edit::ReplaceDrive(drive, new))
    }

    fn confined(&self, edit: Edit) -> Result<Edit, Problem> {
        if let Some(allowed) = &self.confined_by {
            let confine = |path| folders::confine(path, allowed);
            let mut paths = edit.device_files().iter().map(|file| &*file.path);
            tokio::task::block_in_place(|| paths.try_for_each(confine))?;
        }
        Ok(edit)
    }
}
