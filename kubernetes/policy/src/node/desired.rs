//! From a cluster, a set and a node's overrides to the spec that the node's agent gets.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;

use davit_api::{DeviceFile, JournalManager, NodeSpec, Size, Socket};

use super::settings::{self, NodeSettings, filled};
use crate::{Cause, Reason};

const NVMF_BASE_PORT: i32 = 4420;
/// A set that chooses no drive means every one that is free.
const ANY_SIZE: &str = "1M-1P";

/// What the objects say, not yet validated.
#[derive(Default)]
pub struct DesiredNode<'a> {
    pub settings: NodeSettings,
    pub socket: &'a str,
    /// Which of its socket's nodes it is.
    pub index: i32,
    /// Which of its worker's nodes it is.
    pub position: i32,
    pub nodes_per_socket: i32,
    /// How many nodes take the files and block devices in turn.
    pub sharers: usize,
    /// The cluster's interface for clients, and the set's for data.
    pub data_ifnames: [&'a [String]; 2],
    pub mgmt_ifname: Option<&'a str>,
    pub force_format_4k: bool,
    pub enable_journal_device: bool,
    pub vcpu_count: i32,
    pub max_subsystem_count: i32,
    pub max_huge_pages_size: Option<&'a str>,
    pub nvmf_base_port: Option<i32>,
    pub rpc_base_port: Option<i32>,
}

impl DesiredNode<'_> {
    /// Its `terminationPolicy` is always `Retain`: drives are erased only by a command at the very end.
    pub fn spec(&self, worker_address: IpAddr) -> Result<NodeSpec, Cause> {
        let (given, default) = (&self.settings, NodeSpec::default());
        // The agent shares a socket's PCIe drives out by itself. Files and block devices have no socket.
        let (files, sharers) = (&given.device_files, self.sharers.max(1));
        let turn = self.position.unsigned_abs() as usize % sharers;
        let journal = given.journal_manager.clone().unwrap_or_default();
        let nonzero = |value: Option<i32>| value.filter(|it| *it != 0);
        let port = |field, base: i32| number(field, base.saturating_add(self.position));
        let nvmf_base_port = nonzero(self.nvmf_base_port).unwrap_or(NVMF_BASE_PORT);
        let interfaces = self.interfaces();
        let spec = NodeSpec {
            device_files: (files.iter().skip(turn).step_by(sharers).map(file))
                .collect::<Result<_, _>>()?,
            block_devices: (given.block_devices.iter().enumerate())
                .filter(|(index, _)| (files.len() + index) % sharers == turn)
                .filter_map(|(_, path)| filled(path).map(Into::into))
                .collect(),
            pcie_allow_list: list("pcieAllowList", &given.pcie_allow_list)?,
            pcie_deny_list: list("pcieDenyList", &given.pcie_deny_list)?,
            device_names: list("deviceNames", &given.device_names)?,
            pcie_model: text("pcieModel", given.pcie_model.as_deref())?,
            drive_size_range: text("driveSizeRange", given.drive_size_range.as_deref())?,
            force_format_4k: self.force_format_4k,
            sockets_to_use: vec![Socket(parse("socketsToUse", self.socket)?)],
            nodes_per_socket: number("nodesPerSocket", self.nodes_per_socket)?,
            node_index: number("nodeIndex", self.index)?,
            vcpu_count: Some(number("vcpuCount", self.vcpu_count)?),
            reserved_system_cpu: text("reservedSystemCPU", given.reserved_system_cpu.as_deref())?,
            enable_cpu_topology: given.enable_cpu_topology != Some(false),
            hugepages: given.hugepages.unwrap_or(default.hugepages),
            spdk_system_memory: text("spdkSystemMemory", given.spdk_system_memory.as_deref())?,
            max_huge_pages_size: self.least_memory()?,
            max_subsystem_count: number("maxSubsystemCount", self.max_subsystem_count)?,
            data_address: interfaces.is_empty().then_some(worker_address),
            data_ifname: interfaces,
            mgmt_ifname: text("mgmtIfname", self.mgmt_ifname)?,
            nvmf_port: Some(port("nvmfBasePort", nvmf_base_port)?),
            rpc_port: (nonzero(self.rpc_base_port).map(|it| port("rpcBasePort", it)))
                .transpose()?,
            enable_journal_device: self.enable_journal_device,
            journal_manager: JournalManager {
                count: match nonzero(journal.count) {
                    None => default.journal_manager.count,
                    Some(count) => number("journalManager.count", count)?,
                },
                percent_per_device: match nonzero(journal.percent_per_device) {
                    None => default.journal_manager.percent_per_device,
                    Some(percent) => number("journalManager.percentPerDevice", percent)?,
                },
            },
            ..default
        };
        self.with_default_drives(spec)
    }

    /// Blank entries count here: a template that failed to name drives must not get all of them.
    fn with_default_drives(&self, mut spec: NodeSpec) -> Result<NodeSpec, Cause> {
        let given = &self.settings;
        let is_named = !given.pcie_allow_list.is_empty() || !given.device_names.is_empty();
        let has_paths = !given.device_files.is_empty() || !given.block_devices.is_empty();
        let has_filter = !spec.pcie_deny_list.is_empty() || spec.pcie_model.is_some();
        if is_named && spec.pcie_allow_list.is_empty() && spec.device_names.is_empty() {
            let cause = "it or `deviceNames` has only blank entries";
            return Err(invalid("pcieAllowList", cause));
        }
        if !(is_named || has_paths || has_filter) && spec.drive_size_range.is_none() {
            spec.drive_size_range = Some(parse("driveSizeRange", ANY_SIZE)?);
        }
        Ok(spec)
    }

    fn interfaces(&self) -> Vec<String> {
        let data = (self.data_ifnames).map(|all| all.iter().filter_map(|it| filled(it)).collect());
        let management = Vec::from_iter(self.mgmt_ifname.and_then(filled));
        let first = data.into_iter().find(|it: &Vec<_>| !it.is_empty());
        (first.unwrap_or(management).into_iter().map(str::to_owned)).collect()
    }

    /// A bare number is GB.
    fn least_memory(&self) -> Result<Option<Size>, Cause> {
        let size = self.max_huge_pages_size.unwrap_or_default().trim();
        let is_bare = size.ends_with(|c: char| c.is_ascii_digit());
        let unit = if is_bare { "G" } else { "" };
        text("maxHugePagesSize", Some(&format!("{size}{unit}")))
    }
}

fn file(file: &settings::DeviceFile) -> Result<DeviceFile, Cause> {
    let size = file.size.as_ref().map(|size| size.parse()).transpose();
    Ok(DeviceFile {
        path: file.path.trim().into(),
        size: size.map_err(|error| invalid("deviceFiles", error))?,
    })
}

fn text<T: FromStr<Err: Display>>(field: &str, text: Option<&str>) -> Result<Option<T>, Cause> {
    text.and_then(filled).map(|it| parse(field, it)).transpose()
}

fn list<T: FromStr<Err: Display>>(field: &str, texts: &[String]) -> Result<Vec<T>, Cause> {
    let texts = texts.iter().filter_map(|text| filled(text));
    texts.map(|text| parse(field, text)).collect()
}

fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Cause> {
    text.trim().parse().map_err(|error| invalid(field, error))
}

fn number<T: TryFrom<i32>>(field: &str, value: i32) -> Result<T, Cause> {
    T::try_from(value).map_err(|_| invalid(field, format!("{value} is out of range")))
}

fn invalid(field: &str, cause: impl Display) -> Cause {
    Reason::InvalidConfig.because(format!("`{field}`: {cause}"))
}

#[cfg(test)]
mod tests;
