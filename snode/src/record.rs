//! What is stored of the control plane's share. It is written before the steps that it describes.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use davit_api::host_plan::{HostPlan, PlannedDrive};
use davit_api::{CpuSet, NodeSpec, PciAddress};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::error::{Result, SnodeError};
use crate::roles::{Lcores, Roles};

/// simplyblock's own limit.
pub const MAX_VOLUMES: u8 = 75;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Record {
    /// The share's name in the hugepage ledger.
    pub id: Uuid,
    /// This and `boot_id` are what `plan` was made for.
    pub spec: NodeSpec,
    pub boot_id: Option<Uuid>,
    pub plan: HostPlan,
    pub tuning: Tuning,
    /// The last start, until it is killed.
    pub instance: Option<Instance>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Instance {
    pub cpus: CpuSet,
    /// This and the fields below are the proxy's.
    pub address: SocketAddr,
    /// The SHA-256 of `username:password`.
    pub credentials: Vec<u8>,
    pub timeout_seconds: u32,
}

/// What the control plane has asked to be kept, in its own words.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Tuning {
    pub max_lvol: Option<u8>,
    pub huge_page_memory: Option<u64>,
    pub small_pool_count: Option<u32>,
    pub large_pool_count: Option<u32>,
    pub number_of_distribs: Option<u32>,
    /// `cpu_mask`, `isolated` and `core_to_index` follow from this.
    #[schema(value_type = Option<String>)]
    pub l_cores: Option<Lcores>,
    pub distribution: Option<Roles>,
}

impl Record {
    /// The plan, with the CPUs of a process that was started under an earlier plan.
    pub fn reserved(&self) -> HostPlan {
        let mut share = self.plan.clone();
        let running = self.instance.iter().flat_map(|it| it.cpus.iter());
        share.cpus.extend(running);
        share
    }

    pub fn drive(&self, address: PciAddress) -> Result<&PlannedDrive> {
        let matches = |drive: &&PlannedDrive| drive.address == address;
        if let Some(drive) = self.plan.drives.iter().find(matches) {
            return Ok(drive);
        }
        let missing = self.plan.missing.iter().find(matches);
        let serial = &missing.ok_or(SnodeError::DriveNotListed(address))?.serial;
        let reason = self.plan.reasons.iter().find(|it| it.contains(serial));
        let reason = reason.cloned().unwrap_or_default();
        Err(SnodeError::DriveMissing(address, reason))
    }

    pub fn addresses(&self) -> BTreeSet<PciAddress> {
        self.plan.drives.iter().map(|drive| drive.address).collect()
    }

    /// The NUMA node of the first drive that has one, or else that of the hugepages.
    pub fn numa_node(&self) -> u32 {
        let of_drives = self.plan.held().find_map(|drive| drive.numa_node);
        let of_pages = self.plan.hugepages.first().map(|share| share.numa_node);
        of_drives.or(of_pages).unwrap_or(0)
    }

    pub fn cores(&self) -> Lcores {
        let planned = || Lcores(self.plan.cpus.clone());
        self.tuning.l_cores.clone().unwrap_or_else(planned)
    }
}

impl Tuning {
    pub fn or(self, older: Self) -> Self {
        // Roles that were assigned for other cores mean nothing now.
        let older_roles = older.distribution.filter(|_| self.l_cores.is_none());
        Self {
            max_lvol: self.max_lvol.or(older.max_lvol),
            huge_page_memory: self.huge_page_memory.or(older.huge_page_memory),
            small_pool_count: self.small_pool_count.or(older.small_pool_count),
            large_pool_count: self.large_pool_count.or(older.large_pool_count),
            number_of_distribs: self.number_of_distribs.or(older.number_of_distribs),
            l_cores: self.l_cores.or(older.l_cores),
            distribution: self.distribution.or(older_roles),
        }
    }
}
