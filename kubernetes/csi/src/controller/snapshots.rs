//! Taking, listing and deleting snapshots.

use davit_resources::{Snapshot, SnapshotSpec, SnapshotStatus, Volume, not_ready};
use kube::ResourceExt;
use tonic::{Result, Status};
use uuid::Uuid;

use crate::codes::{PENDING, refusal};
use crate::objects::{Objects, metadata};
use crate::{id_of, required, signed, wire};

pub async fn create(
    objects: &Objects,
    call: wire::CreateSnapshotRequest,
) -> Result<wire::SnapshotEntry> {
    let name = required("name", &call.name)?;
    let source = required("source_volume_id", &call.source_volume_id)?;
    let snapshot = match objects.get::<Volume>(source).await {
        // A repeated call must go on with its snapshot although the source has gone since.
        Err(gone) if gone.code() == tonic::Code::NotFound => {
            let is_of_source = |it: &Snapshot| !is_of_another(it, source);
            let mut earlier = named(objects, name).await?.into_iter();
            earlier.find(is_of_source).ok_or(gone)?
        }
        found => request(objects, name, source, &found?).await?,
    };
    let is_observed = |now: &Snapshot| status_of(now).observed_generation.is_some();
    let snapshot = objects.wait(&snapshot, is_observed).await?;
    let snapshot =
        snapshot.ok_or_else(|| Status::aborted("the snapshot has been deleted meanwhile"))?;
    let status = status_of(&snapshot);
    let Some(refusal) = not_ready(&status.conditions)
        .filter(|_| status.uuid.is_none())
        .map(refusal)
    else {
        return Ok(describe(status));
    };
    if refusal.code() != PENDING {
        objects.delete(snapshot, |_| Ok(())).await?;
    }
    Err(refusal)
}

pub async fn delete(objects: &Objects, call: wire::SnapshotRequest) -> Result<()> {
    match objects
        .find::<Snapshot>(required("snapshot_id", &call.snapshot_id)?)
        .await?
    {
        Some(snapshot) => objects.delete(snapshot, |_| Ok(())).await,
        None => Ok(()),
    }
}

/// In the order of their UUIDs. A token is the first of the next page, so changes shift nothing.
pub async fn list(
    objects: &Objects,
    call: wire::ListSnapshotsRequest,
) -> Result<wire::SnapshotPage> {
    let first = match call.starting_token.as_str() {
        "" => Uuid::nil(),
        token => token
            .parse()
            .map_err(|_| Status::aborted("that is not a token of ours"))?,
    };
    let most = match usize::try_from(call.max_entries) {
        Ok(0) => usize::MAX,
        most => most.map_err(|_| Status::invalid_argument("max_entries cannot be negative"))?,
    };
    let filters = [
        ("uuid", &call.snapshot_id),
        ("volumeUUID", &call.source_volume_id),
    ];
    let given = filters.into_iter().filter(|(_, handle)| !handle.is_empty());
    let selectors = given.map(|(field, handle)| Some(format!("status.{field}={}", id_of(handle)?)));
    let Some(selectors) = selectors.collect::<Option<Vec<_>>>() else {
        return Ok(wire::SnapshotPage::default());
    };
    let found = objects.list::<Snapshot>(&selectors.join(",")).await?;
    let found = found.into_iter().filter_map(|it| it.status);
    let mut found: Vec<_> = found.filter(|it| it.uuid >= Some(first)).collect();
    found.sort_by_key(|it| it.uuid);
    let next = found.get(most).and_then(|it| it.uuid);
    Ok(wire::SnapshotPage {
        entries: found.into_iter().take(most).map(describe).collect(),
        next_token: next.map(|it| it.to_string()).unwrap_or_default(),
    })
}

async fn request(objects: &Objects, name: &str, source: &str, volume: &Volume) -> Result<Snapshot> {
    let desired = Snapshot {
        metadata: metadata(name, volume.namespace()),
        spec: SnapshotSpec {
            volume: volume.name_any(),
        },
        status: None,
    };
    let snapshot = objects.create(&desired).await?;
    if snapshot.spec.volume != desired.spec.volume || is_of_another(&snapshot, source) {
        return Err(Status::already_exists(format!(
            "snapshot {name} is of another volume"
        )));
    }
    Ok(snapshot)
}

fn is_of_another(snapshot: &Snapshot, source: &str) -> bool {
    let volume = status_of(snapshot).volume_uuid;
    volume.is_some() && volume != id_of(source)
}

async fn named(objects: &Objects, name: &str) -> Result<Vec<Snapshot>> {
    let name = metadata(name, None).name.unwrap_or_default();
    objects.list(&format!("metadata.name={name}")).await
}

fn status_of(snapshot: &Snapshot) -> SnapshotStatus {
    snapshot.status.clone().unwrap_or_default()
}

fn describe(status: SnapshotStatus) -> wire::SnapshotEntry {
    let time = status.created_at.map(|it| wire::snapshot::Time {
        seconds: it.0.as_second(),
    });
    let snapshot = wire::Snapshot {
        size_bytes: signed(status.size.unwrap_or_default()),
        snapshot_id: status.handle.unwrap_or_default(),
        source_volume_id: status.volume_handle.unwrap_or_default(),
        creation_time: time,
        ready_to_use: true,
    };
    wire::SnapshotEntry {
        snapshot: Some(snapshot),
    }
}
