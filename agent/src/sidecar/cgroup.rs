//! The cgroup, of version 2, of a node that has `resources`. Other sidecars stay in the agent's.
//!
//! A cgroup that hands controllers down can hold no process. So nodes get a subtree of their own
//! beside the agent's subgroup, or else at the top. Below the agent's own cgroup, it would keep
//! systemd from putting a new agent there.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use davit_api::{Resources, UnappliedLimit};
use uuid::Uuid;

const ROOT: &str = "/sys/fs/cgroup";
/// The `DelegateSubgroup=` of the agent's unit.
const AGENT_SUBGROUP: &str = "agent";
const CONTROLLERS: [&str; 5] = ["cpuset", "cpu", "memory", "io", "hugetlb"];
const QUOTA_PERIOD_MICROSECONDS: u64 = 100_000;

pub struct NodeCgroup {
    /// The highest cgroup that we may change.
    top: PathBuf,
    nodes: PathBuf,
    own: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum CgroupError {
    #[error("{ROOT} is not a cgroup file system of version 2")]
    NoVersion2,
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("the kernel offers no `{0}` here; its controller is absent or not delegated")]
    NotOffered(&'static str),
}

struct Setting {
    field: &'static str,
    file: &'static str,
    desired: Option<String>,
    unlimited: &'static str,
}

fn settings(limits: &Resources) -> [Setting; 7] {
    let set = |field, file, desired, unlimited| Setting {
        field,
        file,
        desired,
        unlimited,
    };
    let cpus = limits.cpus.as_ref().map(ToString::to_string);
    let nodes = limits.memory_nodes.as_ref().map(ToString::to_string);
    let [memory, swap] = [limits.memory, limits.swap].map(|size| Some(size?.0.to_string()));
    let [cpu_weight, io_weight] =
        [limits.cpu_weight, limits.io_weight].map(|weight| Some(weight?.get().to_string()));
    let quota = limits.cpu_quota_percent.map(|percent| {
        let share = u64::from(percent.get()) * QUOTA_PERIOD_MICROSECONDS / 100;
        format!("{share} {QUOTA_PERIOD_MICROSECONDS}")
    });
    [
        set("cpus", "cpuset.cpus", cpus, "\n"),
        set("memoryNodes", "cpuset.mems", nodes, "\n"),
        set("memory", "memory.max", memory, "max"),
        set("swap", "memory.swap.max", swap, "max"),
        set("cpuWeight", "cpu.weight", cpu_weight, "100"),
        set("cpuQuotaPercent", "cpu.max", quota, "max"),
        set("ioWeight", "io.weight", io_weight, "100"),
    ]
}

impl NodeCgroup {
    pub fn of(node: Uuid) -> Self {
        let subgroup = of(std::process::id()).filter(|own| own.ends_with(AGENT_SUBGROUP));
        let top = (subgroup.as_deref().and_then(Path::parent)).unwrap_or(Path::new(ROOT));
        let nodes = top.join("davit-nodes");
        Self {
            top: top.to_owned(),
            own: nodes.join(node.to_string()),
            nodes,
        }
    }

    /// Sets the limits and, given a process, puts it under them. Returns those not in force.
    pub fn apply(&self, limits: &Resources, pid: Option<u32>) -> Vec<UnappliedLimit> {
        if limits.is_empty() {
            return Vec::new();
        }
        let ready = self.create().and_then(|()| self.attach(pid));
        let unapplied = |setting: Setting| {
            let reason = match &ready {
                Ok(()) => self.set(&setting).err()?.to_string(),
                Err(error) => error.to_string(),
            };
            setting.desired.map(|_| UnappliedLimit {
                field: setting.field.to_owned(),
                reason,
            })
        };
        settings(limits).into_iter().filter_map(unapplied).collect()
    }

    /// The file through which a process joins, if the node has a cgroup.
    pub fn procs_file(&self) -> Option<File> {
        let path = self.own.join("cgroup.procs");
        File::options().write(true).open(path).ok()
    }

    /// Drops earlier limits. The parent stays, since an operator may have set some there.
    pub fn reset(&self) {
        let _ = fs::remove_dir(&self.own);
    }

    /// Most nodes have none, and their parent stays while another node is in it.
    pub fn remove(&self) {
        let _ = fs::remove_dir(&self.own).and_then(|()| fs::remove_dir(&self.nodes));
    }

    fn create(&self) -> Result<(), CgroupError> {
        if !Path::new(ROOT).join("cgroup.controllers").exists() {
            return Err(CgroupError::NoVersion2);
        }
        fs::create_dir_all(&self.own)
            .map_err(|error| CgroupError::Write(self.own.clone(), error))?;
        for parent in [&self.top, &self.nodes] {
            for controller in CONTROLLERS {
                // One that is lacking shows when its files are.
                let switches = parent.join("cgroup.subtree_control");
                let _ = write(&switches, &format!("+{controller}"));
            }
        }
        Ok(())
    }

    fn attach(&self, pid: Option<u32>) -> Result<(), CgroupError> {
        match pid.filter(|pid| of(*pid).as_ref() != Some(&self.own)) {
            Some(pid) => write(&self.own.join("cgroup.procs"), &pid.to_string()),
            None => Ok(()),
        }
    }

    fn set(&self, setting: &Setting) -> Result<(), CgroupError> {
        let value = setting.desired.as_deref().unwrap_or(setting.unlimited);
        match write(&self.own.join(setting.file), value) {
            Err(CgroupError::Write(_, error)) if error.kind() == ErrorKind::NotFound => {
                Err(CgroupError::NotOffered(setting.file))
            }
            outcome => outcome,
        }
    }
}

/// The folder of a process's cgroup.
pub(super) fn of(pid: u32) -> Option<PathBuf> {
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let path = table.lines().find_map(|line| line.strip_prefix("0::/"))?;
    Some(Path::new(ROOT).join(path))
}

fn write(path: &Path, value: &str) -> Result<(), CgroupError> {
    let file = File::options().write(true).open(path);
    file.and_then(|mut file| file.write_all(value.as_bytes()))
        .map_err(|error| CgroupError::Write(path.to_owned(), error))
}
