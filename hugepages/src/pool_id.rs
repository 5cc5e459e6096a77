//! What identifies a pool: a NUMA node and a page size.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The page sizes that a sidecar can use. Stored as bytes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(try_from = "u64", into = "u64")]
pub enum PageSize {
    #[strum(to_string = "2 MiB")]
    TwoMib,
    #[strum(to_string = "1 GiB")]
    OneGib,
}

impl PageSize {
    pub const ALL: [Self; 2] = [Self::TwoMib, Self::OneGib];

    pub const fn bytes(self) -> u64 {
        match self {
            Self::TwoMib => 2 << 20,
            Self::OneGib => 1 << 30,
        }
    }

    pub const fn pages_for(self, bytes: u64) -> u64 {
        bytes.div_ceil(self.bytes())
    }

    pub(crate) fn folder(self) -> String {
        format!("hugepages-{}kB", self.bytes() >> 10)
    }
}

impl From<PageSize> for u64 {
    fn from(size: PageSize) -> Self {
        size.bytes()
    }
}

impl TryFrom<u64> for PageSize {
    type Error = &'static str;

    fn try_from(bytes: u64) -> Result<Self, Self::Error> {
        let size = Self::ALL.into_iter().find(|size| size.bytes() == bytes);
        size.ok_or("a hugepage is 2 MiB or 1 GiB")
    }
}

/// A kernel without NUMA counts as one node, number 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolId {
    pub numa_node: u32,
    pub page_size: PageSize,
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} pages on NUMA node {}",
            self.page_size, self.numa_node
        )
    }
}
