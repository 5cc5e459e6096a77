//! Errors, as RFC 9457 problem documents.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::mirror::InvalidMirror;

pub const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

/// The cause of a problem. These names never change; `docs/reference/api.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Code {
    MalformedRequest,
    InvalidName,
    UnknownField,
    InvalidField,
    NotSupported,
    Unauthorized,
    Forbidden,
    PathNotAllowed,
    RequestTimeout,
    NotFound,
    MethodNotAllowed,
    BodyTooLarge,
    DriveUnusable,
    DriveInUse,
    DuplicateDrive,
    ForeignData,
    UnreadableLabel,
    MixedNodes,
    DriveNotEmpty,
    LastDrive,
    CpuUnavailable,
    MemoryUnavailable,
    AddressNotLocal,
    PortInUse,
    TerminationRefused,
    NoCapacity,
    CannotShrink,
    CannotMove,
    CannotChange,
    VolumeInUse,
    ForeignSnapshot,
    Mirrored,
    NotHead,
    PoolLimit,
    PoolNotEmpty,
    ThresholdReached,
    KeyUnavailable,
    VolumeLost,
    AmbiguousName,
    NameExists,
    NodeOffline,
    NodeSuspended,
    FixedField,
    HookFailed,
    NoPreviousVersion,
    NotCancellable,
    Cancelled,
    Busy,
    Interrupted,
    SidecarFailed,
    StoreUnreachable,
    StoreDenied,
    NoSuchBucket,
    BackupDamaged,
    SenderFailed,
    Internal,
    /// A code from a later release.
    #[serde(other)]
    Unknown,
}

impl Code {
    fn status(self) -> (u16, &'static str) {
        use Code::*;
        match self {
            MalformedRequest | InvalidName | UnknownField => (400, "Bad Request"),
            Unauthorized => (401, "Unauthorized"),
            Forbidden | PathNotAllowed => (403, "Forbidden"),
            RequestTimeout => (408, "Request Timeout"),
            NotFound => (404, "Not Found"),
            MethodNotAllowed => (405, "Method Not Allowed"),
            TerminationRefused | NoCapacity | CannotShrink | CannotMove | CannotChange
            | VolumeInUse | ForeignSnapshot | PoolLimit | PoolNotEmpty | ThresholdReached
            | VolumeLost | AmbiguousName | LastDrive | NodeOffline | NotCancellable | Cancelled
            | NameExists | NodeSuspended | FixedField | HookFailed | NoPreviousVersion
            | Mirrored | NotHead => (409, "Conflict"),
            BodyTooLarge => (413, "Content Too Large"),
            InvalidField | NotSupported | DriveUnusable | DriveInUse | DuplicateDrive
            | ForeignData | UnreadableLabel | MixedNodes | DriveNotEmpty | CpuUnavailable
            | MemoryUnavailable | AddressNotLocal | PortInUse | StoreDenied | NoSuchBucket
            | BackupDamaged => (422, "Unprocessable Content"),
            Internal | Unknown => (500, "Internal Server Error"),
            Busy | KeyUnavailable | Interrupted | SidecarFailed | StoreUnreachable
            | SenderFailed => (503, "Service Unavailable"),
        }
    }

    pub fn because(self, detail: impl ToString) -> Problem {
        let (status, title) = self.status();
        Problem {
            title: title.to_owned(),
            status,
            code: self,
            detail: detail.to_string(),
            reasons: Vec::new(),
        }
    }
}

/// It has no `type`, which RFC 9457 reads as `about:blank`; programs match on `code`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub title: String,
    pub status: u16,
    pub code: Code,
    /// What happened, and what to do about it.
    pub detail: String,
    /// Everything that blocks a plan. `code` is the first one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Violation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Reason)]
pub struct Violation {
    pub code: Code,
    pub detail: String,
}

impl From<InvalidMirror> for Problem {
    fn from(error: InvalidMirror) -> Self {
        Code::InvalidField.because(error)
    }
}
