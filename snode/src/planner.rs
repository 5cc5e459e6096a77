//! Decides which CPUs, memory and drives the share gets. It does no I/O.

use davit_agent::plan::node::SNODE_OWNER;
use davit_api::host_plan::{Driver, HostPlan, SkipCause};
use davit_api::inventory::{DriveContent, Inventory};
use davit_api::{Code, CpuSet, NodeSpec, Size};
use davit_host::plan::{Applied, Blocker, Request};
use uuid::Uuid;

use crate::error::{Result, SnodeError};
use crate::record::Tuning;

pub fn plan(
    mut host: Inventory,
    id: Uuid,
    spec: &NodeSpec,
    tuning: &Tuning,
    held: Option<HostPlan>,
    mut applied: Applied,
) -> Result<HostPlan> {
    treat_erasable_as_blank(&mut host, spec, held.as_ref());
    let busy: CpuSet = applied.values().flat_map(|it| it.cpus.clone()).collect();
    if let Some(mut held) = held {
        // After a restart of the host, nodes are planned first.
        held.cpus.retain(|cpu| !busy.contains(*cpu));
        applied.insert(SNODE_OWNER.to_owned(), held);
    }
    let mut request = Request::new(SNODE_OWNER, spec);
    request.uuid = Some(id);
    let own = &mut request.spec;
    own.erase_serials.clear();
    own.max_huge_pages_size = own
        .max_huge_pages_size
        .max(tuning.huge_page_memory.map(Size));
    if let Some(cores) = &tuning.l_cores {
        (own.cpus, own.vcpu_count) = (Some(cores.cpus()), None);
    }
    let plan = davit_host::plan::plan(&host, &request, &applied).map_err(|blockers| {
        // The protocol has room for one line of text.
        let code = blockers.first().map_or(Code::Internal, Blocker::code);
        let texts = Vec::from_iter(blockers.iter().map(|blocker| explain(blocker, &host)));
        SnodeError::Blocked(code, texts.join("; "))
    })?;

    let is_forbidden = |cpu: &u32| {
        busy.contains(*cpu)
            || match &spec.cpus {
                Some(listed) => !listed.contains(*cpu),
                None => (spec.reserved_system_cpu.iter()).any(|system| system.contains(*cpu)),
            }
    };
    let forbidden: CpuSet = plan.cpus.iter().copied().filter(is_forbidden).collect();
    if !forbidden.is_empty() {
        return Err(SnodeError::CpusUnavailable(forbidden));
    }
    match plan.drives.iter().find(|it| it.driver == Driver::Kernel) {
        Some(drive) => Err(SnodeError::KernelOnly(drive.address)),
        None => Ok(plan),
    }
}

/// The control plane may erase any drive that it gets, so it gets only those that are blank, in
/// `eraseSerials` or its own already. The config is permanent, so it never offers a Davit drive.
fn treat_erasable_as_blank(host: &mut Inventory, spec: &NodeSpec, held: Option<&HostPlan>) {
    let held = held.into_iter().flat_map(HostPlan::held);
    let serials = spec.erase_serials.iter().chain(held.map(|it| &it.serial));
    let erasable = Vec::from_iter(serials.map(|serial| serial.trim()));
    for controller in &mut host.controllers {
        if !(controller.serial.as_deref()).is_some_and(|serial| erasable.contains(&serial)) {
            continue;
        }
        for namespace in &mut controller.namespaces {
            if let DriveContent::Foreign { .. } | DriveContent::Unrecognised = namespace.content {
                namespace.content = DriveContent::Blank;
            }
        }
    }
}

/// The planner's advice for a Davit drive would not help here.
fn explain(blocker: &Blocker, host: &Inventory) -> String {
    let is_davit_drive = |address| {
        let mut namespaces = host
            .controller(address)
            .into_iter()
            .flat_map(|it| &it.namespaces);
        namespaces.any(|it| matches!(it.content, DriveContent::Davit { .. }))
    };
    match blocker {
        Blocker::DriveUnusable {
            address,
            cause: SkipCause::HoldsData { data, .. },
        } if is_davit_drive(*address) => {
            format!("the drive at {address} holds {data}; delete that node with `WipeOut` first")
        }
        _ => blocker.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A host whose one drive, `S0`, holds `content`.
    fn host(content: &Value) -> Inventory {
        let mut host = json!(Inventory::default());
        host["cpus"] = json!({"online": "0-1", "allowed": "0-1", "cores": ["0", "1"], "locked": "", "missingFlags": []});
        host["numaNodes"] = json!([{
            "id": 0, "cpus": "0-1", "memory": 1_u64 << 36, "availableMemory": 1_u64 << 36, "distances": [10],
            "hugepages": [{"pageSize": 2 << 20, "total": 0, "usable": 0, "surplus": 0}],
        }]);
        host["passthrough"]["uioPciGeneric"] = true.into();
        host["controllers"] = json!([{
            "address": "0000:10:00.0", "driver": "nvme", "behindVmd": false, "locked": false, "serial": "S0",
            "namespaces": [{
                "nsid": 1, "wwid": "w", "size": 1 << 30, "blockSize": 512, "readOnly": false, "users": [],
                "content": content,
            }],
        }]);
        serde_json::from_value(host).unwrap()
    }

    #[test]
    fn a_drive_with_data_is_lent_only_by_serial_and_a_davit_drive_never() {
        let lend = |content: &Value, erase: &[&str], held: Option<&HostPlan>| {
            let spec = json!({"pcieAllowList": ["10:00.0"], "eraseSerials": erase});
            let (spec, tuning) = (serde_json::from_value(spec).unwrap(), Tuning::default());
            plan(
                host(content),
                Uuid::nil(),
                &spec,
                &tuning,
                held.cloned(),
                Applied::new(),
            )
            .map_err(davit_api::Problem::from)
        };
        let held = lend(&json!({"kind": "blank"}), &[], None).unwrap();
        for data in [
            json!({"kind": "noise"}),
            json!({"kind": "foreign", "signature": "ext4"}),
        ] {
            assert_eq!(
                lend(&data, &["S1"], None).unwrap_err().code,
                Code::ForeignData
            );
            assert_eq!(lend(&data, &["S0"], None).unwrap().drives.len(), 1);
            assert_eq!(lend(&data, &[], Some(&held)).unwrap().drives.len(), 1);
        }
        let id = Uuid::max();
        let davit = json!({"kind": "davit", "node": id, "drive": id, "nodeName": "n1", "data": true, "journal": true});
        assert!(
            lend(&davit, &["S0"], None)
                .unwrap_err()
                .detail
                .contains("WipeOut")
        );
    }
}
