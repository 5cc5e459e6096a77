//! Why a step did not finish.

use std::io;
use std::net::SocketAddr;

use davit_api::{Code, Problem};
use davit_client::ClientError;
use davit_policy::{Cause, Outcome};
use tokio_rustls::rustls;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A step has ended its reconcile early. This is no failure of the controller.
    #[error("{}", .0.cause().map_or("it cannot go on yet", |it| &it.message))]
    Stopped(Outcome),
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
    ApiTimeout,
    #[error("{0}")]
    Waiting(String),
    #[error("it was interrupted")]
    Interrupted,
    #[error("{0} things were left out; remove their causes, and run this again")]
    PartlyRecovered(usize),
    #[error("a reconciler has ended")]
    Ended,
}

impl From<Outcome> for Error {
    fn from(outcome: Outcome) -> Self {
        Self::Stopped(outcome)
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::Stopped(cause.into())
    }
}

impl Error {
    /// The outcome with which a step has stopped, as in `steps().await.or_else(Error::outcome)?`.
    pub fn outcome(self) -> Result<Outcome, Self> {
        match self {
            Self::Stopped(outcome) => Ok(outcome),
            error => Err(error),
        }
    }

    /// Someone else changed the object first.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::Kubernetes(kube::Error::Api(status))
            if status.is_conflict() || status.is_already_exists())
    }
}

/// The outcome of steps that are done unless one of them stops.
pub fn outcome_of(steps: Result<(), Error>) -> Result<Outcome, Error> {
    steps.map(|()| Outcome::Done).or_else(Error::outcome)
}

/// Why a call to an agent has failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(Problem),
    #[error(transparent)]
    Failed(ClientError),
    #[error("the agent at {0} does not answer")]
    NoAnswer(SocketAddr),
}

impl From<ClientError> for CallError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Refused(problem) => Self::Refused(problem),
            error => Self::Failed(error),
        }
    }
}

impl CallError {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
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
