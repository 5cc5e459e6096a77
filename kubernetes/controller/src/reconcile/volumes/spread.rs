//! Which nodes may share a volume: no two on one host, or in one failure domain.

use std::sync::Arc;

use davit_resources::{StorageCluster, Volume};
use uuid::Uuid;

use super::ledger::Load;
use super::placement::Candidate;
use crate::names;
use crate::reconcile::cluster;
use crate::reconcile::node::NodeExt;
use crate::runtime::object::is_deleted;
use crate::state::Context;

/// A node that has been added to its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub node: Uuid,
    pub host: String,
    /// Only in a cluster that has them.
    pub domain: Option<i32>,
    /// Whether it takes a new leg now.
    pub is_open: bool,
    /// What is promised and used, in millionths of its capacity.
    pub fullness: u128,
}

impl Site {
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.host != other.host && (self.domain.is_none() || self.domain != other.domain)
    }
}

pub fn sites(context: &Context, cluster: &StorageCluster) -> Vec<Site> {
    let critical = cluster::thresholds(&cluster.spec).critical_threshold;
    let has_domains = cluster.spec.enable_failure_domains == Some(true);
    let each = context.nodes_of(cluster).into_iter().filter_map(|object| {
        let (node, host) = (object.id()?, &object.spec.worker_node);
        let candidate = context.agents.connected(host).and_then(|agent| {
            let report = agent.report();
            let found = report.nodes.get(&names::agent_node(&object))?;
            Some(Candidate::new(
                host,
                found,
                Load::default(),
                critical.capacity,
            ))
        });
        let is_staying = !is_deleted(&*object) && !context.departures.has(node);
        Some(Site {
            node,
            host: host.clone(),
            domain: object
                .status
                .as_ref()?
                .failure_domain
                .filter(|_| has_domains),
            is_open: is_staying && candidate.as_ref().is_some_and(|it| it.bar.is_none()),
            fullness: candidate.map_or(u128::MAX, |it| it.fullness(0)),
        })
    });
    each.collect()
}

/// Whether a leg may lie on `site` beside those on `staying`.
pub fn fits(sites: &[Site], site: &Site, staying: &[Uuid]) -> bool {
    let mut others = sites.iter().filter(|it| staying.contains(&it.node));
    others.all(|other| site.is_apart_from(other))
}

/// The open sites that could take over the volume's leg on `from`, the emptiest first.
pub fn destinations<'a>(sites: &'a [Site], volume: &Volume, from: Uuid) -> Vec<&'a Site> {
    let legs = || volume.status.iter().flat_map(|it| &it.legs);
    let staying: Vec<_> = legs().map(|it| it.node).filter(|it| *it != from).collect();
    // An agent knows a volume by its name, so not even a passing leg may share a host.
    let is_fit = |site: &&Site| {
        site.is_open && fits(sites, site, &staying) && legs().all(|leg| leg.host != site.host)
    };
    let mut found: Vec<_> = sites.iter().filter(is_fit).collect();
    found.sort_by_key(|site| (site.fullness, site.node));
    found
}

/// Going round in a fixed order reaches every target, however many refuse.
pub fn next_after(targets: Vec<&Site>, failed: Uuid) -> Option<&Site> {
    (targets.into_iter()).min_by_key(|site| (site.node <= failed, site.node))
}

/// The cluster's volumes that have been made.
pub fn volumes_of(context: &Context, cluster: &StorageCluster) -> Vec<Arc<Volume>> {
    let pools = context.pools_of(cluster);
    context.volumes.filter(|volume| {
        let is_its_pool =
            |pool: &Arc<_>| crate::runtime::object::refers(volume, &volume.spec.pool, &**pool);
        volume.status.as_ref().is_some_and(|it| it.uuid.is_some()) && pools.iter().any(is_its_pool)
    })
}

pub fn volumes_on(context: &Context, node: Uuid) -> Vec<Arc<Volume>> {
    let has_leg = |it: &Volume| {
        it.status
            .iter()
            .flat_map(|it| &it.legs)
            .any(|leg| leg.node == node)
    };
    context.volumes.filter(has_leg)
}

#[cfg(test)]
mod tests {
    use davit_resources::{Leg, LegState, VolumeStatus};

    use super::*;

    #[test]
    fn a_leg_moves_only_to_another_host_and_to_no_domain_that_has_a_leg() {
        let site = |(index, (host, domain)): (usize, (&str, i32))| Site {
            node: Uuid::from_u128(index as u128),
            host: host.to_owned(),
            domain: Some(domain),
            is_open: host != "closed",
            fullness: 9 - index as u128,
        };
        let places = [
            ("a", 1),
            ("b", 2),
            ("a", 1),
            ("c", 2),
            ("d", 1),
            ("e", 3),
            ("closed", 4),
        ];
        let sites: Vec<_> = places.into_iter().enumerate().map(site).collect();
        let leg = |it: &Site| Leg::new(it.host.clone(), it.node, LegState::InSync);
        let mut volume = Volume::new("v", Default::default());
        volume.status = Some(VolumeStatus {
            legs: sites[..2].iter().map(leg).collect(),
            ..VolumeStatus::default()
        });
        let found = destinations(&sites, &volume, sites[0].node);
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.host)), ["e", "d"]);
    }
}
