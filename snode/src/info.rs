//! The host and the share in simplyblock's words.
//!
//! The control plane polls this. So each answer is read afresh, but from cheap sources, and the
//! planner runs only while no stored plan fits what they show.

use std::collections::BTreeMap;

use davit_api::host_plan::{HostPlan, PlannedDrive};
use davit_api::{PciAddress, Problem};
use davit_host::inventory::glance::{Glance, KernelController, Link, Nameplate};
use davit_host::nvme::Binding;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::record::{Record, Tuning};
use crate::roles::{Lcores, Roles};
use crate::share::MAX_VOLUMES;
use crate::{Snode, cannot, drives, root};

/// SPDK's own defaults. The control plane replaces them as it adds the node.
const SMALL_BUFFERS: u32 = 8192;
const LARGE_BUFFERS: u32 = 1024;
/// What simplyblock's SPDK needs beside its hugepages.
const SYSTEM_MEMORY: u64 = 2 << 30;

pub(crate) struct Sight {
    pub host: Glance,
    bound: Vec<Binding>,
}

impl Sight {
    pub fn take() -> Result<Self, Problem> {
        block_in_place(|| {
            let host = Glance::take(root()).map_err(cannot("read this host"))?;
            let mut bound = Vec::new();
            for binding in drives::bindings()? {
                bound.extend(binding.is_in_force(root())?.then_some(binding));
            }
            Ok(Self { host, bound })
        })
    }

    pub fn link(&self, name: &str) -> Option<&Link> {
        self.host.links.iter().find(|link| link.name == name)
    }

    pub fn devices(&self) -> Value {
        let kernel = &self.host.controllers;
        json!({
            "nvme_devices": kernel.iter().filter_map(device).collect::<Vec<_>>(),
            "nvme_pcie_list": kernel.iter().map(|one| one.address).collect::<Vec<_>>(),
            "spdk_devices": [],
            "spdk_pcie_list": self.bound.iter().map(|one| one.address).collect::<Vec<_>>(),
        })
    }

    fn shows(&self, drive: &PlannedDrive) -> bool {
        let kernel = self.host.controllers.iter();
        let mut all = (kernel.map(|one| (one.address, &one.serial)))
            .chain(self.bound.iter().map(|one| (one.address, &one.serial)));
        all.any(|seen| seen == (drive.address, &drive.serial))
    }
}

impl Snode {
    /// There is no `lsblk`: given that, simplyblock takes every disk that looks unused.
    pub(crate) async fn info(&self) -> Result<Value, Problem> {
        let sight = Sight::take()?;
        let (host, memory) = (&sight.host, &sight.host.memory);
        let nameplate =
            (self.nameplate).get_or_init(|| Nameplate::read(root()).unwrap_or_default());
        let topology = (host.numa_nodes.iter()).map(|(id, cpus)| (id, Vec::from_iter(cpus.iter())));
        let links = host.links.iter().map(|one| (&one.name, interface(one)));
        let share = self.current_share(&sight).await;

        let mut info = sight.devices();
        for (key, value) in [
            ("cluster_id", json!("")),
            ("hostname", json!(host.hostname.split('.').next())),
            (
                "system_id",
                json!(nameplate.system_id.as_deref().unwrap_or("")),
            ),
            ("cpu_count", json!(host.cpus.len())),
            ("cpu_hz", json!(nameplate.cpu_hertz.unwrap_or(1))),
            ("cpu_topology", json!(BTreeMap::from_iter(topology))),
            ("memory", json!(memory.total)),
            ("hugepages", json!(memory.huge_total)),
            (
                "memory_details",
                json!({
                    "total": memory.total,
                    "free": memory.available,
                    "huge_total": memory.huge_total,
                    "huge_free": memory.huge_free,
                }),
            ),
            ("network_interface", json!(BTreeMap::from_iter(links))),
            ("cloud_instance", json!({})),
            (
                "nodes_config",
                share.map_or(json!({}), |share| nodes_config(&share, host)),
            ),
        ] {
            info[key] = value;
        }
        Ok(info)
    }

    async fn current_share(&self, sight: &Sight) -> Option<Record> {
        let spec = self.settings.node.as_ref()?;
        let still_fits = |record: &Record| {
            (&record.spec, record.boot_id) == (spec, sight.host.boot_id)
                && record.plan.missing.is_empty()
                && record.plan.drives.iter().all(|drive| sight.shows(drive))
        };
        if let Some(record) = self.record().filter(still_fits) {
            return Some(record);
        }
        let proposed = self.propose(&self.planner.lock().await, Tuning::default());
        let warn = |why: &Problem| tracing::warn!(cause = why.detail, "`nodes_config` is empty");
        proposed.inspect_err(warn).ok()
    }
}

/// The NUMA node of the first drive that has one, or else that of the pages.
pub(crate) fn socket(plan: &HostPlan) -> u32 {
    let of_drives = plan.held().find_map(|drive| drive.numa_node);
    let of_pages = plan.hugepages.first().map(|share| share.numa_node);
    of_drives.or(of_pages).unwrap_or(0)
}

pub(crate) fn cores(record: &Record) -> Lcores {
    let planned = || Lcores(record.plan.cpus.clone());
    record.tuning.l_cores.clone().unwrap_or_else(planned)
}

pub(crate) fn addresses(plan: &HostPlan) -> Vec<PciAddress> {
    let mut addresses: Vec<_> = plan.drives.iter().map(|drive| drive.address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

fn nodes_config(record: &Record, host: &Glance) -> Value {
    let (plan, spec, tuning) = (&record.plan, &record.spec, &record.tuning);
    let (cores, drives, socket) = (cores(record), addresses(plan), socket(plan));
    let roles = (tuning.distribution.clone())
        .filter(|roles| roles.fits(cores.0.len()))
        .unwrap_or_else(|| Roles::deal(cores.0.len(), drives.len() + 1));
    let near = (host.links.iter()).filter(|link| link.numa_node == Some(socket));
    let volumes = spec.max_subsystem_count.min(MAX_VOLUMES.into());
    let node = json!({
        "socket": socket,
        "cpu_mask": cores.mask(),
        "isolated": cores.0,
        "l-cores": cores,
        "distribution": roles,
        "ssd_pcis": drives,
        "nic_ports": near.map(|link| &link.name).collect::<Vec<_>>(),
        "number_of_alcemls": drives.len(),
        "number_of_distribs": tuning.number_of_distribs.map_or(roles.distribs(), |n| n as usize),
        "small_pool_count": tuning.small_pool_count.unwrap_or(SMALL_BUFFERS),
        "large_pool_count": tuning.large_pool_count.unwrap_or(LARGE_BUFFERS),
        "max_lvol": tuning.max_lvol.map_or(volumes, u32::from),
        "max_size": spec.max_huge_pages_size.map_or(0, |size| size.0),
        "huge_page_memory": tuning.huge_page_memory.unwrap_or(plan.memory),
        "sys_memory": SYSTEM_MEMORY,
    });
    json!({"nodes": [node], "isolated_cores": plan.cpus, "host_cpu_mask": cores.mask()})
}

fn device(controller: &KernelController) -> Option<Value> {
    let disk = controller.first_disk.as_ref()?;
    Some(json!({
        "nqn": controller.nqn,
        "size": disk.size,
        "sector_size": disk.block_size,
        "device_name": disk.name,
        "device_path": format!("/dev/{}", disk.name),
        "controller_name": controller.name,
        "address": controller.address,
        "transport": "pcie",
        "model_id": controller.model,
        "serial_number": controller.serial,
    }))
}

fn interface(link: &Link) -> Value {
    json!({
        "name": link.name,
        "ip": link.ipv4.map(|ip| ip.to_string()).unwrap_or_default(),
        "status": link.operstate.to_uppercase(),
        "net_type": match link.hardware {
            libc::ARPHRD_ETHER => "ether",
            libc::ARPHRD_INFINIBAND => "infiniband",
            libc::ARPHRD_LOOPBACK => "loopback",
            _ => "none",
        },
    })
}
