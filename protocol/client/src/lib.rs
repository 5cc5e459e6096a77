//! A client of the agent's API, over its Unix socket or over TLS.
//!
//! Each function in [`routes`] builds a [`Call`], whose type names the response, and
//! [`Client::send`] sends it: `client.send(routes::delete_volume("v1").force(true)).await`.
//! A call is a plain value, so a caller can put its own queue or time limit around all of them.
//! Each call opens a connection of its own, and the client sets no time limit.

#![forbid(unsafe_code)]

mod call;
mod events;
mod remote;
pub mod routes;

use std::io;
use std::path::PathBuf;

use http_body_util::{BodyExt, Full};
pub use hyper::Method;
use hyper::Response;
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;

pub use call::{Call, Raw};
use davit_api::Problem;
pub use events::Events;
use remote::Remote;
pub use remote::{Credentials, RemoteError, read_certificates, tls_provider};

#[derive(Clone, Debug)]
pub struct Client(Target);

#[derive(Clone, Debug)]
enum Target {
    Socket(PathBuf),
    Remote(Remote),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot reach an agent at {}: {cause}; start `davit agent`, or name its socket", socket.display())]
    Unreachable { socket: PathBuf, cause: io::Error },
    #[error("cannot reach an agent at {authority}: {cause}")]
    UnreachableRemote { authority: String, cause: io::Error },
    #[error("cannot form the request: {0}")]
    Request(#[from] hyper::http::Error),
    #[error("the agent did not answer: {}; the call is safe to repeat", root_cause(.0))]
    Transport(#[from] hyper::Error),
    #[error("the agent's answer is not understood: {0}")]
    Answer(#[from] serde_json::Error),
    #[error(transparent)]
    Refused(#[from] Problem),
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self(Target::Socket(socket.into()))
    }

    /// Follows the agent's stream of events.
    pub async fn events(&self) -> Result<Events, ClientError> {
        let response = self.respond_ok(routes::events()).await?;
        Ok(Events::new(response.into_body()))
    }

    /// A response without a body is read as JSON's `null`.
    pub async fn send<T: DeserializeOwned>(&self, call: Call<T>) -> Result<T, ClientError> {
        let body = self.send_raw(call).await?;
        let json: &[u8] = if body.is_empty() { b"null" } else { &body };
        Ok(serde_json::from_slice(json)?)
    }

    pub async fn send_raw<T>(&self, call: Call<T>) -> Result<Bytes, ClientError> {
        let response = self.respond_ok(call.raw()).await?;
        Ok(response.collect().await?.to_bytes())
    }

    /// For a server that is not an agent, such as Vault. Any status counts as a response.
    pub async fn post(
        &self,
        path: &str,
        body: &Value,
    ) -> Result<(hyper::StatusCode, Bytes), ClientError> {
        let response = self
            .respond(Call::new(Method::POST, path).body(body))
            .await?;
        Ok((response.status(), response.collect().await?.to_bytes()))
    }

    async fn respond_ok(&self, call: Call<Raw>) -> Result<Response<Incoming>, ClientError> {
        let response = self.respond(call).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let body = response.collect().await?.to_bytes();
        Err(serde_json::from_slice::<Problem>(&body)?.into())
    }

    async fn respond(&self, call: Call<Raw>) -> Result<Response<Incoming>, ClientError> {
        let request = self
            .request()
            .method(call.method)
            .uri(call.path)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(Bytes::from(call.body)))?;
        let stream = self.connect().await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?)
    }

    fn request(&self) -> hyper::http::request::Builder {
        let request = hyper::Request::builder();
        let Target::Remote(remote) = &self.0 else {
            return request.header(HOST, "localhost");
        };
        let request = request.header(HOST, &remote.authority);
        match &remote.token {
            Some(token) => request.header(AUTHORIZATION, format!("Bearer {}", token.expose())),
            None => request,
        }
    }

    async fn connect(&self) -> Result<Box<dyn Stream>, ClientError> {
        match &self.0 {
            Target::Socket(socket) => match UnixStream::connect(socket).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(cause) => Err(ClientError::Unreachable {
                    socket: socket.clone(),
                    cause,
                }),
            },
            Target::Remote(remote) => remote.connect().await.map_err(|cause| {
                let authority = remote.authority.clone();
                ClientError::UnreachableRemote { authority, cause }
            }),
        }
    }
}

/// Hyper says only "connection error" when the agent has refused a certificate.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
