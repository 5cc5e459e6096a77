// TEMPORARY
use crate::state::Context;
pub use davit_policy::placement::{Site, fits, next_after};
use davit_resources::{StorageCluster, Volume};
use std::sync::Arc;
use uuid::Uuid;
pub fn sites(context: &Context, cluster: &StorageCluster) -> Vec<Site> {
    context.sites(cluster)
}
pub fn destinations<'a>(sites: &'a [Site], volume: &Volume, from: Uuid) -> Vec<&'a Site> {
    davit_policy::placement::destinations(sites, volume.legs(), from)
}
pub fn volumes_of(context: &Context, cluster: &StorageCluster) -> Vec<Arc<Volume>> {
    context.volumes_of(cluster)
}
pub fn volumes_on(context: &Context, node: Uuid) -> Vec<Arc<Volume>> {
    context.volumes_on(node)
}
