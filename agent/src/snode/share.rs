//! The part of the host that the control plane has: planning it, holding it and giving it up.

use davit_api::host_plan::{Driver, HostPlan};
use davit_api::inventory::{DriveContent, Inventory};
use davit_api::{Code, CpuSet, NodeSpec, PciAddress, Problem, Reason};
use davit_host::plan::{Applied, Request};
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::ToSchema;
use uuid::Uuid;

use super::record::{Record, Tuning};
use super::roles::Lcores;
use super::{RECORD_FILE, Snode, drives, info};
use crate::agent::{Agent, Lending};
use crate::node::pages;
use crate::plan::BORROWER;
use crate::store;
use crate::sync::lock;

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
    pub(super) fn propose(&self, lending: &Lending, wish: Tuning) -> Result<Record, Problem> {
        let spec = self.config.snode.node.clone().ok_or_else(|| {
            Code::NotFound.because("the agent's config has no `snode.node`, so it lends no drive")
        })?;
        let (id, held, tuning, instance) = match self.record() {
            Some(old) => (old.id, Some(old.plan), wish.over(old.tuning), old.instance),
            None => (Uuid::new_v4(), None, wish, None),
        };
        let host = Agent::inventory()?;
        Ok(Record {
            boot_id: host.boot_id,
            plan: plan(host, id, &spec, &tuning, held, lending.taken())?,
            id,
            spec,
            tuning,
            instance,
        })
    }

    /// Takes the share, unless `check` objects to it. From then on no node gets any of it.
    pub(super) async fn claim<T>(
        &self,
        wish: Tuning,
        check: impl FnOnce(&Record) -> Result<T, Problem>,
    ) -> Result<(Record, T), Problem> {
        let lending = self.agent.lending().await;
        let record = self.propose(&lending, wish)?;
        let found = check(&record)?;
        self.keep(&lending, &record)?;
        Ok((record, found))
    }

    pub(super) fn keep(&self, lending: &Lending, record: &Record) -> Result<(), Problem> {
        store::create_folder(&self.folder)?;
        store::write(&self.folder.join(RECORD_FILE), record)?;
        lending.lend(Some(record.share()));
        *lock(&self.record) = Some(record.clone());
        Ok(())
    }

    /// Gives the host back all of the share. Its process must have ended.
    pub(super) async fn retire(&self) -> Result<(), Problem> {
        let Some(record) = self.record() else {
            return Ok(());
        };
        drives::give_back(|_| true)?;
        block_in_place(|| pages::release(record.id, None)).map_err(no_pages)?;
        store::remove_folder(&self.folder.join(super::instance::KEYS_FOLDER))?;
        store::remove(&self.folder.join(RECORD_FILE))?;
        self.agent.lending().await.lend(None);
        *lock(&self.record) = None;
        Ok(())
    }

    pub(super) async fn reserve_pages(&self) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let (record, ()) = self.claim(Tuning::default(), |_| Ok(())).await?;
        reserve(&record)
    }

    pub(super) async fn persist(&self, mut wish: Persist) -> Result<(), Problem> {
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

pub(super) fn reserve(record: &Record) -> Result<(), Problem> {
    pages::reserve_share(record.id, &record.plan).map_err(no_pages)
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
    overlook_data(&mut host, spec);
    let busy: CpuSet = applied.values().flat_map(|one| one.cpus.clone()).collect();
    if let Some(mut held) = held {
        // After a restart of the host, nodes are planned first.
        held.cpus.retain(|cpu| !busy.contains(*cpu));
        applied.insert(BORROWER.to_owned(), held);
    }
    let mut request = Request::new(BORROWER, spec);
    request.uuid = Some(id);
    request.max_huge_pages_size = request.max_huge_pages_size.max(tuning.huge_page_memory);
    if let Some(cores) = &tuning.l_cores {
        (request.cpus, request.vcpu_count) = (Some(cores.cpus()), None);
    }
    let plan = davit_host::plan::plan(&host, &request, &applied).map_err(|blockers| {
        let reasons = blockers.iter().map(|blocker| Reason {
            code: blocker.code(),
            detail: blocker.to_string(),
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
fn refusal(reasons: &[Reason]) -> Problem {
    let code = reasons.first().map_or(Code::Internal, |first| first.code);
    let details: Vec<_> = reasons.iter().map(|reason| &*reason.detail).collect();
    code.because(details.join("; "))
}

/// The planner takes only named drives, and naming one gives up what is on it. Davit's own volumes
/// still need `eraseSerials`.
fn overlook_data(host: &mut Inventory, spec: &NodeSpec) {
    for controller in &mut host.controllers {
        let mut given_up = spec.erase_serials.iter().map(|serial| serial.trim());
        let given_up = given_up.any(|serial| controller.serial.as_deref() == Some(serial));
        for namespace in &mut controller.namespaces {
            match namespace.content {
                DriveContent::Foreign { .. } => namespace.content = DriveContent::Blank,
                DriveContent::Davit { .. } if given_up => namespace.content = DriveContent::Blank,
                _ => {}
            }
        }
    }
}
