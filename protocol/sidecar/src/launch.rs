//! What a sidecar is started with.

use std::net::SocketAddr;
use std::path::PathBuf;

use davit_types::DmaAddressing;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What a sidecar cannot change while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub node: Uuid,
    /// One reactor runs on each.
    pub cpus: Vec<u32>,
    /// Bytes that SPDK takes at start.
    pub memory: u64,
    /// A hugetlbfs mount to take the memory from. Without one it is ordinary memory.
    pub hugepage_mount: Option<PathBuf>,
    /// How PCIe drives reach the memory. Without it the sidecar leaves the PCI bus alone.
    pub dma: Option<DmaAddressing>,
    pub address: SocketAddr,
    /// Clients are served on these too. Peers use only `address`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_addresses: Vec<SocketAddr>,
    pub max_volumes: u32,
    /// Whether idle reactors spin instead of sleeping.
    pub always_poll: bool,
}

impl Launch {
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        [self.address]
            .into_iter()
            .chain(self.more_addresses.iter().copied())
    }
}
