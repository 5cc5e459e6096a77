//! CPUs, their cores and their extensions.

use std::collections::BTreeSet;
use std::path::Path;

use davit_api::CpuSet;
use davit_api::inventory::Cpus;

use crate::spdk_lock::locked_cpus;
use crate::sysroot::{HostError, Sysroot};

const CPUS: &str = "sys/devices/system/cpu";
/// As `/proc/cpuinfo` spells them; `pni` is SSE3.
const X86_64_V2: [&str; 7] = [
    "cx16", "lahf_lm", "pni", "popcnt", "sse4_1", "sse4_2", "ssse3",
];

pub(super) fn read(sys: &Sysroot) -> Result<Cpus, HostError> {
    let path = format!("{CPUS}/online");
    let online: CpuSet = sys.value(&path)?.ok_or_else(|| sys.missing(&path))?;
    let allowed = cpuset(sys)?.map_or_else(
        || online.clone(),
        |set| online.filter(|cpu| set.contains(cpu)),
    );

    let mut cores = Vec::new();
    let mut seen = BTreeSet::new();
    for cpu in online.iter() {
        if seen.contains(&cpu) {
            continue;
        }
        let topology = |file| sys.value::<CpuSet>(&format!("{CPUS}/cpu{cpu}/topology/{file}"));
        let siblings = topology("core_cpus_list")?
            .or(topology("thread_siblings_list")?)
            .unwrap_or_default();
        let is_new = |cpu: &u32| online.contains(*cpu) && seen.insert(*cpu);
        cores.push(siblings.iter().chain([cpu]).filter(is_new).collect());
    }

    // Other architectures have no line of this name.
    let flags = sys.ask("CPU flags", || {
        let info = sys.private_text("proc/cpuinfo")?.unwrap_or_default();
        Ok(info
            .lines()
            .find_map(|line| line.strip_prefix("flags"))
            .map(str::to_owned))
    })?;
    let lacks = |flag: &&str| {
        flags
            .as_ref()
            .is_some_and(|flags| !flags.split(' ').any(|has| has == *flag))
    };
    Ok(Cpus {
        locked: sys.ask("locked CPUs", || Ok(locked_cpus(&sys.root, &online)))?,
        missing_flags: X86_64_V2
            .into_iter()
            .filter(lacks)
            .map(str::to_owned)
            .collect(),
        online,
        allowed,
        cores,
    })
}

/// A sidecar inherits our cgroup but sets its own affinity, so the cpuset is what binds it. Our
/// affinity, which omits isolated CPUs, serves only where no cpuset can be read.
fn cpuset(sys: &Sysroot) -> Result<Option<CpuSet>, HostError> {
    let cgroups = sys.text("proc/self/cgroup")?.unwrap_or_default();
    let unified = cgroups
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))
        .filter(|path| !path.starts_with(".."));
    let unified = unified.map(Path::new);
    for cgroup in unified.into_iter().flat_map(Path::ancestors) {
        let path = format!("sys/fs/cgroup/{}/cpuset.cpus.effective", cgroup.display());
        if let Some(cpus) = sys.value(&path)? {
            return Ok(Some(cpus));
        }
    }
    let status = "proc/self/status";
    sys.field(status, "Cpus_allowed_list")?
        .map(|list| sys.parse(status, &list))
        .transpose()
}
