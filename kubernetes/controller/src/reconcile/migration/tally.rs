//! The cluster's `volumeMoveGeneration`. The write that raises it also notes for which migration,
//! so one that is counted and not yet `Completed` is not counted again.

use std::collections::BTreeSet;

use davit_resources::{StorageCluster, StorageClusterStatus, VolumeMigration};
use kube::ResourceExt;

use super::has_ended;
use crate::runtime::error::Error;
use crate::state::Context;

pub async fn count(
    context: &Context,
    cluster: &StorageCluster,
    migration: &VolumeMigration,
) -> Result<(), Error> {
    let open = context.migrations.filter(|it| !has_ended(it));
    let open = open.iter().filter_map(|it| it.uid()).collect();
    let mut status = cluster.status.clone().unwrap_or_default();
    raise(&mut status, migration.uid().unwrap_or_default(), &open);
    context.clusters.set_status(cluster, &status).await?;
    Ok(())
}

fn raise(status: &mut StorageClusterStatus, migration: String, open: &BTreeSet<String>) {
    if open.contains(&migration) && !status.counted_moves.contains(&migration) {
        status.counted_moves.retain(|it| open.contains(it));
        status.counted_moves.push(migration);
        let before = status.volume_move_generation.unwrap_or(0);
        status.volume_move_generation = Some(before.saturating_add(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_migration_counts_once_and_is_forgotten_after_its_end() {
        let mut status = StorageClusterStatus::default();
        let mut after = |name: &str, open: &[&str]| {
            let open = open.iter().map(ToString::to_string).collect();
            raise(&mut status, name.to_owned(), &open);
            (status.volume_move_generation, status.counted_moves.len())
        };
        assert_eq!(after("a", &["a", "b"]), (Some(1), 1));
        assert_eq!(after("b", &["a", "b"]), (Some(2), 2));
        assert_eq!(after("a", &["a", "b"]), (Some(2), 2));
        assert_eq!(after("c", &["c"]), (Some(3), 1));
        assert_eq!(after("a", &["c"]), (Some(3), 1));
    }
}
