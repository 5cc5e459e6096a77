//! `/snode/info`: the host and the share in simplyblock's format.
//!
//! The control plane polls this route, so the planner runs only while no stored plan fits the host.

use std::collections::BTreeMap;

use davit_host::inventory::summary::{HostSummary, Link, MachineInfo};
use serde_json::{Value, json};

use crate::error::Result;
use crate::observed::ObservedHost;
use crate::record::{MAX_VOLUMES, Record, Tuning};
use crate::roles::Roles;
use crate::{Snode, root};

/// SPDK's own defaults. The control plane replaces them as it adds the node.
const SMALL_BUFFERS: u32 = 8192;
const LARGE_BUFFERS: u32 = 1024;
/// What simplyblock's SPDK needs beside its hugepages.
const SYSTEM_MEMORY: u64 = 2 << 30;

impl Snode {
    /// There is no `lsblk`: given that, simplyblock takes every disk that looks unused.
    pub(crate) async fn info(&self) -> Result<Value> {
        let observed = ObservedHost::read()?;
        let (host, memory) = (&observed.host, &observed.host.memory);
        let machine_info =
            (self.machine_info).get_or_init(|| MachineInfo::read(root()).unwrap_or_default());
        let topology = (host.numa_nodes.iter()).map(|(id, cpus)| (id, Vec::from_iter(cpus.iter())));
        let links = host.links.iter().map(|it| (&it.name, interface(it)));
        let share = self.current_share(&observed).await;

        let mut info = json!({
            "cluster_id": "",
            "hostname": host.hostname.split('.').next(),
            "system_id": machine_info.system_id.as_deref().unwrap_or(""),
            "cpu_count": host.cpus.len(),
            "cpu_hz": machine_info.cpu_hertz.unwrap_or(1),
            "cpu_topology": BTreeMap::from_iter(topology),
            "memory": memory.total,
            "hugepages": memory.huge_total,
            "memory_details": {
                "total": memory.total,
                "free": memory.available,
                "huge_total": memory.huge_total,
                "huge_free": memory.huge_free,
            },
            "network_interface": BTreeMap::from_iter(links),
            "cloud_instance": {},
            "nodes_config": share.map_or(json!({}), |share| nodes_config(&share, host)),
        });
        for (key, value) in observed.devices() {
            info[key] = value;
        }
        Ok(info)
    }

    async fn current_share(&self, observed: &ObservedHost) -> Option<Record> {
        let spec = self.settings.node.as_ref()?;
        let still_fits = |record: &Record| {
            (&record.spec, record.boot_id) == (spec, observed.host.boot_id)
                && record.plan.missing.is_empty()
                && record.plan.drives.iter().all(|drive| observed.has(drive))
        };
        if let Some(record) = self.record().filter(still_fits) {
            return Some(record);
        }
        let planned = self.plan_share(&self.planner.lock().await, Tuning::default());
        let warn = |error| tracing::warn!(cause = %error, "`nodes_config` is empty");
        planned.map_err(warn).ok()
    }
}

fn nodes_config(record: &Record, host: &HostSummary) -> Value {
    let (plan, spec, tuning) = (&record.plan, &record.spec, &record.tuning);
    let (cores, drives, socket) = (record.cores(), record.addresses(), record.numa_node());
    let roles = (tuning.distribution.clone())
        .filter(|roles| roles.fits(cores.0.len()))
        .unwrap_or_else(|| Roles::assign(cores.0.len(), drives.len() + 1));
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
