//! The one case in which two Volumes have the same UUID: a volume and its copy in another cluster.

use std::sync::Arc;

use davit_api::DataKey;
use davit_resources::{Reason as Obstacle, StorageCluster, Volume};
use kube::ResourceExt;
use serde_json::json;

use super::hitch::{Halt, Hitch, agent_of, hitch};
use super::volume::Pass;
use super::{record, recruiting};
use crate::runtime::object::refers;
use crate::state::Context;

/// It must name this one in turn, or anyone could ask for any volume's key.
pub fn of(context: &Context, volume: &Volume) -> Option<Arc<Volume>> {
    context.counterpart(volume) // TEMPORARY
}

impl Pass<'_> {
    pub fn check_uuid(&self, cluster: &StorageCluster) -> Result<(), Hitch> {
        let Some(uuid) = self.volume.spec.uuid else {
            return Ok(());
        };
        let others = self.context.volumes.filter(|other| {
            let status = other.status.as_ref().filter(|it| !it.legs.is_empty());
            other.uid() != self.volume.uid()
                && status.is_some_and(|it| it.uuid.or(other.spec.uuid) == Some(uuid))
        });
        // Their legs would be taken for each other's.
        let is_near = |other: &Arc<Volume>| {
            let pool = self.context.pools.beside(&**other, &other.spec.pool);
            pool.is_some_and(|pool| refers(&*pool, &pool.spec.cluster_name, cluster))
        };
        if others.is_empty() || self.counterpart().is_some() && !others.iter().any(is_near) {
            return Ok(());
        }
        let why = format!("another Volume has the uuid {uuid}");
        Err(hitch(Obstacle::InvalidSpec, why))
    }

    /// Takes the role of a leg that has seen more swaps than the spec, which is then an old one.
    pub async fn follow_term(&mut self) -> Result<(), Halt> {
        let legs = self.status.legs.iter().chain(&self.status.arriving);
        let roles = legs.filter_map(|leg| Some(self.sight(leg).found?.replica));
        let newest = roles.max_by_key(|it| it.term);
        if let Some(role) = newest.filter(|it| it.term > self.volume.spec.term.unwrap_or(0)) {
            let spec = json!({"term": role.term, "standby": role.standby.then_some(true)});
            let volumes = &self.context.volumes;
            self.volume = volumes.merge(&self.volume, json!({"spec": spec})).await?;
        }
        Ok(())
    }

    pub async fn key_of_counterpart(&self) -> Result<Option<DataKey>, Halt> {
        let spec = &self.volume.spec;
        if spec.counterpart.is_none() || spec.encryption != Some(true) {
            return Ok(None);
        }
        let key = async {
            let status = self.counterpart()?.status.clone()?;
            let agent = agent_of(self.context, record::head(&status)?).ok()?;
            recruiting::introduction(&agent, status.uuid?)
                .await
                .ok()?
                .key
        };
        // It is no fault of the node that was to get the volume.
        let missing = || hitch(Obstacle::AgentFailed, "its counterpart's key cannot be had");
        Ok(Some(key.await.ok_or_else(missing)?))
    }

    fn counterpart(&self) -> Option<Arc<Volume>> {
        let other = of(self.context, &self.volume)?;
        (other.status.as_ref()?.uuid == self.volume.spec.uuid).then_some(other)
    }
}
