//! The part of the host that the control plane has: planning it, holding it and giving it up.

use davit_agent::PlanningGuard;
use davit_agent::hugepages;
use davit_agent::plan::inventory;
use davit_agent::plan::node::SNODE_OWNER;
use davit_agent::store;
use davit_agent::sync::lock;
use davit_api::host_plan::{Driver, HostPlan, SkipCause};
use davit_api::inventory::{DriveContent, Inventory};
use davit_api::{Code, CpuSet, NodeSpec, PciAddress, Problem, Violation};
use davit_host::plan::{Applied, Blocker, Request};
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::record::{Record, Tuning};
use crate::roles::Lcores;
use crate::{RECORD_FILE, Snode, drives, info};

/// simplyblock's own limit.
pub const MAX_VOLUMES: u8 = 75;

#[derive(Deserialize, ToSchema)]
pub struct Persist {
    numa_node: Option<u32>,
    #[schema(value_type = Option<Vec<String>>)]
    ssd_list: Option<Vec<PciAddress>>,
    isolated: Option<Vec<u32>>,
    #[serde(flatten)]
    tuning: Tuning,
}

impl Snode {
    /// The share as it would be now. Nothing is taken.
    pub(crate) fn propose(
        &self,
        planning: &PlanningGuard,
        wish: Tuning,
    ) -> Result<Record, Problem> {
        let spec = self.settings.node.clone().ok_or_else(|| {
            Code::NotFound.because("the agent's config has no `snode.node`, so it lends no drive")
        })?;
        let (id, held, tuning, instance) = match self.record() {
            Some(old) => (old.id, Some(old.plan), wish.over(old.tuning), old.instance),
            None => (Uuid::new_v4(), None, wish, None),
        };
        let host = inventory().map_err(crate::cannot("read this host"))?;
        Ok(Record {
            boot_id: host.boot_id,
            plan: plan(host, id, &spec, &tuning, held, planning.node_shares())?,
            id,
            spec,
            tuning,
            instance,
        })
    }

    /// Takes the share, unless `check` objects to it. From then on no node gets any of it.
    pub(crate) async fn claim<T>(
        &self,
        wish: Tuning,
        check: impl FnOnce(&Record) -> Result<T, Problem>,
    ) -> Result<(Record, T), Problem> {
        let planning = self.planner.lock().await;
        let record = self.propose(&planning, wish)?;
        let found = check(&record)?;
        self.keep(&planning, &record)?;
        Ok((record, found))
    }

    pub(crate) fn keep(&self, planning: &PlanningGuard, record: &Record) -> Result<(), Problem> {
        store::create_folder(&self.folder)?;
        store::write(&self.folder.join(RECORD_FILE), record)?;
        planning.set_snode_share(Some(record.share()));
        *lock(&self.record) = Some(record.clone());
        Ok(())
    }

    /// Gives the host back all of the share. Its process must have ended.
    pub(crate) async fn retire(&self) -> Result<(), Problem> {
        let Some(record) = self.record() else {
            return Ok(());
        };
        drives::give_back(|_| true)?;
        block_in_place(|| hugepages::release(record.id, None)).map_err(no_pages)?;
        store::remove_folder(&self.folder.join(crate::instance::KEYS_FOLDER))?;
        store::remove(&self.folder.join(RECORD_FILE))?;
        self.planner.lock().await.set_snode_share(None);
        *lock(&self.record) = None;
        Ok(())
    }

    pub(crate) async fn reserve_pages(&self) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let (record, ()) = self.claim(Tuning::default(), |_| Ok(())).await?;
        reserve(&record)
    }

    pub(crate) async fn persist(&self, mut wish: Persist) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        if let Some(cpus) = wish.isolated.take() {
            wish.tuning.l_cores.get_or_insert(Lcores(cpus));
        }
        let claimed = self.claim(wish.tuning.clone(), |record| wish.check(record));
        claimed.await.map(drop)
    }
}

impl Persist {
    fn check(&self, Record { plan, tuning, .. }: &Record) -> Result<(), Problem> {
        let has_one =
            |list: &Vec<_>| list.is_empty() || plan.held().any(|one| list.contains(&one.address));
        let is_meant = self.numa_node.is_none_or(|id| id == info::socket(plan))
            && self.ssd_list.as_ref().is_none_or(has_one);
        if !is_meant {
            return Err(Code::NotFound.because("no node has that `numa_node` and `ssd_list`"));
        }
        if tuning.max_lvol > Some(MAX_VOLUMES) {
            return Err(Code::InvalidField.because(format!("`max_lvol` is at most {MAX_VOLUMES}")));
        }
        match &tuning.distribution {
            Some(roles) if !roles.fits(plan.cpus.len()) => {
                Err(Code::InvalidField.because("`distribution` names a reactor that there is not"))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn reserve(record: &Record) -> Result<(), Problem> {
    hugepages::reserve(record.id, &record.plan).map_err(no_pages)
}

fn no_pages(error: davit_hugepages::Error) -> Problem {
    Code::MemoryUnavailable.because(error)
}

fn plan(
    mut host: Inventory,
    id: Uuid,
    spec: &NodeSpec,
    tuning: &Tuning,
    held: Option<HostPlan>,
    mut applied: Applied,
) -> Result<HostPlan, Problem> {
    overlook_data(&mut host, spec, held.as_ref());
    let busy: CpuSet = applied.values().flat_map(|one| one.cpus.clone()).collect();
    if let Some(mut held) = held {
        // After a restart of the host, nodes are planned first.
        held.cpus.retain(|cpu| !busy.contains(*cpu));
        applied.insert(SNODE_OWNER.to_owned(), held);
    }
    let mut request = Request::new(SNODE_OWNER, spec);
    request.uuid = Some(id);
    request.erase_serials.clear();
    request.max_huge_pages_size = request.max_huge_pages_size.max(tuning.huge_page_memory);
    if let Some(cores) = &tuning.l_cores {
        (request.cpus, request.vcpu_count) = (Some(cores.cpus()), None);
    }
    let plan = davit_host::plan::plan(&host, &request, &applied).map_err(|blockers| {
        let reasons = blockers.iter().map(|blocker| Violation {
            code: blocker.code(),
            detail: explain(blocker, &host),
        });
        refusal(&reasons.collect::<Vec<_>>())
    })?;

    let is_barred = |cpu: &u32| {
        busy.contains(*cpu)
            || match &spec.cpus {
                Some(listed) => !listed.contains(*cpu),
                None => (spec.reserved_system_cpu.iter()).any(|system| system.contains(*cpu)),
            }
    };
    let barred: CpuSet = plan.cpus.iter().copied().filter(is_barred).collect();
    if !barred.is_empty() {
        return Err(Code::CpuUnavailable.because(format!(
            "CPUs {barred} are another node's, or `snode.node` rules them out"
        )));
    }
    match plan.drives.iter().find(|one| one.driver == Driver::Kernel) {
        Some(drive) => Err(Code::DriveUnusable.because(format!(
            "the drive at {} cannot leave the kernel; `davit doctor` says why",
            drive.address
        ))),
        None => Ok(plan),
    }
}

/// The protocol has room for one line of text.
fn refusal(reasons: &[Violation]) -> Problem {
    let code = reasons.first().map_or(Code::Internal, |first| first.code);
    let details: Vec<_> = reasons.iter().map(|reason| &*reason.detail).collect();
    code.because(details.join("; "))
}

/// The control plane may erase any drive that it gets, so it gets only those that are blank, in
/// `eraseSerials` or its own already. The config stands for good, and so never gives up a Davit drive.
fn overlook_data(host: &mut Inventory, spec: &NodeSpec, held: Option<&HostPlan>) {
    let own = held
        .into_iter()
        .flat_map(HostPlan::held)
        .map(|drive| &drive.serial);
    let given_up: Vec<_> = spec
        .erase_serials
        .iter()
        .chain(own)
        .map(|serial| serial.trim())
        .collect();
    for controller in &mut host.controllers {
        if !(controller.serial.as_deref()).is_some_and(|serial| given_up.contains(&serial)) {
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
    let is_davits = |address| {
        let mut namespaces = host
            .controller(address)
            .into_iter()
            .flat_map(|it| &it.namespaces);
        namespaces.any(|it| matches!(it.content, DriveContent::Davit { .. }))
    };
    match blocker {
        Blocker::DriveUnfit {
            address,
            cause: SkipCause::HoldsData { data, .. },
        } if is_davits(*address) => {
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
