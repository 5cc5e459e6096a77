//! `/v1/snapshots`, and the snapshots below `/v1/volumes`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use davit_api::{Name, Operation, Origin, Snapshot, SnapshotSpec, Volume};

use super::extract::{Body, Nothing, Path, Query};
use super::query::{Create, Force};
use super::tasks::Wait;
use super::{Answer, Shared};
use crate::agent::IfExists;

/// List all snapshots
#[utoipa::path(get, path = "/v1/snapshots", responses((status = OK, body = Vec<Snapshot>)))]
pub async fn list(State(agent): Shared, _: Query<Nothing>) -> Json<Vec<Snapshot>> {
    Json(agent.list_snapshots().await)
}

/// List a volume's snapshots
#[utoipa::path(get, path = "/v1/volumes/{name}/snapshots", responses((status = OK, body = Vec<Snapshot>)))]
pub async fn of_volume(
    State(agent): Shared,
    Path(name): Path<Name>,
    _: Query<Nothing>,
) -> Answer<Json<Vec<Snapshot>>> {
    Ok(Json(agent.snapshots_of(&name).await?))
}

/// Read a snapshot
#[utoipa::path(get, path = "/v1/volumes/{name}/snapshots/{snapshot}", responses((status = OK, body = Snapshot)))]
pub async fn get(
    State(agent): Shared,
    Path((volume, snapshot)): Path<(Name, Name)>,
    _: Query<Nothing>,
) -> Answer<Json<Snapshot>> {
    Ok(Json(
        agent.get_snapshot(&Origin { volume, snapshot }).await?,
    ))
}

/// Take a snapshot, unless it exists
#[utoipa::path(put, path = "/v1/volumes/{name}/snapshots/{snapshot}",
    params(Create), request_body = SnapshotSpec, responses((status = OK, body = Snapshot)))]
pub async fn put(
    State(agent): Shared,
    Path((name, snapshot)): Path<(Name, Name)>,
    Query(query): Query<Create>,
    _: Body<SnapshotSpec>,
) -> Answer<Response> {
    let (wait, if_exists) = query.split();
    let task = agent.spawn(
        Operation::PutSnapshot,
        name,
        async move |agent, volume, task| {
            let path = Origin { volume, snapshot };
            if if_exists == IfExists::MustMatch {
                agent.require_unchanged_since(&path).await?;
            }
            agent.put_snapshot(path, task).await
        },
    );
    wait.answer(task).await
}

/// Delete a snapshot. Its volume and its clones keep their data
#[utoipa::path(delete, path = "/v1/volumes/{name}/snapshots/{snapshot}",
    params(Wait), responses((status = NO_CONTENT)))]
pub async fn delete(
    State(agent): Shared,
    Path((name, snapshot)): Path<(Name, Name)>,
    Query(wait): Query<Wait>,
) -> Answer<Response> {
    let task = agent.spawn(
        Operation::DeleteSnapshot,
        name,
        async |agent, volume, task| {
            agent
                .delete_snapshot(Origin { volume, snapshot }, task)
                .await
        },
    );
    wait.answer(task).await
}

/// Give a volume that has no client the content of its snapshot
#[utoipa::path(post, path = "/v1/volumes/{name}/snapshots/{snapshot}/revert",
    params(Force), responses((status = OK, body = Volume)))]
pub async fn revert(
    State(agent): Shared,
    Path((name, snapshot)): Path<(Name, Name)>,
    Query(query): Query<Force>,
) -> Answer<Response> {
    let (wait, force) = query.split();
    let task = agent.spawn(
        Operation::RevertVolume,
        name,
        async move |agent, volume, task| {
            agent.revert(Origin { volume, snapshot }, force, task).await
        },
    );
    wait.answer(task).await
}
