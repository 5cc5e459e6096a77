//! A client of the agent's API.

mod events;
mod remote;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
pub use hyper::Method;
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_rustls::rustls::ClientConfig;

use davit_api::{BearerToken, Problem};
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

    pub fn remote(url: &str, credentials: Credentials) -> Result<Self, RemoteError> {
        Ok(Self(Target::Remote(Remote::new(url, credentials)?)))
    }

    /// Like [`Self::remote`], with the authority's PEM as text.
    pub fn trusting(url: &str, token: BearerToken, ca: &str) -> Result<Self, RemoteError> {
        Ok(Self(Target::Remote(Remote::trusting(url, token, ca)?)))
    }

    /// The agent's certificate must be for `name`, whatever its address.
    pub fn with_tls(address: SocketAddr, name: &str, tls: Arc<ClientConfig>) -> Self {
        Self(Target::Remote(Remote::with_tls(address, name, tls)))
    }

    /// Like [`Self::trusting`], for an agent whose certificate is for `name`.
    pub fn of_peer(
        address: SocketAddr,
        name: &str,
        token: BearerToken,
        ca: &str,
    ) -> Result<Self, RemoteError> {
        let remote = Remote::trusting(&format!("https://{address}"), token, ca)?;
        Ok(Self(Target::Remote(remote.known_as(name))))
    }

    /// Follows `GET /v1/events`.
    pub async fn events(&self) -> Result<Events, ClientError> {
        let answer = self.send(Method::GET, "/v1/events", None).await?;
        if answer.status().is_success() {
            return Ok(Events::new(answer.into_body()));
        }
        let body = answer.collect().await?.to_bytes();
        Err(serde_json::from_slice::<Problem>(&body)?.into())
    }

    /// Makes one call. An answer without a body is read as JSON's `null`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ClientError> {
        let body = self.call_raw(method, path, body).await?;
        Ok(serde_json::from_slice(if body.is_empty() {
            b"null"
        } else {
            &body
        })?)
    }

    pub async fn call_raw(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Bytes, ClientError> {
        let (status, body) = self.exchange(method, path, body).await?;
        if !status.is_success() {
            return Err(serde_json::from_slice::<Problem>(&body)?.into());
        }
        Ok(body)
    }

    /// Gives any answer as it came, so it serves for other servers than an agent too.
    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(hyper::StatusCode, Bytes), ClientError> {
        let (head, body) = self.send(method, path, body).await?.into_parts();
        Ok((head.status, body.collect().await?.to_bytes()))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<hyper::Response<Incoming>, ClientError> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = self
            .request()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(Bytes::from(body)))?;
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
