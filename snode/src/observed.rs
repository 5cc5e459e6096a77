//! The host's memory, links and drives, read from sources that are cheap enough to poll.

use std::collections::BTreeMap;

use davit_api::host_plan::PlannedDrive;
use davit_host::HostError;
use davit_host::inventory::summary::{HostSummary, KernelController, Link};
use davit_host::nvme::Binding;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::error::{Result, cannot};
use crate::{bindings, root};

pub struct ObservedHost {
    pub host: HostSummary,
    bound: Vec<Binding>,
}

impl ObservedHost {
    pub fn read() -> Result<Self> {
        block_in_place(|| {
            let host = HostSummary::read(root()).map_err(cannot("read this host"))?;
            let mut bound = Vec::new();
            for binding in bindings::list()? {
                bound.extend(binding.is_in_force(root())?.then_some(binding));
            }
            Ok(Self { host, bound })
        })
    }

    /// The drives by driver, under the protocol's keys.
    pub fn devices(&self) -> BTreeMap<&'static str, Value> {
        let kernel = &self.host.controllers;
        let in_kernel = kernel.iter().map(|it| json!(it.address));
        let bound = self.bound.iter().map(|it| json!(it.address));
        BTreeMap::from([
            ("nvme_devices", kernel.iter().filter_map(device).collect()),
            ("nvme_pcie_list", in_kernel.collect()),
            ("spdk_devices", json!([])),
            ("spdk_pcie_list", bound.collect()),
        ])
    }

    pub fn has(&self, drive: &PlannedDrive) -> bool {
        let kernel = self.host.controllers.iter();
        let mut all = (kernel.map(|it| (it.address, &it.serial)))
            .chain(self.bound.iter().map(|it| (it.address, &it.serial)));
        all.any(|it| it == (drive.address, &drive.serial))
    }
}

/// An interface that does not exist fails every test.
pub fn test_link(name: &str, test: impl Fn(&Link) -> Result<bool, HostError>) -> Result<bool> {
    let links = ObservedHost::read()?.host.links;
    let link = links.iter().find(|link| link.name == name);
    link.map_or(Ok(false), test)
        .map_err(cannot("read this host"))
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
