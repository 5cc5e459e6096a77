//! From a cluster, a set and a node's overrides to the spec that its agent gets.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;

use davit_api::{DeviceFile, JournalManager, NodeSpec, Size, Socket};
use davit_policy::{Cause, Reason};
use davit_resources::{StorageClusterSpec, StorageNode, StorageNodeSet};

use crate::reconcile::node_set;

const NVMF_BASE_PORT: i32 = 4420;
/// A set that chooses no drive means every one that is free.
const ANY_SIZE: &str = "1M-1P";

pub fn failure_domain(set: &StorageNodeSet, node: &StorageNode) -> Option<i32> {
    let own = node
        .spec
        .overrides
        .as_ref()
        .and_then(|it| it.failure_domain);
    let of = |worker| set.spec.node_failure_domains.get(worker).copied();
    let left = || of(&super::transfer::of(node)?.from);
    own.or_else(|| of(&node.spec.worker_node)).or_else(left)
}

/// Its `terminationPolicy` is always `Retain`: data is erased only on an order at the very end.
pub fn spec(
    cluster: &StorageClusterSpec,
    set: &StorageNodeSet,
    node: &StorageNode,
    worker_address: IpAddr,
) -> Result<NodeSpec, Cause> {
    let (all, own) = (&set.spec, node.spec.overrides.clone().unwrap_or_default());
    let position = node.spec.socket_index.unwrap_or(0);
    // The agent deals a socket's PCIe drives out by itself. Files and block devices have no socket.
    let sharers = match node_set::owns(set, node) {
        true => node_set::sockets(set).len() * node_set::per_socket(set).unsigned_abs() as usize,
        false => 1,
    };
    let seat = position.unsigned_abs() as usize % sharers;
    let (files, devices) = (
        or(&own.device_files, &all.device_files),
        or(&own.block_devices, &all.block_devices),
    );
    let choices = [
        cluster.client_data_ifname.as_slice(),
        &all.data_ifname,
        all.mgmt_ifname.as_slice(),
    ];
    let interfaces =
        choices.map(|names| names.iter().filter_map(|it| Some(filled(it)?.to_owned())));
    let mut interfaces = interfaces.into_iter().map(Vec::from_iter);
    let interfaces = interfaces.find(|it| !it.is_empty()).unwrap_or_default();
    let journals = [&own.journal_manager, &all.journal_manager];
    let journals = || journals.into_iter().flatten();
    let base_port = cluster.nvmf_base_port.filter(|port| *port != 0);
    let socket = node.spec.socket_id.as_deref().unwrap_or("0");
    let implied = NodeSpec::default();

    let mut spec = NodeSpec {
        device_files: (files.iter().skip(seat).step_by(sharers).map(file))
            .collect::<Result<_, _>>()?,
        block_devices: (devices.iter().enumerate())
            .filter(|(index, _)| (files.len() + index) % sharers == seat)
            .filter_map(|(_, path)| filled(path).map(Into::into))
            .collect(),
        pcie_allow_list: list(
            "pcieAllowList",
            or(&own.pcie_allow_list, &all.pcie_allow_list),
        )?,
        // One of blank entries must not cancel the set's.
        pcie_deny_list: match list("pcieDenyList", &own.pcie_deny_list)? {
            denied if denied.is_empty() => list("pcieDenyList", &all.pcie_deny_list)?,
            denied => denied,
        },
        device_names: list("deviceNames", or(&own.device_names, &all.device_names))?,
        pcie_model: text("pcieModel", &own.pcie_model, &all.pcie_model)?,
        drive_size_range: text(
            "driveSizeRange",
            &own.drive_size_range,
            &all.drive_size_range,
        )?,
        force_format_4k: all.force_format_4k == Some(true),
        sockets_to_use: vec![Socket(parse("socketsToUse", socket)?)],
        nodes_per_socket: number("nodesPerSocket", node_set::per_socket(set))?,
        node_index: number("nodeIndex", node.spec.node_index.unwrap_or(0))?,
        vcpu_count: Some(number("vcpuCount", cluster.vcpu_count)?),
        reserved_system_cpu: text(
            "reservedSystemCPU",
            &own.reserved_system_cpu,
            &all.reserved_system_cpu,
        )?,
        enable_cpu_topology: own.enable_cpu_topology.or(all.enable_cpu_topology) != Some(false),
        hugepages: (own.hugepages.or(all.hugepages)).unwrap_or(implied.hugepages),
        spdk_system_memory: text(
            "spdkSystemMemory",
            &own.spdk_system_memory,
            &all.spdk_system_memory,
        )?,
        max_huge_pages_size: least_memory(cluster)?,
        max_subsystem_count: number("maxSubsystemCount", cluster.max_subsystem_count)?,
        data_address: interfaces.is_empty().then_some(worker_address),
        data_ifname: interfaces,
        mgmt_ifname: text("mgmtIfname", &all.mgmt_ifname, &None)?,
        nvmf_port: Some(number(
            "nvmfBasePort",
            base_port.unwrap_or(NVMF_BASE_PORT).saturating_add(position),
        )?),
        rpc_port: (cluster.rpc_base_port.filter(|port| *port != 0))
            .map(|base| number("rpcBasePort", base.saturating_add(position)))
            .transpose()?,
        enable_journal_device: all.enable_journal_device == Some(true),
        journal_manager: JournalManager {
            count: match journals().find_map(|it| it.count) {
                None | Some(0) => implied.journal_manager.count,
                Some(count) => number("journalManager.count", count)?,
            },
            percent_per_device: match journals().find_map(|it| it.percent_per_device) {
                None | Some(0) => implied.journal_manager.percent_per_device,
                Some(percent) => number("journalManager.percentPerDevice", percent)?,
            },
        },
        ..implied
    };
    // Blank entries count here: a template that failed to name drives must not get all of them.
    let names = [
        or(&own.pcie_allow_list, &all.pcie_allow_list),
        or(&own.device_names, &all.device_names),
    ];
    let is_named = names.iter().any(|list| !list.is_empty());
    let has_paths = !files.is_empty() || !devices.is_empty();
    if is_named && spec.pcie_allow_list.is_empty() && spec.device_names.is_empty() {
        return Err(invalid(
            "pcieAllowList",
            "it or `deviceNames` has only blank entries",
        ));
    }
    let has_filter = !spec.pcie_deny_list.is_empty() || spec.pcie_model.is_some();
    if !(is_named || has_paths || has_filter) && spec.drive_size_range.is_none() {
        spec.drive_size_range = Some(parse("driveSizeRange", ANY_SIZE)?);
    }
    Ok(spec)
}

fn least_memory(cluster: &StorageClusterSpec) -> Result<Option<Size>, Cause> {
    let with_unit = cluster
        .max_huge_pages_size
        .as_deref()
        .and_then(filled)
        .map(|text| {
            let unit = if text.ends_with(|c: char| c.is_ascii_digit()) {
                "G"
            } else {
                ""
            };
            format!("{text}{unit}")
        });
    text("maxHugePagesSize", &with_unit, &None)
}

fn file(file: &davit_resources::DeviceFile) -> Result<DeviceFile, Cause> {
    let size = file.size.as_ref().map(|size| size.parse()).transpose();
    Ok(DeviceFile {
        path: file.path.trim().into(),
        size: size.map_err(|error| invalid("deviceFiles", error))?,
    })
}

fn or<'a, T>(own: &'a [T], inherited: &'a [T]) -> &'a [T] {
    if own.is_empty() { inherited } else { own }
}

/// Manifests often spell "unset" as an empty string.
fn filled(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

fn text<T: FromStr<Err: Display>>(
    field: &str,
    own: &Option<String>,
    inherited: &Option<String>,
) -> Result<Option<T>, Cause> {
    let given = own.iter().chain(inherited).find_map(|text| filled(text));
    given.map(|text| parse(field, text)).transpose()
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
