//! What the controller asks of a Kubernetes worker before a sidecar's pod can run there.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::host_plan::PlannedPages;
use crate::{CpuSet, Request};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PodSpec {
    /// The pages of the node's plan. They are reserved now, and before kubelet at every boot.
    pub hugepages: Vec<PlannedPages>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    /// Whether the pod runs, so that the node can start in it.
    pub launcher_answers: bool,
    /// The kernel's pools. kubelet counts them only when it starts.
    pub host_pages: Vec<HostPages>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostPages {
    pub page_size: u64,
    pub pages: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct KubeletSettings {
    /// With it, kubelet gives pods cores of their own, and keeps these for the system. Without
    /// it, kubelet has the host's own settings.
    #[serde(rename = "reservedSystemCPU", skip_serializing_if = "Option::is_none")]
    pub reserved_system_cpu: Option<CpuSet>,
}

impl Request for PodSpec {}

impl Request for KubeletSettings {}
