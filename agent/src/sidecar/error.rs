//! Why a sidecar could not be started, stopped or commanded.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use davit_api::{Code, CpuSet};
use davit_sidecar_protocol::CommandError;
use davit_state_files::FileError;

use super::exit::Exit;
use crate::hooks::HookError;
use crate::listen::TcpError;

#[derive(Debug, thiserror::Error)]
pub enum SidecarError {
    #[error("cannot start {program}: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("the node's program, {0}, is missing or damaged")]
    DamagedProgram(PathBuf),
    #[error("cannot write the sidecar's files to {0}")]
    NoWorkdir(String),
    #[error(transparent)]
    Listen(TcpError),
    #[error(transparent)]
    Launcher(#[from] LauncherError),
    #[error(transparent)]
    Exited(#[from] Exit),
    #[error("this agent cannot drive a sidecar of version {0}")]
    Incompatible(String),
    #[error(transparent)]
    Hook(#[from] HookError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("lost touch with the sidecar: {0}")]
    Connection(#[from] io::Error),
    #[error("the sidecar did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the sidecar's response does not fit the command")]
    UnexpectedResponse,
    #[error("the sidecar, process {0}, does not end even when killed; a drive may be stuck")]
    Unkillable(u32),
    #[error("cannot provide the node's hugepages: {0}")]
    Pages(#[from] davit_hugepages::Error),
    #[error(transparent)]
    Refused(#[from] CommandError),
}

#[derive(Debug, thiserror::Error)]
pub enum LauncherError {
    #[error("its pod is not running: no launcher listens on {}", .0.display())]
    Absent(PathBuf),
    #[error("its pod's launcher speaks version {0} of the protocol; upgrade the agent")]
    Incompatible(u32),
    #[error("its pod and the agent's must both have `hostPID`")]
    OtherNamespace,
    #[error("its pod was granted CPUs {granted}, too few for {wanted} reactors")]
    TooFewCpus { granted: CpuSet, wanted: usize },
    #[error("its pod cannot start the sidecar: {0}")]
    Spawn(String),
    #[error("lost touch with its pod's launcher: {0}")]
    Connection(#[from] io::Error),
}

impl SidecarError {
    pub fn code(&self) -> Code {
        self.code_and_advice().0
    }

    /// The message for the caller of the API. A node's status shows the plain one.
    pub fn with_advice(&self) -> String {
        match self.code_and_advice().1 {
            "" => self.to_string(),
            advice => format!("{self}; {advice}"),
        }
    }

    fn code_and_advice(&self) -> (Code, &'static str) {
        match self {
            Self::Listen(error) => (error.code(), ""),
            Self::Hook(_) => (Code::HookFailed, ""),
            Self::Refused(error) => explain_refusal(error),
            Self::NoWorkdir(_) => (Code::Internal, "make one of them writable"),
            Self::Pages(_) => (Code::MemoryUnavailable, "or set `hugepages` to off"),
            Self::Incompatible(_) | Self::DamagedProgram(_) => {
                (Code::SidecarFailed, "upgrade the node")
            }
            _ => (Code::SidecarFailed, "the call is safe to repeat"),
        }
    }
}

fn explain_refusal(error: &CommandError) -> (Code, &'static str) {
    use CommandError::*;
    match error {
        CannotListen(_) => (Code::SidecarFailed, "`davit node logs` has the cause"),
        Malformed(_) => (
            Code::SidecarFailed,
            "upgrade the node, if it is older than the agent",
        ),
        DriveFull(_) | NoSpace(_) => (Code::NoCapacity, "delete a volume or add a drive"),
        TooManySnapshots => (Code::NoCapacity, "delete one"),
        TooManyVolumes(_) => (Code::NoCapacity, "raise its `maxSubsystemCount`"),
        NoRoom { .. } => (Code::NoCapacity, "add a drive"),
        CannotShrink { .. } => (Code::CannotShrink, "give at least that size"),
        Busy(_) | Resyncing => (Code::Busy, "try again afterwards"),
        Connected => (Code::VolumeInUse, "detach it there first, or use force"),
        Reconnecting(_) => (
            Code::VolumeInUse,
            "attach and detach it there, or use force if that host will not return",
        ),
        Differs => (Code::NameExists, "choose another name"),
        InheritedMode => (Code::InvalidField, "give the clone an `accessMode`"),
        ForeignRecord(_) => (Code::InvalidField, "leave mirrors to the controller"),
        NoSecretsKey => (
            Code::KeyUnavailable,
            "see that the agent can write to its key folder",
        ),
        SecretUnreadable => (
            Code::KeyUnavailable,
            "import the keys of the host that had the drive, or give new secrets",
        ),
        ForeignSnapshot => (Code::ForeignSnapshot, "clone it instead"),
        Mirrored => (Code::Mirrored, "change its object in Kubernetes"),
        NotHead => (Code::NotHead, "ask the agent of its head"),
        Cancelled => (Code::Cancelled, "what has moved stays moved"),
        _ => (Code::SidecarFailed, "the call is safe to repeat"),
    }
}
