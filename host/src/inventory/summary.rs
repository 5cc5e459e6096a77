//! The facts that are cheap enough to read for every poll. No disk is opened for them.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use davit_api::{CpuSet, PciAddress};
use uuid::Uuid;

use super::network;
use crate::sysfs::{boot_id, kernel_view, pci_folder};
use crate::sysroot::{HostError, Sysroot};

const NODES: &str = "sys/devices/system/node";

pub struct HostSummary {
    pub hostname: String,
    pub boot_id: Option<Uuid>,
    pub cpus: CpuSet,
    pub numa_nodes: Vec<(u32, CpuSet)>,
    pub memory: Memory,
    /// Those that the kernel's `nvme` driver has.
    pub controllers: Vec<KernelController>,
    pub links: Vec<Link>,
}

pub struct Memory {
    pub total: u64,
    pub available: u64,
    pub huge_total: u64,
    pub huge_free: u64,
}

pub struct KernelController {
    pub address: PciAddress,
    /// Such as `nvme0`.
    pub name: String,
    pub nqn: String,
    pub model: String,
    pub serial: String,
    pub first_disk: Option<KernelDisk>,
}

pub struct KernelDisk {
    pub name: String,
    pub size: u64,
    pub block_size: u32,
}

pub struct Link {
    pub name: String,
    pub numa_node: Option<u32>,
    pub ipv4: Option<Ipv4Addr>,
    pub operstate: String,
    /// One of the kernel's `ARPHRD_` numbers.
    pub hardware: u16,
}

/// What cannot change while the host runs.
#[derive(Default)]
pub struct MachineInfo {
    pub system_id: Option<String>,
    pub cpu_hertz: Option<u64>,
}

impl HostSummary {
    pub fn read(root: &Path) -> Result<Self, HostError> {
        let sys = Sysroot::open(root)?;
        let cpus: Option<CpuSet> = sys.value("sys/devices/system/cpu/online")?;
        let cpus = cpus.unwrap_or_default();
        let mut controllers = Vec::new();
        for entry in sys.list("sys/bus/pci/drivers/nvme")? {
            if let Ok(address) = entry.parse() {
                controllers.extend(controller(&sys, address)?);
            }
        }
        Ok(Self {
            hostname: sys.text("proc/sys/kernel/hostname")?.unwrap_or_default(),
            boot_id: boot_id(&sys)?,
            numa_nodes: numa_nodes(&sys, &cpus)?,
            memory: memory(&sys.text("proc/meminfo")?.unwrap_or_default()),
            links: links(&sys)?,
            controllers,
            cpus,
        })
    }
}

impl MachineInfo {
    /// Only root may read the firmware's id, and some machines have none.
    pub fn read(root: &Path) -> Result<Self, HostError> {
        let sys = Sysroot::open(root)?;
        let ids = ["sys/class/dmi/id/product_uuid", "etc/machine-id"];
        let kilohertz: Option<u64> =
            sys.value("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")?;
        Ok(Self {
            system_id: ids.iter().find_map(|path| sys.private_text(path).ok()?),
            cpu_hertz: kilohertz.map(|rate| rate.saturating_mul(1000)),
        })
    }
}

impl Link {
    pub fn has_carrier(&self, root: &Path) -> bool {
        // The file cannot be read while the link is down.
        let path = root.join("sys/class/net").join(&self.name).join("carrier");
        std::fs::read(path).is_ok_and(|text| text.starts_with(b"1"))
    }

    /// Whether it, or a port below it if it is a bridge, bond or VLAN, is on an RDMA device.
    pub fn has_rdma(&self, root: &Path) -> Result<bool, HostError> {
        let sys = Sysroot::open(root)?;
        let mut names = vec![self.name.clone()];
        while let Some(name) = names.pop() {
            let folder = format!("sys/class/net/{name}");
            if sys.exists(&format!("{folder}/device/infiniband")) {
                return Ok(true);
            }
            let entries = sys.list(&folder)?;
            let lower = entries.iter().filter_map(|one| one.strip_prefix("lower_"));
            names.extend(lower.map(str::to_owned));
        }
        Ok(false)
    }
}

fn numa_nodes(sys: &Sysroot, online: &CpuSet) -> Result<Vec<(u32, CpuSet)>, HostError> {
    let Some(ids) = sys.value::<CpuSet>(&format!("{NODES}/online"))? else {
        return Ok(vec![(0, online.clone())]);
    };
    let node = |id| {
        let cpus = sys.value(&format!("{NODES}/node{id}/cpulist"))?;
        Ok((id, cpus.unwrap_or_default()))
    };
    ids.iter().map(node).collect()
}

fn memory(meminfo: &str) -> Memory {
    let number = |key: &str| -> u64 {
        let rest = meminfo.lines().find_map(|line| line.strip_prefix(key));
        rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok())
            .unwrap_or(0)
    };
    let bytes = |key| number(key).saturating_mul(1024);
    Memory {
        total: bytes("MemTotal:"),
        available: bytes("MemAvailable:"),
        huge_total: bytes("Hugetlb:"),
        huge_free: number("HugePages_Free:").saturating_mul(bytes("Hugepagesize:")),
    }
}

fn controller(sys: &Sysroot, address: PciAddress) -> Result<Option<KernelController>, HostError> {
    let folder = format!("{}/nvme", pci_folder(address));
    let Some(name) = sys.list(&folder)?.pop() else {
        return Ok(None);
    };
    let mut seen = kernel_view(sys, address)?;
    let first_disk = seen.disks.pop_first().map(|name| disk(sys, name));
    let nqn = sys.text(&format!("{folder}/{name}/subsysnqn"))?;
    Ok(Some(KernelController {
        address,
        name,
        nqn: nqn.unwrap_or_default(),
        model: seen.model.unwrap_or_default(),
        serial: seen.serial.unwrap_or_default(),
        first_disk: first_disk.transpose()?.flatten(),
    }))
}

fn disk(sys: &Sysroot, name: String) -> Result<Option<KernelDisk>, HostError> {
    let sectors: Option<u64> = sys.value(&format!("sys/class/block/{name}/size"))?;
    let block_size = sys.value(&format!("sys/class/block/{name}/queue/logical_block_size"))?;
    Ok(sectors
        .zip(block_size)
        .map(|(sectors, block_size)| KernelDisk {
            name,
            size: sectors.saturating_mul(512),
            block_size,
        }))
}

fn links(sys: &Sysroot) -> Result<Vec<Link>, HostError> {
    let mut links = Vec::new();
    for interface in network::read(sys)? {
        let file = |name| format!("sys/class/net/{}/{name}", interface.name);
        let mut addresses = interface.addresses.iter().flatten();
        links.push(Link {
            numa_node: interface.numa_node,
            ipv4: addresses.find_map(|address| match address {
                IpAddr::V4(address) => Some(*address),
                IpAddr::V6(_) => None,
            }),
            operstate: sys.text(&file("operstate"))?.unwrap_or_default(),
            hardware: sys.value(&file("type"))?.unwrap_or_default(),
            name: interface.name,
        });
    }
    Ok(links)
}
