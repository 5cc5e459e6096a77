//! What the reconcilers of the two kinds that hold data, Volume and Snapshot, share.

use davit_policy::volume::readiness;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{HANDLE, Handle};
use kube::{Resource, ResourceExt};

use crate::runtime::{Error, Result};

/// Keeps the object until its data has been deleted.
pub const FINALIZER: &str = "davit.internal/data";

/// Takes out the failures that go into the condition `Ready`: a step that is blocked, and a call to
/// an agent that has failed.
pub fn catch<T>(result: Result<T>) -> Result<Result<T, Cause>> {
    match result {
        Err(Error::Stopped(Outcome::Blocked(cause))) => Ok(Err(cause)),
        Err(Error::Agent(error)) => Ok(Err(readiness::reason_for(error.code()).because(error))),
        other => other.map(Ok),
    }
}

/// The handle that the object had when it was saved. Tools that restore objects drop the status, and
/// keep annotations.
pub fn former_handle(object: &impl Resource) -> Result<Option<Handle>, Cause> {
    let text = object.annotations().get(HANDLE);
    let unreadable = |_| Reason::InvalidSpec.because(format!("{HANDLE} is not a handle"));
    text.map(|it| it.parse().map_err(unreadable)).transpose()
}

/// For an object with a former handle, whose data cannot be found.
pub fn not_found() -> Cause {
    Reason::Offline.because(format!(
        "it has been in use, and no node that can be reached has it; bring that node back, \
         or remove the annotation {HANDLE} to start afresh"
    ))
}
