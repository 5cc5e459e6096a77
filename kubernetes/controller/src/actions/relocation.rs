//! Asking for a volume to be moved. Its own reconciler does the rest.

use davit_policy::Time;
use davit_policy::volume::{Relocation, RelocationPhase, Route};
use davit_resources::{BY_VOLUME_NAME, Volume, VolumeMigration, VolumeMigrationSpec};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::runtime::Result;
use crate::state::{Context, binding};

/// Does nothing while another move is under way.
pub async fn begin(context: &Context, volume: &Volume, by: &str, route: Route) -> Result {
    let made = volume.status.clone().filter(|it| it.uuid.is_some());
    let Some(mut status) = made.filter(|_| volume.active_move().is_none()) else {
        return Ok(());
    };
    let is_new = status.leg(route.to).is_none();
    status.relocation = Some(Relocation {
        by: by.to_owned(),
        from: is_new.then_some(route.from),
        to: route.to,
        lead: route.lead,
        abort: None,
        phase: RelocationPhase::Preparing,
        since: Time::new(Timestamp::now()),
        message: None,
    });
    context.volumes.set_status(volume, &status).await.map(drop)
}

/// Does nothing unless a move that was begun `by` this name is under way.
pub async fn abort(context: &Context, volume: &Volume, by: &str) -> Result {
    let mut status = volume.status.clone().unwrap_or_default();
    let ours = status.relocation.as_mut();
    if let Some(relocation) = ours.filter(|it| it.by == by && !it.has_ended()) {
        relocation.abort = Some(true);
        context.volumes.set_status(volume, &status).await?;
    }
    Ok(())
}

/// A VolumeMigration that the controller makes itself. The caller gives it an owner, and creates it.
pub fn migration(
    context: &Context,
    prefix: &str,
    volume: &Volume,
    target: Uuid,
) -> VolumeMigration {
    let pv = binding::pv_name(context, volume);
    let name = format!("{prefix}-{}", pv.clone().unwrap_or(volume.name_any()));
    let spec = VolumeMigrationSpec {
        pv_name: pv.unwrap_or_else(|| format!("{BY_VOLUME_NAME}{}", volume.name_any())),
        target_node_uuid: target.to_string(),
        ..VolumeMigrationSpec::default()
    };
    let mut migration = VolumeMigration::new(&names::fit(&name, 253), spec);
    migration.metadata.namespace = volume.namespace();
    migration
}
