//! Calls on pools and thresholds, and holding volumes and sidecars to them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{
    Code, Drive, Limits, Name, Pool, PoolSpec, Problem, Thresholds, ThresholdsSpec, Volume,
};
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};
use tokio::time::timeout;

use super::placement::Bars;
use super::policy::{self, Policy};
use super::wish::{self, PoolWish};
use super::{Agent, IfExists};
use crate::changes;
use crate::node::{Node, Rations};
use crate::sidecar::SidecarError;
use crate::store::{self, StoreError};
use crate::sync::lock;

const POLICY_FILE: &str = "policy.json";
const TELL_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Bounds {
    policy: Mutex<Arc<Policy>>,
    /// Why the stored policy is unknown. Sidecars then keep their limits, and nothing may grow.
    damage: Mutex<Option<Problem>>,
    /// Held from counting what is taken to taking more, and while the policy changes.
    admission: AsyncMutex<()>,
    /// What each node's sidecar, known by its process id, was last told.
    told: AsyncMutex<HashMap<Name, (u32, Rations)>>,
}

impl Bounds {
    pub fn load(state_dir: &Path) -> Result<Self, StoreError> {
        let (policy, damage) = match store::read(&state_dir.join(POLICY_FILE)) {
            Ok(policy) => (policy.unwrap_or_default(), None),
            Err(error) if error.is_newer() => return Err(error),
            Err(error) => {
                tracing::error!(%error, "pools and thresholds are unknown");
                (Policy::default(), Some(error.into()))
            }
        };
        Ok(Self {
            policy: Mutex::new(Arc::new(policy)),
            damage: Mutex::new(damage),
            admission: AsyncMutex::default(),
            told: AsyncMutex::default(),
        })
    }
}

impl Agent {
    pub fn pools(&self) -> Vec<Pool> {
        let nodes = self.nodes();
        let view = |(name, spec): (&Name, &PoolSpec)| {
            let sizes: Vec<_> = nodes.iter().flat_map(|node| sizes_in(node, name)).collect();
            let (provisioned, limit) = (sizes.iter().sum(), spec.capacity_limit.0);
            Pool {
                name: name.clone(),
                capacity_limit: limit,
                logical_volume_max_size: spec.logical_volume_max_size.0,
                qos: spec.qos,
                volumes: sizes.len(),
                provisioned,
                free: (limit > 0).then(|| limit.saturating_sub(provisioned)),
            }
        };
        self.policy().pools.iter().map(view).collect()
    }

    pub fn get_pool(&self, name: &Name) -> Result<Pool, Problem> {
        let pool = self.pools().into_iter().find(|pool| pool.name == *name);
        pool.ok_or_else(|| policy::no_pool(name.as_str()))
    }

    pub async fn put_pool(
        &self,
        name: Name,
        spec: PoolSpec,
        if_exists: IfExists,
    ) -> Result<Pool, Problem> {
        wish::checked_limits(spec.qos)?;
        let _admission = self.admission(true).await;
        let differs = (self.policy().pools.get(&name)).is_some_and(|it| *it != spec);
        if differs && if_exists == IfExists::MustMatch {
            return Err(Code::NameExists.because(format!(
                "pool {name} exists with other settings; choose another name, or use `davit pool set`"
            )));
        }
        self.amend_policy(|policy| {
            policy.pools.insert(name.clone(), spec);
        })
        .await?;
        self.get_pool(&name)
    }

    pub async fn delete_pool(&self, name: Name) -> Result<(), Problem> {
        let _admission = self.admission(true).await;
        self.names_known().await?;
        let volumes = self.get_pool(&name)?.volumes;
        if volumes > 0 {
            return Err(Code::PoolNotEmpty.because(format!(
                "pool {name} has {volumes} of the host's volumes; delete or move them first"
            )));
        }
        self.amend_policy(|policy| policy.pools.retain(|other, _| *other != name))
            .await
    }

    /// The levels are those of the last look at the drives.
    pub fn thresholds(&self) -> Thresholds {
        policy::levels(self.policy().thresholds, &self.all_drives())
    }

    pub async fn get_thresholds(&self) -> Thresholds {
        Node::glance(self.nodes(), None).await;
        self.thresholds()
    }

    pub async fn put_thresholds(&self, spec: ThresholdsSpec) -> Result<Thresholds, Problem> {
        policy::check_thresholds(spec)?;
        let _admission = self.admission(true).await;
        self.amend_policy(|policy| policy.thresholds = spec).await?;
        Ok(self.get_thresholds().await)
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        lock(&self.bounds.policy).clone()
    }

    pub(super) fn bars(&self) -> Bars {
        Bars {
            thresholds: self.policy().thresholds,
            evacuating: lock(&self.evacuating).clone(),
        }
    }

    /// Volumes that nothing counts need not wait for each other.
    pub(super) async fn admission(&self, pooled: bool) -> Option<MutexGuard<'_, ()>> {
        if pooled
            || self
                .policy()
                .thresholds
                .critical_threshold
                .provisioned_capacity
                > 0
        {
            return Some(self.bounds.admission.lock().await);
        }
        None
    }

    /// Checks that a volume may have `size`, and gives its pool.
    pub(super) fn admit(
        &self,
        pool: &PoolWish,
        size: u64,
        existing: Option<&Volume>,
    ) -> Result<Option<String>, Problem> {
        let percent = self
            .policy()
            .thresholds
            .critical_threshold
            .provisioned_capacity;
        let more = size.saturating_sub(existing.map_or(0, |volume| volume.size));
        if let Some(damage) = lock(&self.bounds.damage).clone().filter(|_| more > 0) {
            return Err(damage);
        }
        if percent > 0 && more > 0 {
            policy::check_provisioning(percent, &self.all_drives(), more)?;
        }
        match pool {
            PoolWish::None => Ok(None),
            pool => policy::choose_pool(&self.pools(), pool, size, existing),
        }
    }

    /// Tells each sidecar its part of the limits, if that is news to it.
    pub(super) async fn hand_out_rations(&self) {
        if lock(&self.bounds.damage).is_some() {
            return;
        }
        let mut told = self.bounds.told.lock().await;
        for (node, rations) in self.rations() {
            let Some(sidecar) = node.live_sidecar() else {
                continue;
            };
            let news = (sidecar.pid().unwrap_or_default(), rations);
            if told.get(&node.name) == Some(&news) {
                continue;
            }
            match timeout(TELL_LIMIT, news.1.hand_to(&sidecar)).await {
                Ok(Ok(())) => drop(told.insert(node.name.clone(), news)),
                Ok(Err(SidecarError::Refused(error))) => {
                    tracing::warn!(node = %node.name, %error, "cannot set shared limits")
                }
                // It is starting, ending or stuck, and what becomes of it brings us back here.
                _ => {}
            }
        }
    }

    fn rations(&self) -> Vec<(Arc<Node>, Rations)> {
        let policy = self.policy();
        let fill_percent = Some(policy.thresholds.critical_threshold.capacity).filter(|it| *it > 0);
        let bare = Rations {
            fill_percent,
            ..Rations::default()
        };
        let mut each: Vec<_> = self
            .nodes()
            .into_iter()
            .map(|node| (node, bare.clone()))
            .collect();
        for (name, pool) in policy
            .pools
            .iter()
            .filter(|(_, pool)| pool.qos != Limits::default())
        {
            let counts: Vec<_> = each
                .iter()
                .map(|(node, _)| sizes_in(node, name).len())
                .collect();
            for ((_, rations), here) in each.iter_mut().zip(&counts) {
                // A node with none yet is ready for its first.
                let share = policy::share(pool.qos, (*here).max(1), counts.iter().sum());
                rations.pools.insert(name.to_string(), share);
            }
        }
        each
    }

    async fn amend_policy(&self, change: impl FnOnce(&mut Policy)) -> Result<(), Problem> {
        // A file that could not be loaded is never overwritten.
        let path = self.folder.join(POLICY_FILE);
        let mut policy = store::read(&path)?.unwrap_or_else(|| Policy::clone(&self.policy()));
        change(&mut policy);
        store::write(&path, &policy)?;
        *lock(&self.bounds.policy) = Arc::new(policy);
        *lock(&self.bounds.damage) = None;
        changes::announce();
        self.hand_out_rations().await;
        Ok(())
    }

    fn all_drives(&self) -> Vec<Drive> {
        self.nodes()
            .iter()
            .flat_map(|node| node.state().view().drives)
            .collect()
    }
}

fn sizes_in(node: &Node, pool: &Name) -> Vec<u64> {
    let state = node.state();
    let wishes = state.catalog.values().map(|volume| &volume.desired);
    let members = wishes.filter(|wish| wish.services.pool.as_deref() == Some(pool.as_str()));
    members.map(|wish| wish.size).collect()
}
