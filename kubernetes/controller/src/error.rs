//! Why a piece of work has to be tried again. What a user must mend is a condition instead.

use std::io;
use std::net::SocketAddr;

use davit_api::Code;
use tokio_rustls::rustls;

use crate::agents::CallError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Kubernetes API: {0}")]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Agent(#[from] CallError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("cannot issue a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set TLS up: {0}")]
    Tls(#[from] rustls::Error),
    #[error("the Secret {0} is damaged; restore it, or delete it to have a new one made")]
    DamagedSecret(String),
    #[error("the system gives no random bytes")]
    NoRandomness,
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot wait for signals: {0}")]
    Signals(io::Error),
    #[error("cannot start threads: {0}")]
    Threads(io::Error),
    #[error("the Kubernetes API does not answer")]
    SilentApi,
    #[error("{0}")]
    Waiting(String),
    #[error("it was interrupted")]
    Interrupted,
    #[error("{0} things were left out; mend their causes, and run this again")]
    PartlyRecovered(usize),
    #[error("a reconciler has ended")]
    Ended,
}

impl Error {
    /// Someone else changed the object first.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Kubernetes(kube::Error::Api(status))
            if status.is_conflict() || status.is_already_exists())
    }
}

/// For calls whose object may be gone already.
pub trait UnlessAbsent<T> {
    fn unless_absent(self) -> Result<Option<T>, Error>;
}

impl<T> UnlessAbsent<T> for Result<T, kube::Error> {
    fn unless_absent(self) -> Result<Option<T>, Error> {
        match self {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            other => Ok(Some(other?)),
        }
    }
}

impl<T> UnlessAbsent<T> for Result<T, CallError> {
    fn unless_absent(self) -> Result<Option<T>, Error> {
        match self {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
            other => Ok(Some(other?)),
        }
    }
}
