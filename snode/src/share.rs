//! The part of the host that the control plane has: reserving it, storing it and releasing it.

use davit_agent::PlanningGuard;
use davit_agent::hugepages;
use davit_agent::plan::inventory;
use davit_agent::sync::lock;
use davit_api::PciAddress;
use davit_state_files as files;
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::error::{Result, SnodeError, cannot};
use crate::planner::plan;
use crate::record::{MAX_VOLUMES, Record, Tuning};
use crate::roles::Lcores;
use crate::{RECORD_FILE, Snode, bindings, key_file};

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
    /// The share as it would be now. Nothing is reserved.
    pub(crate) fn plan_share(&self, planning: &PlanningGuard, request: Tuning) -> Result<Record> {
        let spec = (self.settings.node.clone()).ok_or(SnodeError::NotConfigured)?;
        let (id, held, tuning, instance) = match self.record() {
            Some(old) => (old.id, Some(old.plan), request.or(old.tuning), old.instance),
            None => (Uuid::new_v4(), None, request, None),
        };
        let host = inventory().map_err(cannot("read this host"))?;
        Ok(Record {
            boot_id: host.boot_id,
            plan: plan(host, id, &spec, &tuning, held, planning.node_shares())?,
            id,
            spec,
            tuning,
            instance,
        })
    }

    /// Reserves the share, unless `check` refuses it. From then on no node gets any of it.
    pub(crate) async fn claim<T>(
        &self,
        request: Tuning,
        check: impl FnOnce(&Record) -> Result<T>,
    ) -> Result<(Record, T)> {
        let planning = self.planner.lock().await;
        let record = self.plan_share(&planning, request)?;
        let found = check(&record)?;
        self.save(&planning, &record)?;
        Ok((record, found))
    }

    pub(crate) fn save(&self, planning: &PlanningGuard, record: &Record) -> Result<()> {
        files::create_folder(&self.folder)?;
        files::write(&self.folder.join(RECORD_FILE), record)?;
        planning.set_snode_share(Some(record.reserved()));
        *lock(&self.record) = Some(record.clone());
        Ok(())
    }

    /// Returns the whole share to the host. Its process must have ended.
    pub(crate) async fn release(&self) -> Result<()> {
        let Some(record) = self.record() else {
            return Ok(());
        };
        bindings::release(|_| true)?;
        block_in_place(|| hugepages::release(record.id, None))?;
        files::remove_folder(&self.folder.join(key_file::FOLDER))?;
        files::remove(&self.folder.join(RECORD_FILE))?;
        self.planner.lock().await.set_snode_share(None);
        *lock(&self.record) = None;
        Ok(())
    }

    pub(crate) async fn reserve_pages(&self) -> Result<()> {
        let _changing = self.changing.lock().await;
        let (record, ()) = self.claim(Tuning::default(), |_| Ok(())).await?;
        Ok(hugepages::reserve(record.id, &record.plan)?)
    }

    pub(crate) async fn persist(&self, mut request: Persist) -> Result<()> {
        let _changing = self.changing.lock().await;
        if let Some(cpus) = request.isolated.take() {
            request.tuning.l_cores.get_or_insert(Lcores(cpus));
        }
        let claimed = self.claim(request.tuning.clone(), |record| request.check(record));
        claimed.await.map(drop)
    }
}

impl Persist {
    fn check(&self, record: &Record) -> Result<()> {
        let Record { plan, tuning, .. } = record;
        let has_one =
            |list: &Vec<_>| list.is_empty() || plan.held().any(|it| list.contains(&it.address));
        let is_meant = self.numa_node.is_none_or(|id| id == record.numa_node())
            && self.ssd_list.as_ref().is_none_or(has_one);
        if !is_meant {
            return Err(SnodeError::UnknownNode);
        }
        if tuning.max_lvol > Some(MAX_VOLUMES) {
            return Err(SnodeError::TooManyVolumes(MAX_VOLUMES));
        }
        match &tuning.distribution {
            Some(roles) if !roles.fits(plan.cpus.len()) => Err(SnodeError::NoSuchReactor),
            _ => Ok(()),
        }
    }
}
