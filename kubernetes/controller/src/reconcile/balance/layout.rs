//! Where a cluster's volumes lie, and where they could.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_resources::{LegState, NodeState, StorageCluster, Volume, VolumeState};
use uuid::Uuid;

use crate::names;
use crate::reconcile::volumes::relocation;
use crate::reconcile::volumes::spread::{self, Site};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::state::Context;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub sites: Vec<Site>,
    /// The bytes of each node that is online, healthy and not about to stop.
    pub capacities: BTreeMap<Uuid, u64>,
    /// By name.
    pub volumes: Vec<Arc<Volume>>,
    /// The cluster has `enableNodeAffinity`.
    pub has_affinity: bool,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub volume: Arc<Volume>,
    pub from: Uuid,
    pub to: Uuid,
    pub lead: bool,
}

impl Layout {
    /// `None` until every agent has been tried, since its node would look closed.
    pub fn of(context: &Context, cluster: &StorageCluster) -> Option<Self> {
        let mut capacities = BTreeMap::new();
        for node in context.nodes_of(cluster) {
            let uuid = node.id();
            let (Some(uuid), Some(agent)) = (uuid, context.agent(&node.spec.worker_node)) else {
                continue;
            };
            let report = Some(agent.report()).filter(|it| !it.is_pending())?;
            let is_well = node.state() == Some(NodeState::Online) && node.is_healthy();
            let is_staying = !context.is_stopping(uuid) && node.active_ops().is_none();
            if let Some(seen) = report.nodes.get(&names::agent_node(&node))
                && report.connected
                && is_well
                && is_staying
            {
                capacities.insert(uuid, seen.drives.iter().filter_map(|it| it.capacity).sum());
            }
        }
        let mut volumes = spread::volumes_of(context, cluster);
        volumes.retain(|it| !is_deleted(&**it));
        volumes.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Some(Self {
            sites: spread::sites(context, cluster),
            capacities,
            volumes,
            has_affinity: cluster.spec.enable_node_affinity == Some(true),
        })
    }

    pub fn site(&self, node: Uuid) -> Option<&Site> {
        self.sites.iter().find(|it| it.node == node)
    }

    pub fn host(&self, node: Uuid) -> &str {
        self.site(node).map_or("a node that is gone", |it| &it.host)
    }

    /// It is whole and at rest, so a move costs it no redundancy and waits for nothing.
    pub fn is_settled(&self, volume: &Volume) -> bool {
        volume.status.as_ref().is_some_and(|status| {
            let mut legs = status.legs.iter();
            status.state == Some(VolumeState::Online)
                && status.arriving.is_none()
                && relocation::underway(volume).is_none()
                && legs.all(|it| {
                    it.state == LegState::InSync && self.capacities.contains_key(&it.node)
                })
        })
    }

    /// The nodes that could take the volume's leg on `from`, the emptiest first.
    pub fn destinations(&self, volume: &Volume, from: Uuid) -> Vec<Uuid> {
        let sites = spread::destinations(&self.sites, volume, from).into_iter();
        (sites
            .map(|it| it.node)
            .filter(|it| self.capacities.contains_key(it)))
        .collect()
    }

    /// The layout then shows the move, so that the next choice knows of it.
    pub async fn begin(&mut self, context: &Context, by: &str, step: &Move) -> Result<(), Error> {
        relocation::begin(context, &step.volume, by, (step.from, step.to), step.lead).await?;
        let same = (self.volumes.iter_mut()).find(|it| it.metadata.uid == step.volume.metadata.uid);
        if let Some(volume) = same {
            let name = volume.metadata.name.as_deref().unwrap_or_default();
            *volume = context
                .volumes
                .beside(&**volume, name)
                .unwrap_or(volume.clone());
        }
        Ok(())
    }
}

pub fn legs(volume: &Volume) -> impl Iterator<Item = Uuid> {
    (volume.status.iter().flat_map(|it| &it.legs)).map(|leg| leg.node)
}

pub fn pin(volume: &Volume) -> Option<Uuid> {
    volume.spec.placement.as_ref()?.node
}

#[cfg(test)]
pub mod tests {
    use davit_policy::Time;
    use davit_resources::{Leg, Relocation, RelocationPhase, VolumeStatus};
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    pub fn id(index: usize) -> Uuid {
        Uuid::from_u128(index as u128)
    }

    /// Node `i` is in `domains[i]`. A volume is given by the nodes of its legs, the head's first.
    pub fn layout(domains: &[i32], volumes: &[&[usize]]) -> Layout {
        let site = |(index, domain): (usize, &i32)| Site {
            node: id(index),
            host: format!("w{index}"),
            domain: Some(*domain),
            is_open: true,
            fullness: 0,
        };
        let volume = |(index, nodes): (usize, &&[usize])| {
            let leg = |node: &usize| Leg::new(format!("w{node}"), id(*node), LegState::InSync);
            let mut volume = Volume::new(&format!("v{index}"), Default::default());
            volume.status = Some(VolumeStatus {
                uuid: Some(id(index)),
                state: Some(VolumeState::Online),
                mirror: davit_resources::MirrorStatus {
                    size: Some(10),
                    head: Some(format!("w{}", nodes[0])),
                    legs: nodes.iter().map(leg).collect(),
                    ..Default::default()
                },
                ..VolumeStatus::default()
            });
            Arc::new(volume)
        };
        Layout {
            sites: domains.iter().enumerate().map(site).collect(),
            capacities: (0..domains.len()).map(|index| (id(index), 100)).collect(),
            volumes: volumes.iter().enumerate().map(volume).collect(),
            has_affinity: false,
        }
    }

    impl Layout {
        pub fn edit(&mut self, index: usize) -> &mut Volume {
            Arc::make_mut(&mut self.volumes[index])
        }

        /// As the volume's reconciler would, at the start of time.
        pub fn carry_out(&mut self, by: &str, step: &Move) {
            let index = self.volumes.iter().position(|it| *it == step.volume);
            let host = self.host(step.to).to_owned();
            let status = self.edit(index.unwrap()).status.as_mut().unwrap();
            if status.legs.iter().all(|it| it.node != step.to) {
                status.legs.retain(|it| it.node != step.from);
                status
                    .legs
                    .push(Leg::new(host.clone(), step.to, LegState::InSync));
            }
            status.head = step.lead.then_some(host).or(status.head.take());
            status.relocation = Some(Relocation {
                by: by.to_owned(),
                from: Some(step.from),
                to: step.to,
                lead: step.lead,
                abort: None,
                phase: RelocationPhase::Done,
                since: Time(Timestamp::UNIX_EPOCH),
                message: None,
            });
        }
    }
}
