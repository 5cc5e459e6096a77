//! Pools and thresholds: storing them, admitting volumes, and giving sidecars their limits.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{
    Drive, Level, Limits, Name, Pool, PoolSpec, Thresholds, ThresholdsSpec, Volume, wire_name,
};
use davit_sidecar_protocol::Command;
use davit_state_files::{self as files, FileError};
use tokio::sync::{Mutex as AsyncMutex, MutexGuard};
use tokio::time::{sleep, timeout};

use super::{Error, IfExists, Registry, Result};
use crate::changes;
use crate::node::{self, Node};
use crate::plan::quota::{self, QuotaError};
use crate::plan::volume::{PoolChoice, checked_limits};
use crate::sidecar::{Sidecar, SidecarError};
use crate::state::{POLICY_FILE, Policy};
use crate::sync::lock;
use crate::tasks::TaskHandle;

const SEND_TIMEOUT: Duration = Duration::from_secs(5);
/// Writes announce no change, so the used space has to be polled.
const USAGE_POLL: Duration = Duration::from_secs(2);

pub struct Pools {
    registry: Arc<Registry>,
    path: PathBuf,
    policy: Mutex<Arc<Policy>>,
    /// Why the stored policy is unknown. Sidecars then keep their limits, and nothing may grow.
    damage: Mutex<Option<String>>,
    /// Held from counting what is taken to taking more, and while the policy changes.
    admitting: AsyncMutex<()>,
    /// What each node's sidecar, known by its process id, was last sent.
    sent: AsyncMutex<HashMap<Name, (u32, NodeLimits)>>,
}

/// The right to check a volume against the limits. It must be held until the volume is stored.
pub struct Admission<'a> {
    pools: &'a Pools,
    _guard: Option<MutexGuard<'a, ()>>,
}

/// A node's part of the host's pools and thresholds.
#[derive(Clone, Default, PartialEq, Eq)]
struct NodeLimits {
    pools: BTreeMap<String, Limits>,
    fill_percent: Option<u8>,
}

impl Pools {
    pub fn load(state_dir: &Path, registry: &Arc<Registry>) -> Result<Arc<Self>, FileError> {
        let path = state_dir.join(POLICY_FILE);
        let (policy, damage) = match files::read(&path) {
            Ok(policy) => (policy.unwrap_or_default(), None),
            Err(error) if error.is_newer() => return Err(error),
            Err(error) => {
                tracing::error!(%error, "pools and thresholds are unknown");
                (Policy::default(), Some(Error::from(error).to_string()))
            }
        };
        Ok(Arc::new(Self {
            registry: registry.clone(),
            path,
            policy: Mutex::new(Arc::new(policy)),
            damage: Mutex::new(damage),
            admitting: AsyncMutex::default(),
            sent: AsyncMutex::default(),
        }))
    }

    pub fn list(&self) -> Vec<Pool> {
        let nodes = self.registry.nodes();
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

    pub fn get(&self, name: &Name) -> Result<Pool> {
        let pool = self.list().into_iter().find(|pool| pool.name == *name);
        Ok(pool.ok_or_else(|| QuotaError::NoPool(name.to_string()))?)
    }

    pub async fn put(
        &self,
        name: Name,
        spec: PoolSpec,
        if_exists: IfExists,
        task: TaskHandle,
    ) -> Result<Pool> {
        task.begin()?;
        checked_limits(spec.qos)?;
        let _admitting = self.admitting.lock().await;
        let differs = (self.policy().pools.get(&name)).is_some_and(|it| *it != spec);
        if differs && if_exists == IfExists::MustMatch {
            return Err(Error::PoolDiffers(name));
        }
        (self.update(|policy| policy.pools.insert(name.clone(), spec))).await?;
        self.get(&name)
    }

    pub async fn delete(&self, name: Name, task: TaskHandle) -> Result<()> {
        task.begin()?;
        let _admitting = self.admitting.lock().await;
        self.registry.await_catalogs().await?;
        match self.get(&name)?.volumes {
            0 => self.update(|policy| policy.pools.remove(&name)).await,
            volumes => Err(Error::PoolNotEmpty(name, volumes)),
        }
    }

    pub fn thresholds_spec(&self) -> ThresholdsSpec {
        self.policy().thresholds
    }

    /// With the levels of the drives' last known usage.
    pub fn known_thresholds(&self) -> Thresholds {
        quota::levels(self.thresholds_spec(), &self.drives())
    }

    pub async fn thresholds(&self) -> Thresholds {
        node::refresh_usage(self.registry.nodes(), None).await;
        self.known_thresholds()
    }

    pub async fn put_thresholds(
        &self,
        spec: ThresholdsSpec,
        task: TaskHandle,
    ) -> Result<Thresholds> {
        task.begin()?;
        quota::check_thresholds(spec)?;
        let _admitting = self.admitting.lock().await;
        self.update(|policy| policy.thresholds = spec).await?;
        Ok(self.thresholds().await)
    }

    /// Calls on volumes that neither a pool nor a threshold counts do not wait for each other.
    pub(super) async fn admission(&self, affects_a_pool: bool) -> Admission<'_> {
        let _guard = match affects_a_pool || self.provisioning_limit() > 0 {
            true => Some(self.admitting.lock().await),
            false => None,
        };
        Admission {
            pools: self,
            _guard,
        }
    }

    pub async fn keep_limits_applied(self: Arc<Self>) {
        let mut changes = changes::listen();
        loop {
            self.apply_limits().await;
            changes::next_burst(&mut changes).await;
        }
    }

    pub async fn log_threshold_crossings(self: Arc<Self>) {
        let (mut changes, mut logged) = (changes::listen(), [Level::Normal; 2]);
        loop {
            if self.thresholds_spec() == ThresholdsSpec::default() {
                changes::next_burst(&mut changes).await;
                continue;
            }
            let now = self.thresholds().await;
            let levels = [now.capacity_level, now.provisioned_capacity_level];
            if std::mem::replace(&mut logged, levels) != levels {
                let [used, provisioned] = levels.map(wire_name);
                tracing::warn!(used, provisioned, "space has crossed a threshold");
            }
            sleep(USAGE_POLL).await;
        }
    }

    /// Sends each sidecar its part of the limits, unless it has that already.
    async fn apply_limits(&self) {
        if lock(&self.damage).is_some() {
            return;
        }
        let mut sent = self.sent.lock().await;
        for (node, limits) in self.limits_by_node() {
            let Some(sidecar) = node.live_sidecar() else {
                continue;
            };
            let next = (sidecar.pid().unwrap_or_default(), limits);
            if sent.get(&node.name) == Some(&next) {
                continue;
            }
            match timeout(SEND_TIMEOUT, next.1.send_to(&sidecar)).await {
                Ok(Ok(())) => drop(sent.insert(node.name.clone(), next)),
                Ok(Err(SidecarError::Refused(error))) => {
                    tracing::warn!(node = %node.name, %error, "cannot set shared limits")
                }
                // The sidecar is starting, ending or stuck. Its next change brings another try.
                _ => {}
            }
        }
    }

    fn limits_by_node(&self) -> Vec<(Arc<Node>, NodeLimits)> {
        let (policy, nodes) = (self.policy(), self.registry.nodes());
        let fill_percent = Some(policy.thresholds.critical_threshold.capacity).filter(|it| *it > 0);
        let mut each = vec![NodeLimits::default(); nodes.len()];
        each.iter_mut()
            .for_each(|it| it.fill_percent = fill_percent);
        for (name, pool) in (policy.pools.iter()).filter(|(_, it)| it.qos != Limits::default()) {
            let counts: Vec<_> = nodes.iter().map(|it| sizes_in(it, name).len()).collect();
            for (limits, here) in each.iter_mut().zip(&counts) {
                // A node with no volume of the pool is ready for its first.
                let share = quota::share(pool.qos, (*here).max(1), counts.iter().sum());
                limits.pools.insert(name.to_string(), share);
            }
        }
        nodes.into_iter().zip(each).collect()
    }

    async fn update<T>(&self, change: impl FnOnce(&mut Policy) -> T) -> Result<()> {
        // A file that could not be loaded is never overwritten.
        let mut policy = files::read(&self.path)?.unwrap_or_else(|| Policy::clone(&self.policy()));
        change(&mut policy);
        files::write(&self.path, &policy)?;
        *lock(&self.policy) = Arc::new(policy);
        *lock(&self.damage) = None;
        changes::announce();
        self.apply_limits().await;
        Ok(())
    }

    fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    /// As a percentage of the drives' capacity, or 0 for none.
    fn provisioning_limit(&self) -> u32 {
        let critical = self.thresholds_spec().critical_threshold;
        critical.provisioned_capacity
    }

    fn drives(&self) -> Vec<Drive> {
        self.registry.collect(|_, state| state.view().drives)
    }
}

impl Admission<'_> {
    /// Checks that a volume may have `size`, and gives its pool.
    pub fn admit(
        &self,
        pool: &PoolChoice,
        size: u64,
        existing: Option<&Volume>,
    ) -> Result<Option<String>> {
        let (pools, percent) = (self.pools, self.pools.provisioning_limit());
        let more = size.saturating_sub(existing.map_or(0, |volume| volume.size));
        if let Some(damage) = lock(&pools.damage).clone().filter(|_| more > 0) {
            return Err(Error::PolicyUnreadable(damage));
        }
        if percent > 0 && more > 0 {
            quota::check_provisioning(percent, &pools.drives(), more)?;
        }
        match pool {
            PoolChoice::None => Ok(None),
            pool => Ok(quota::choose_pool(&pools.list(), pool, size, existing)?),
        }
    }
}

impl NodeLimits {
    async fn send_to(&self, sidecar: &Sidecar) -> Result<(), SidecarError> {
        let (pools, percent) = (self.pools.clone(), self.fill_percent);
        sidecar.send(&Command::LimitPools(pools)).await?;
        sidecar.send(&Command::LimitFill { percent }).await?;
        Ok(())
    }
}

fn sizes_in(node: &Node, pool: &Name) -> Vec<u64> {
    let state = node.state();
    let volumes = state.volumes.values().map(|volume| &volume.desired);
    let members = volumes.filter(|it| it.settings.pool.as_deref() == Some(pool.as_str()));
    members.map(|volume| volume.size).collect()
}
