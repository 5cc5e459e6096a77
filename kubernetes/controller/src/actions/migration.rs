//! VolumeMigrations that the controller makes itself.

use davit_resources::{BY_VOLUME_NAME, Volume, VolumeMigration, VolumeMigrationSpec};
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::state::{Context, binding};

/// The caller gives it an owner, and creates it.
pub fn draft(context: &Context, prefix: &str, volume: &Volume, target: Uuid) -> VolumeMigration {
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
