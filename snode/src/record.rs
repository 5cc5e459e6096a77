//! What is stored of the control plane's share. It is written before the steps that it describes.

use std::net::SocketAddr;

use davit_api::host_plan::HostPlan;
use davit_api::{CpuSet, NodeSpec};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::roles::{Lcores, Roles};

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
    /// The proxy's, like the rest.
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
    /// A process stays on its CPUs when the plan moves on.
    pub fn share(&self) -> HostPlan {
        let mut share = self.plan.clone();
        let running = self.instance.iter().flat_map(|one| one.cpus.iter());
        share.cpus.extend(running);
        share
    }
}

impl Tuning {
    pub fn over(self, older: Self) -> Self {
        // Roles that were dealt for other cores mean nothing now.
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
