//! Restarting kubelets, one worker at a time. A label on the Node says whose turn it is, and a
//! worker whose kubelet does not come back right keeps it.

use std::time::Duration;

use davit_api::{CpuSet, HostPages, KubeletSettings};
use davit_client::routes;
use davit_policy::Outcome;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

use crate::agents::{Agent, CallError};
use crate::names::fingerprint;
use crate::pod_manifests::pages_resource;
use crate::runtime::Result;
use crate::state::Context;

/// Both the label, and the annotation that holds the [`Attempt`].
const RESTARTING: &str = "davit.internal/restarting-kubelet";
const RETRY_AFTER: Duration = Duration::from_secs(300);

static TAKING_TURN: Mutex<()> = Mutex::const_new(());

#[derive(Serialize)]
pub struct DesiredKubelet {
    pub settings: KubeletSettings,
    /// The pools that kubelet must have counted.
    pub pages: Vec<HostPages>,
}

#[derive(Serialize, Deserialize)]
struct Attempt {
    /// The fingerprint of the [`DesiredKubelet`].
    #[serde(rename = "wish")]
    desired: String,
    since: Timestamp,
    failure: Option<String>,
}

/// The CPUs that kubelet leaves to the system.
pub fn system_cpus(named: Option<CpuSet>) -> CpuSet {
    let named = named.filter(|cpus| !cpus.is_empty());
    named.unwrap_or_else(|| CpuSet::from_iter([0, 1]))
}

pub async fn apply(context: &Context, agent: &Agent, desired: &DesiredKubelet) -> Result<Outcome> {
    let (workers, name) = (Api::<Node>::all(context.client.clone()), &agent.worker);
    let worker = workers.get(name).await?;
    let settings = agent.send(routes::get_kubelet()).await?;
    if settings == desired.settings && desired.pages.iter().all(|it| has_counted(&worker, it)) {
        if worker.labels().contains_key(RESTARTING) {
            end_turn(context, name).await?;
        }
        return Ok(Outcome::Done);
    }

    let mut attempt = Attempt {
        desired: fingerprint(&json!(desired)),
        since: Timestamp::now(),
        failure: None,
    };
    let last = worker.annotations().get(RESTARTING);
    let last = last.and_then(|text| serde_json::from_str::<Attempt>(text).ok());
    if let Some(last) = last.filter(|last| last.is_recent_try_of(&attempt)) {
        return Ok(last.outcome(name));
    }
    {
        let _taking_turn = TAKING_TURN.lock().await;
        let labelled = ListParams::default().labels(RESTARTING);
        let holders = workers.list_metadata(&labelled).await?;
        if let Some(holder) = holders.iter().find(|it| it.name_any() != *name) {
            let holder = holder.name_any();
            return Ok(Outcome::waiting(format!(
                "kubelet must restart, and waits for that of {holder}"
            )));
        }
        mark(context, name, Some(&attempt)).await?;
    }
    let restart = agent.send(routes::put_kubelet(&desired.settings));
    // Without an answer the agent may well still be restarting it.
    if let Err(CallError::Refused(problem)) = restart.await {
        attempt.failure = Some(problem.to_string());
        mark(context, name, Some(&attempt)).await?;
    }
    Ok(attempt.outcome(name))
}

impl Attempt {
    fn is_recent_try_of(&self, next: &Self) -> bool {
        self.desired == next.desired
            && next.since.duration_since(self.since).unsigned_abs() < RETRY_AFTER
    }

    fn outcome(self, worker: &str) -> Outcome {
        match self.failure {
            Some(failure) => Outcome::aborted(format!("kubelet on {worker}: {failure}")),
            None => Outcome::waiting(format!("kubelet on {worker} is restarting")),
        }
    }
}

fn has_counted(worker: &Node, pool: &HostPages) -> bool {
    let capacity = worker.status.as_ref().and_then(|it| it.capacity.as_ref());
    let counted = capacity.and_then(|all| all.get(&pages_resource(pool.page_size)));
    let counted = counted.and_then(|quantity| quantity.0.parse::<davit_api::Size>().ok());
    counted.map_or(0, |size| size.0) == pool.pages.saturating_mul(pool.page_size)
}

pub fn has_turn(context: &Context, worker: &str) -> bool {
    (context.workers.get("", worker)).is_some_and(|it| it.labels().contains_key(RESTARTING))
}

pub async fn end_turn(context: &Context, worker: &str) -> Result {
    mark(context, worker, None).await
}

async fn mark(context: &Context, worker: &str, attempt: Option<&Attempt>) -> Result {
    let patch = Patch::Merge(json!({"metadata": {
        "labels": {RESTARTING: attempt.map(|_| "true")},
        "annotations": {RESTARTING: attempt.map(serde_json::to_string).transpose()?},
    }}));
    let workers = Api::<Node>::all(context.client.clone());
    (workers.patch_metadata(worker, &PatchParams::default(), &patch)).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_are_compared_with_capacity_in_any_unit() {
        let capacity = json!({"hugepages-2Mi": "1Gi"});
        let worker = serde_json::from_value(json!({"status": {"capacity": capacity}})).unwrap();
        let counted = |page_size, pages| has_counted(&worker, &HostPages { page_size, pages });
        assert!(counted(2 << 20, 512) && counted(1 << 30, 0));
        assert!(!counted(2 << 20, 513) && !counted(1 << 30, 1));
    }
}
