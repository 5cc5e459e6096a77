//! The SPDK process. It outlives the agent.
//!
//! Its standard input is a locked file that holds its id. So the lock lasts exactly as long as the
//! process does, whatever the program is, and a reused id is never taken for it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use davit_agent::sidecar::log;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::task::block_in_place;

const PID_FILE: &str = "spdk.pid";
/// The control plane waits ten seconds.
const KILL_TIMEOUT: Timespec = Timespec {
    tv_sec: 9,
    tv_nsec: 0,
};

pub struct Process {
    pid: Pid,
    pidfd: OwnedFd,
}

struct Thread {
    name: String,
    state: String,
    user_ticks: u64,
    system_ticks: u64,
}

impl Process {
    pub fn start(folder: &Path, program: &Path, arguments: &[String]) -> io::Result<()> {
        let path = folder.join(PID_FILE);
        let pid_file = (File::options().read(true).write(true))
            .create(true)
            .truncate(false)
            .open(path)?;
        pid_file.try_lock()?;
        pid_file.set_len(0)?;
        let log = log::open(folder)?;
        let mut child = Command::new(program)
            .args(arguments)
            .current_dir(folder)
            .stdin(pid_file.try_clone()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()?;
        let pid = child.id().unwrap_or_default();
        if let Err(error) = pid_file.write_all_at(pid.to_string().as_bytes(), 0) {
            child.start_kill()?;
            return Err(error);
        }
        tokio::spawn(async move {
            if let Ok(status) = child.wait().await {
                tracing::info!(pid, %status, "simplyblock's SPDK ended");
            }
        });
        Ok(())
    }

    pub fn find(folder: &Path) -> Option<Self> {
        let file = File::open(folder.join(PID_FILE)).ok()?;
        let id = io::read_to_string(&file).ok()?.parse::<u32>().ok()?;
        let pid = Pid::from_raw(id.try_into().ok()?)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        let attempt = file.try_lock_shared().map(|()| file.unlock());
        matches!(attempt, Err(TryLockError::WouldBlock)).then_some(Self { pid, pidfd })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Returns once it has let go of its drives and pages.
    pub fn kill(self) -> io::Result<()> {
        // Whether or not the signal was sent, only the end of the process counts.
        let _ = kill_process_group(self.pid, Signal::KILL);
        let mut ended = [PollFd::new(&self.pidfd, PollFlags::IN)];
        let wait = || poll(&mut ended, Some(&KILL_TIMEOUT));
        match block_in_place(|| rustix::io::retry_on_intr(wait))? {
            0 => Err(io::ErrorKind::TimedOut.into()),
            _ => Ok(()),
        }
    }

    /// Each thread, with the clock ticks that it used in one second.
    pub async fn sample_threads(&self) -> io::Result<Value> {
        let before = self.threads()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let describe = |(id, now): (u32, Thread)| {
            let then = before.get(&id).unwrap_or(&now);
            let wchan = fs::read_to_string(format!("/proc/{}/task/{id}/wchan", self.id()));
            json!({
                "tid": id.to_string(),
                "comm": now.name,
                "state": now.state,
                "wchan": wchan.unwrap_or_default(),
                "utime_delta": now.user_ticks.saturating_sub(then.user_ticks),
                "stime_delta": now.system_ticks.saturating_sub(then.system_ticks),
            })
        };
        let threads: Vec<_> = self.threads()?.into_iter().map(describe).collect();
        Ok(json!({"pid": self.id(), "threads": threads}))
    }

    fn threads(&self) -> io::Result<BTreeMap<u32, Thread>> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.id()))?.flatten();
        let stats = entries.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
        Ok(stats.filter_map(|stat| parse_stat(&stat)).collect())
    }
}

/// Fails if `program` is neither a file nor on the PATH.
pub fn locate(program: &Path) -> io::Result<()> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&folders).map(|folder| folder.join(program));
    let found = program.is_file() || places.any(|place| place.is_file());
    found.then_some(()).ok_or(io::ErrorKind::NotFound.into())
}

fn parse_stat(stat: &str) -> Option<(u32, Thread)> {
    let (id, rest) = stat.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    let thread = Thread {
        name: name.to_owned(),
        state: fields.next()?.to_owned(),
        user_ticks: fields.nth(10)?.parse().ok()?,
        system_ticks: fields.next()?.parse().ok()?,
    };
    Some((id.parse().ok()?, thread))
}
