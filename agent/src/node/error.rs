//! Why a node refused a call, or failed in it.

use davit_api::{Code, Name};
use davit_host::drive::DriveError;
use davit_host::nvme::NvmeError;
use davit_state_files::FileError;
use uuid::Uuid;

use crate::hooks::HookError;
use crate::plan::Violations;
use crate::plan::node::drive_code;
use crate::sidecar::SidecarError;
use crate::state::record::Locator;

pub const DAMAGE_ADVICE: &str = "once the file is repaired, restart the agent; or shut the node down \
    and `davit node apply` its spec, which adopts its drives";

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("node {0} is still busy with other work; try again later")]
    Busy(Name),
    #[error("node {0} has just been removed")]
    Removed(Name),
    #[error("node {0} is not serving: {1}")]
    NotServing(Name, String),
    #[error("node {0} is about to restart; try again later")]
    Restarting(Name),
    #[error("node {0} is not online; restart it first")]
    Offline(Name),
    #[error("node {0} still has a sidecar, but its record cannot be read: {1}; {DAMAGE_ADVICE}")]
    UnrecordedSidecar(Name, String),
    #[error(
        "an earlier change of node {0} could not be finished: {1}; try again once that is repaired"
    )]
    PendingChange(Name, Box<Self>),
    #[error("{0}\nundoing the change failed too: {1}")]
    UndoFailed(Box<Self>, Box<Self>),
    #[error("a sidecar in a pod runs the program of its image; change the image")]
    UpgradeInPod,
    #[error(
        "node {0} has no upgrade to undo; install the release that you want, and upgrade to it"
    )]
    NoPreviousVersion(Name),
    #[error(
        "node {node} cannot go back: its upgrade gave its drives format {has}, and the earlier release reads only format {reads}"
    )]
    NewerDriveFormat { node: Name, has: u32, reads: u32 },
    #[error("node {0} has no drive {1}; `davit drive list` shows them")]
    NoDrive(Name, Uuid),
    #[error("{0} holds {1} of the node's volumes and snapshots; evacuate it, or delete them first")]
    DriveNotEmpty(Locator, usize),
    #[error("{0} cannot be loaded: {1}; repair it or leave it out")]
    DriveNotLoaded(Locator, String),
    #[error("{0} {1}")]
    Drive(Locator, DriveError),
    #[error(transparent)]
    Wipe(Violations),
    #[error(transparent)]
    Nvme(#[from] NvmeError),
    #[error(transparent)]
    Hook(#[from] HookError),
    #[error("{}", .0.with_advice())]
    Sidecar(#[from] SidecarError),
    #[error("cannot keep the agent's state: {0}")]
    File(#[from] FileError),
}

impl NodeError {
    pub fn code(&self) -> Code {
        use NodeError::*;
        match self {
            Busy(_) | Restarting(_) | PendingChange(..) => Code::Busy,
            Removed(_) | NoDrive(..) => Code::NotFound,
            NotServing(..) => Code::SidecarFailed,
            Offline(_) | UnrecordedSidecar(..) => Code::NodeOffline,
            UpgradeInPod => Code::NotSupported,
            NoPreviousVersion(_) | NewerDriveFormat { .. } => Code::NoPreviousVersion,
            DriveNotEmpty(..) => Code::DriveNotEmpty,
            DriveNotLoaded(..) => Code::DriveUnusable,
            File(_) => Code::Internal,
            UndoFailed(cause, _) => cause.code(),
            Drive(_, error) => drive_code(error),
            Wipe(failures) => failures.code(),
            Nvme(error) => error.code(),
            Hook(_) => Code::HookFailed,
            Sidecar(error) => error.code(),
        }
    }
}
