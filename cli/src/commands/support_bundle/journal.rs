//! What systemd's journal holds about Davit's units.

use std::io;
use std::process::Command;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot run journalctl: {0}")]
    Spawn(#[from] io::Error),
    #[error("journalctl failed: {0}")]
    Failed(String),
}

/// Earlier boots are included, since the fault may be what ended one.
pub fn recent() -> Result<Vec<u8>, JournalError> {
    let output = Command::new("journalctl")
        .args(["--unit=davit-agent.service", "--unit=davit-nodes.service"])
        .args(["--lines=20000", "--output=short-iso-precise", "--all"])
        .output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(JournalError::Failed(complaint.trim().to_owned()))
}
