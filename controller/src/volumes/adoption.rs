//! Finding the volume that an earlier installation has made for a name.

use davit_api::{self as api};
use davit_resources::{GIVE_UP_LEG, Leg, LegState, Obstacle, StorageCluster, StoragePool};

use super::hitch::{self, Halt, hitch};
use super::volume::Pass;
use super::{naming, record, sight};
use crate::{conditions, names};

impl Pass<'_> {
    /// The volumes of its name on these hosts, each with the leg that it would be.
    pub fn namesakes(
        &self,
        pool: &StoragePool,
        hosts: &[String],
    ) -> Result<Vec<(Leg, api::Volume)>, Halt> {
        let (name, spec, mut all) = (
            naming::on_agent(&self.volume),
            &self.volume.spec,
            Vec::new(),
        );
        for agent in hosts
            .iter()
            .filter_map(|host| hitch::followed(self.context, host))
        {
            let report = agent.report();
            if report.is_pending() {
                return Err(Halt::Unknown);
            }
            let Some(found) = report.volumes.values().find(|it| it.name == name) else {
                continue;
            };
            let is_ours = found.pool == names::agent_pool(pool).map(|it| it.to_string())
                && spec.uuid.is_none_or(|it| it == found.uuid)
                && spec.encryption.is_none_or(|it| it == found.encryption);
            if !is_ours {
                let why = format!(
                    "{} has a volume {name} with another pool, uuid or encryption",
                    agent.worker
                );
                return Err(hitch(Obstacle::InvalidSpec, why).into());
            }
            let node = report.nodes.get(&found.node).ok_or(Halt::Unknown)?.uuid;
            all.push((
                Leg::new(agent.worker.clone(), node, LegState::InSync),
                found.clone(),
            ));
        }
        Ok(all)
    }

    /// Takes the newest record, once each of its legs has shown that it knows no newer one.
    pub fn adopt(
        &mut self,
        pool: &StoragePool,
        cluster: &StorageCluster,
    ) -> Result<Option<api::Volume>, Halt> {
        let nodes = self.context.nodes_of(cluster);
        let mut hosts: Vec<_> = nodes.iter().map(|it| it.spec.worker_node.clone()).collect();
        hosts.sort();
        hosts.dedup();
        let all = self.namesakes(pool, &hosts)?;
        let epoch = |(_, it): &&(Leg, api::Volume)| it.mirror.as_ref().map(|it| it.record.epoch);
        let Some((leg, newest)) = all.iter().max_by_key(epoch) else {
            return Ok(None);
        };
        let Some(record) = newest.mirror.as_ref().map(|it| &it.record) else {
            self.settle_on(vec![leg.clone()], newest.size);
            return Ok(Some(newest.clone()));
        };
        let kin = || all.iter().filter(|(_, it)| it.uuid == newest.uuid);
        let shown = |node: uuid::Uuid| {
            kin().find(|(leg, it)| {
                leg.node == node
                    && matches!(
                        it.status,
                        api::VolumeStatus::Online | api::VolumeStatus::Locked
                    )
            })
        };
        let host_of = |node: uuid::Uuid| {
            shown(node).map_or_else(|| node.to_string(), |(leg, _)| leg.host.clone())
        };
        let mut status = self.status.clone();
        record::adopt(&mut status, record, host_of, &conditions::now());
        let is_awaited =
            |leg: &&Leg| shown(leg.node).is_none() && !sight::is_given_up(&self.volume, leg);
        if let Some(Leg { node, .. }) = status.legs.iter().find(is_awaited) {
            let why = format!(
                "its leg on node {node} may be newer than those that are online; if it is gone for good, \
                 annotate the volume with {GIVE_UP_LEG}={node}"
            );
            return Err(hitch(Obstacle::Offline, why).into());
        }
        let strays = kin().filter(|(leg, _)| record::leg(&status, leg.node).is_none());
        status.leftovers = strays
            .map(|(leg, _)| record::leftover(leg.clone()))
            .collect();
        // A volume with one leg grows without its record.
        let members = kin().filter(|(leg, _)| record::leg(&status, leg.node).is_some());
        status.size = members.map(|(_, it)| it.size).max().max(Some(record.size));
        self.status = status;
        Ok(Some(newest.clone()))
    }
}
