//! Why a command failed.

use std::io;
use std::path::PathBuf;

use davit_api::{InvalidToken, Problem};
use davit_client::{ClientError, RemoteError};

use crate::daemon::DaemonError;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error(transparent)]
    Daemon(#[from] DaemonError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Remote(#[from] RemoteError),
    #[error(transparent)]
    Token(#[from] InvalidToken),
    #[error("cannot read the token in {0}: {1}")]
    TokenFile(PathBuf, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error(transparent)]
    Host(#[from] davit_host::HostError),
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, String),
    #[error("{0} {1}")]
    Check(PathBuf, davit_host::drive::CheckError),
    #[error("damage was found")]
    Damaged,
    #[error("this needs {0}")]
    Missing(&'static str),
    #[error(transparent)]
    Attach(#[from] davit_attach::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Problem> for CliError {
    fn from(problem: Problem) -> Self {
        Self::Client(problem.into())
    }
}
