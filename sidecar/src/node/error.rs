//! Turns errnos into the errors of commands, and back.

use davit_sidecar_protocol::CommandError;
use davit_spdk::Errno;

use crate::drive::Drive;

pub type CommandResult<T> = Result<T, CommandError>;

pub fn failed(action: &str) -> impl Fn(Errno) -> CommandError {
    move |errno| CommandError::Failed(format!("cannot {action}: {errno}"))
}

pub fn malformed(reason: impl ToString) -> CommandError {
    CommandError::Malformed(reason.to_string())
}

/// Why a drive did not take a change.
pub fn not_stored(drive: &Drive) -> impl Fn(Errno) -> CommandError {
    move |errno| match errno {
        _ if drive.device.has_failed() => CommandError::DriveOffline(drive.id),
        Errno::ENOSPC => CommandError::DriveFull(drive.id),
        errno => failed("store the change")(errno),
    }
}

pub fn errno(error: CommandError) -> Errno {
    match error {
        CommandError::DriveFull(_) => Errno::ENOSPC,
        _ => Errno::EIO,
    }
}
