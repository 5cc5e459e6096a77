//! The indexes of volumes, snapshots and PersistentVolumes, which can number tens of thousands.

use davit_resources::{Handle, Leg, LegState, Snapshot, Volume};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Resource, ResourceExt};
use uuid::Uuid;

use crate::names::{self, CSI_DRIVER};
use crate::runtime::{Cache, Index};

/// A namespace and a name.
type Key = (String, String);

pub struct Indexes {
    pub volumes_by_node: Index<Volume, Uuid>,
    /// By the node of each leg that is not in sync, including one that is arriving.
    pub volumes_by_lagging_leg: Index<Volume, Uuid>,
    /// By the node of each leg that is yet to be deleted.
    pub volumes_by_leftover: Index<Volume, Uuid>,
    pub volumes_by_host: Index<Volume, String>,
    pub volumes_by_pool: Index<Volume, Key>,
    /// By the UUID that each has, or else asks for.
    pub volumes_by_uuid: Index<Volume, Uuid>,
    pub volumes_by_shortened_name: Index<Volume, String>,
    pub snapshots_by_node: Index<Snapshot, Uuid>,
    pub snapshots_by_host: Index<Snapshot, String>,
    pub snapshots_by_volume: Index<Snapshot, Key>,
    pub snapshots_by_uuid: Index<Snapshot, Uuid>,
    pub snapshots_by_shortened_name: Index<Snapshot, String>,
    pub snapshots_being_copied: Index<Snapshot, ()>,
    /// By the UUID in the handle.
    pub pvs_by_uuid: Index<PersistentVolume, Uuid>,
}

impl Indexes {
    pub fn new(
        volumes: &Cache<Volume>,
        snapshots: &Cache<Snapshot>,
        pvs: &Cache<PersistentVolume>,
    ) -> Self {
        Self {
            volumes_by_node: volumes.index(|it| nodes(it.legs())),
            volumes_by_lagging_leg: volumes.index(|it| {
                let legs = it.status.iter().flat_map(|it| it.legs_and_arriving());
                let lagging = legs.filter(|leg| leg.state != LegState::InSync);
                lagging.map(|leg| leg.node).collect()
            }),
            volumes_by_leftover: volumes.index(|it| {
                let leftovers = it.status.iter().flat_map(|it| &it.leftovers);
                leftovers.map(|leg| leg.node).collect()
            }),
            volumes_by_host: volumes.index(|it| hosts(it.legs())),
            volumes_by_pool: volumes.index(|it| vec![key(it, &it.spec.pool)]),
            volumes_by_uuid: volumes.index(|it| Vec::from_iter(it.uuid().or(it.spec.uuid))),
            volumes_by_shortened_name: volumes.index(shortened_name),
            snapshots_by_node: snapshots.index(|it| nodes(it.legs())),
            snapshots_by_host: snapshots.index(|it| hosts(it.legs())),
            snapshots_by_volume: snapshots.index(|it| vec![key(it, &it.spec.volume)]),
            snapshots_by_uuid: snapshots.index(|it| Vec::from_iter(it.uuid())),
            snapshots_by_shortened_name: snapshots.index(shortened_name),
            snapshots_being_copied: snapshots.index(|it| {
                let arriving = it.status.iter().flat_map(|it| &it.arriving);
                arriving.filter(|it| !it.has_failed()).map(drop).collect()
            }),
            pvs_by_uuid: pvs.index(|it| Vec::from_iter(uuid_in(it))),
        }
    }
}

/// That of the object with this name in the namespace of `beside`.
pub fn key(beside: &impl Resource, name: &str) -> Key {
    (beside.namespace().unwrap_or_default(), name.to_owned())
}

pub fn uuid_in(pv: &PersistentVolume) -> Option<Uuid> {
    Some(handle_text(pv)?.parse::<Handle>().ok()?.id)
}

pub fn handle_text(pv: &PersistentVolume) -> Option<&str> {
    let source = pv.spec.as_ref()?.csi.as_ref()?;
    (source.driver == CSI_DRIVER).then_some(&source.volume_handle)
}

fn nodes(legs: &[Leg]) -> Vec<Uuid> {
    legs.iter().map(|leg| leg.node).collect()
}

fn hosts(legs: &[Leg]) -> Vec<String> {
    legs.iter().map(|leg| leg.host.clone()).collect()
}

fn shortened_name<K: Resource>(object: &K) -> Vec<String> {
    Vec::from_iter(Some(names::on_agent(object)).filter(|it| names::is_shortened(it)))
}
