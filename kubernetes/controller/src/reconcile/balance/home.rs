//! The node on which a volume's head belongs. A failover or a restart takes it away from there.

use davit_resources::{RelocationPhase, StorageCluster, Volume};
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::{layout, realignment};
use crate::reconcile::volumes::{relocation, spread};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::state::Context;

/// The volume's record keeps only its latest move, so this is written down beside it.
const HOME: &str = "davit.internal/home";

/// Its pin; or, if it is affine, where it began or was last moved to on purpose.
pub fn of(volume: &Volume, has_affinity: bool) -> Option<Uuid> {
    let unpinned = || {
        let moved = relocation::latest(volume)
            .filter(|it| it.lead && it.phase == RelocationPhase::Done && it.by != realignment::BY);
        (moved.map(|it| it.to))
            .or_else(|| recorded(volume))
            .or_else(|| relocation::head(volume))
    };
    let wish = volume.spec.placement.as_ref();
    let is_affine = has_affinity || wish.is_some_and(|it| it.preferred_host.is_some());
    layout::pin(volume).or_else(|| is_affine.then(unpinned)?)
}

fn recorded(volume: &Volume) -> Option<Uuid> {
    volume.annotations().get(HOME)?.parse().ok()
}

pub async fn record(context: &Context, cluster: &StorageCluster) -> Result<(), Error> {
    let has_affinity = cluster.spec.enable_node_affinity == Some(true);
    for volume in spread::volumes_of(context, cluster) {
        let home = of(&volume, has_affinity);
        if home != recorded(&volume) && !is_deleted(&*volume) {
            let patch = json!({"metadata": {"annotations": {HOME: home}}});
            context.volumes.merge(&volume, patch).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use davit_resources::Placement;

    use super::super::layout::Move;
    use super::super::layout::tests::{id, layout};
    use super::*;

    pub fn set(volume: &mut Volume, node: usize) {
        (volume.annotations_mut()).insert(HOME.to_owned(), id(node).to_string());
    }

    #[test]
    fn a_home_follows_a_pin_or_a_migration_and_no_failover() {
        let mut layout = layout(&[0, 1, 2], &[&[0, 1]]);
        assert_eq!(of(&layout.volumes[0], false), None);
        assert_eq!(of(&layout.volumes[0], true), Some(id(0)));
        set(layout.edit(0), 1);
        for (by, home) in [(realignment::BY, 1), ("VolumeMigration/x", 2)] {
            let step = Move {
                volume: layout.volumes[0].clone(),
                from: id(0),
                to: id(2),
                lead: true,
            };
            layout.carry_out(by, &step);
            assert_eq!(of(&layout.volumes[0], true), Some(id(home)));
        }
        layout.edit(0).spec.placement = Some(Placement {
            node: Some(id(0)),
            ..Placement::default()
        });
        assert_eq!(of(&layout.volumes[0], false), Some(id(0)));
    }
}
