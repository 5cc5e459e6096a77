//! Why a sidecar ended.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use davit_hugepages::PageSize;
use davit_hugepages::cgroup::Cgroup;

use super::cgroup;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the sidecar {cause}; its log ends:\n{log}")]
pub struct Exit {
    pub cause: ExitCause,
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExitCause {
    #[error("hung, and was killed")]
    Hung,
    #[error("was killed for lack of memory, or at its cgroup's memory limit")]
    MemoryLimit,
    #[error("hit its cgroup's hugetlb limit")]
    HugepageLimit,
    #[error("ended with {0}")]
    Ended(ExitStatus),
    /// Only a parent learns the status.
    #[error("ended, with a status that only the agent that started it could know")]
    Unknown,
}

impl ExitCause {
    /// Whether it would happen again with no one's help.
    pub fn is_fault(self) -> bool {
        match self {
            Self::Hung | Self::Unknown => false,
            Self::MemoryLimit | Self::HugepageLimit => true,
            Self::Ended(status) => {
                !status.success() && !matches!(status.signal(), Some(libc::SIGKILL | libc::SIGTERM))
            }
        }
    }
}

/// How often the limits of a process's cgroup have been hit. A rise explains its end.
pub(super) struct LimitHits {
    memory_events: Option<PathBuf>,
    hugetlb: Option<Cgroup>,
    at_first: Hits,
}

#[derive(Clone, Copy, Default)]
struct Hits {
    memory: u64,
    hugetlb: u64,
}

impl LimitHits {
    pub(super) fn of(pid: u32) -> Self {
        let mut hits = Self {
            memory_events: cgroup::of(pid).map(|folder| folder.join("memory.events")),
            hugetlb: Cgroup::of(Path::new("/"), Some(pid)).ok(),
            at_first: Hits::default(),
        };
        hits.at_first = hits.count();
        hits
    }

    pub(super) fn explain(&self, status: Option<ExitStatus>) -> ExitCause {
        let (before, after) = (self.at_first, self.count());
        // The cgroup may be shared, so a hit counts only if the status fits it.
        let killed = status.map(|status| status.signal() == Some(libc::SIGKILL));
        if after.memory > before.memory && killed != Some(false) {
            ExitCause::MemoryLimit
        } else if after.hugetlb > before.hugetlb && killed != Some(true) {
            ExitCause::HugepageLimit
        } else {
            status.map_or(ExitCause::Unknown, ExitCause::Ended)
        }
    }

    fn count(&self) -> Hits {
        let memory = || {
            let events = fs::read_to_string(self.memory_events.as_ref()?).ok()?;
            let kills = (events.lines()).find_map(|line| line.strip_prefix("oom_kill "))?;
            kills.parse().ok()
        };
        let refusals = |size| self.hugetlb.as_ref()?.refusals(size).ok();
        Hits {
            memory: memory().unwrap_or(0),
            hugetlb: PageSize::ALL.into_iter().filter_map(refusals).sum(),
        }
    }
}
