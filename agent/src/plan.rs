//! The agent's decisions. Apart from [`inventory`] and [`node::observe`], nothing here does I/O.
//!
//! - `edit`: the spec that a call leaves a node with
//! - [`node`]: the cores, memory, drives and port that fulfil that spec
//! - `volume`: which volume specs and changes are valid
//! - `quota`: what pools and thresholds allow
//! - `placement`: which drive a new volume goes to

pub(crate) mod edit;
pub mod node;
pub(crate) mod placement;
pub(crate) mod quota;
pub(crate) mod volume;

use std::path::Path;

use davit_api::inventory::Inventory;
use davit_api::{Code, Violation};
use davit_host::HostError;
use davit_host::nvme::BindingStore;
use tokio::task::block_in_place;

use crate::pods;

/// Everything that stands in a call's way, so that a user can correct it all at once.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", Vec::from_iter(.0.iter().map(|it| it.detail.as_str())).join("\n"))]
pub struct Violations(pub Vec<Violation>);

impl Violations {
    pub fn add(&mut self, code: Code, detail: impl ToString) {
        let detail = detail.to_string();
        self.0.push(Violation { code, detail });
    }

    /// That of the first.
    pub fn code(&self) -> Code {
        self.0.first().map_or(Code::Internal, |first| first.code)
    }

    pub fn into_result(self) -> Result<(), Self> {
        self.0.is_empty().then_some(()).ok_or(self)
    }
}

/// The host as a sidecar would find it.
pub fn inventory() -> Result<Inventory, HostError> {
    let root = Path::new("/");
    block_in_place(|| read_inventory(root))
}

/// The same for the host whose `sys` and `proc` lie below `root`. It blocks.
pub fn read_inventory(root: &Path) -> Result<Inventory, HostError> {
    davit_host::nvme::read_inventory(root, &BindingStore(root).all()?).map(pods::for_sidecars)
}
