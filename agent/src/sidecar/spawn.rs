//! Starting a sidecar so that it owes nothing to the agent and outlives it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;

use tokio::process::{Child, Command};

use super::log;

pub fn in_folder(folder: &Path, program: &Path, cgroup: Option<File>) -> io::Result<Child> {
    let log = log::open(folder)?;
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    detach(&mut command, cgroup);
    command.spawn()
}

#[expect(unsafe_code)]
fn detach(command: &mut Command, cgroup: Option<File>) {
    let in_child = move || {
        if let Some(procs) = &cgroup {
            // The agent checks this later, and can then say what went wrong.
            let _ = rustix::io::write(procs, b"0");
        }
        rustix::process::setsid()?;
        close_inherited_on_exec()
    };
    // SAFETY: between fork and exec the closure only makes system calls, and neither allocates
    // nor takes a lock.
    unsafe { command.pre_exec(in_child) };
}

/// Whoever started the agent may have left descriptors open, and would wait for them to close.
#[expect(unsafe_code)]
fn close_inherited_on_exec() -> io::Result<()> {
    // SAFETY: the call takes no pointers, and with this flag it closes nothing before exec.
    let result = unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            libc::c_uint::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
