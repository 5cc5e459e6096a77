//! One function for each route of the agent. `docs/reference/api.md` describes them.
//!
//! A `volume` or `snapshot` is given by its name or its UUID.

use std::collections::BTreeMap;
use std::fmt::Display;

use davit_api::backup::{Backup, BackupLocation, BackupQuery, BackupSpec, RestoreSpec};
use davit_api::chunks::ChunkState;
use davit_api::inventory::Inventory;
use davit_api::keys::{
    ExportReceipt, Imported, KeyExport, KeyPurpose, KeyStatus, KeyVersion, Rewrapped, VaultAccess,
};
use davit_api::membership::SnapshotId;
use davit_api::mirror::{Clients, Introduction, MirrorSecret, MirrorSpec, Scrub};
use davit_api::replication::{ReceiveSpec, SendSession, SnapshotDiff};
use davit_api::snapshot_copy::{SnapshotCopy, SnapshotKey};
use davit_api::traffic::Traffic;
use davit_api::witness::{ClusterLabel, Note};
use davit_api::{
    Comment, Drive, EditKind, KubeletSettings, Latency, Name, Node, NodeSpec, Plan, Pod, PodSpec,
    Pool, PoolSpec, Snapshot, SnapshotSpec, Task, Thresholds, ThresholdsSpec, Volume, VolumeChange,
    VolumeSpec, wire_name,
};
use hyper::Method;
use serde_json::Value;
use uuid::Uuid;

use crate::call::{Call, Raw};

// The agent and its host

pub fn health() -> Call<Value> {
    get("/healthz")
}

pub fn ready() -> Call<Value> {
    get("/readyz")
}

pub fn metrics() -> Call<Raw> {
    get("/metrics")
}

pub fn openapi() -> Call<Value> {
    get("/v1/openapi.json")
}

pub(crate) fn events() -> Call<Raw> {
    get("/v1/events")
}

pub fn inventory() -> Call<Inventory> {
    get("/v1/host")
}

pub fn traffic() -> Call<Traffic> {
    get("/v1/traffic")
}

// Nodes and drives

pub fn list_nodes() -> Call<Vec<Node>> {
    get("/v1/nodes")
}

pub fn get_node(node: &Name) -> Call<Node> {
    get(format!("/v1/nodes/{node}"))
}

pub fn put_node(node: &Name, spec: &NodeSpec) -> Call<Node> {
    put(format!("/v1/nodes/{node}")).body(spec)
}

pub fn plan_node(node: &Name, spec: &NodeSpec) -> Call<Plan> {
    post("/v1/plan").query("node", node).body(spec)
}

/// `fields` holds only the fields of a [`NodeSpec`] that the user gave.
pub fn edit_node(node: &Name, kind: EditKind, fields: &Value) -> Call<Node> {
    let path = format!("/v1/nodes/{node}");
    let call = match kind {
        EditKind::Create => put(path).create_only(),
        EditKind::Apply => put(path),
        EditKind::Set => patch(path),
        EditKind::AddDrives => post(path + "/drives"),
    };
    call.body(fields)
}

/// What [`edit_node`] would do.
pub fn plan_edit(node: &Name, kind: EditKind, fields: &Value) -> Call<Plan> {
    let call = post("/v1/plan").query("node", node);
    call.query("call", wire_name(kind)).body(fields)
}

pub fn delete_node(node: &Name) -> Call<()> {
    delete(format!("/v1/nodes/{node}"))
}

pub fn shut_down_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/shutdown"))
}

pub fn restart_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/restart"))
}

pub fn suspend_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/suspend"))
}

pub fn resume_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/resume"))
}

pub fn freeze_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/freeze"))
}

pub fn thaw_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/thaw"))
}

pub fn upgrade_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/upgrade"))
}

pub fn roll_back_node(node: &Name) -> Call<Node> {
    post(format!("/v1/nodes/{node}/rollback"))
}

pub fn comment_node(node: &Name, text: String) -> Call<Node> {
    put(format!("/v1/nodes/{node}/comment")).body(&Comment { text })
}

pub fn benchmark_node(node: &Name) -> Call<Latency> {
    post(format!("/v1/nodes/{node}/benchmark"))
}

pub fn node_logs(node: &Name, lines: usize) -> Call<Raw> {
    get(format!("/v1/nodes/{node}/logs")).query("lines", lines)
}

pub fn label_drives(node: &Name, uuid: Uuid) -> Call<Node> {
    put(format!("/v1/nodes/{node}/cluster")).body(&ClusterLabel { uuid })
}

pub fn list_drives(node: &Name) -> Call<Vec<Drive>> {
    get(format!("/v1/nodes/{node}/drives"))
}

pub fn remove_drive(node: &Name, drive: Uuid, evacuate: bool) -> Call<()> {
    delete(format!("/v1/nodes/{node}/drives/{drive}")).flag("evacuate", evacuate)
}

/// `fields` names the new drive, with the fields of a [`NodeSpec`].
pub fn replace_drive(node: &Name, drive: Uuid, fields: &Value) -> Call<Node> {
    post(format!("/v1/nodes/{node}/drives/{drive}/replace")).body(fields)
}

// Volumes

pub fn list_volumes() -> Call<Vec<Volume>> {
    get("/v1/volumes")
}

pub fn get_volume(volume: impl Display) -> Call<Volume> {
    get(format!("/v1/volumes/{volume}"))
}

pub fn put_volume(volume: impl Display, spec: &VolumeSpec) -> Call<Volume> {
    put(format!("/v1/volumes/{volume}")).body(spec)
}

pub fn change_volume(volume: impl Display, change: &VolumeChange) -> Call<Volume> {
    patch(format!("/v1/volumes/{volume}")).body(change)
}

pub fn delete_volume(volume: impl Display) -> Call<()> {
    delete(format!("/v1/volumes/{volume}"))
}

pub fn list_clients(volume: impl Display) -> Call<Clients> {
    get(format!("/v1/volumes/{volume}/clients"))
}

pub fn revoke_absent_clients(volume: impl Display) -> Call<Clients> {
    delete(format!("/v1/volumes/{volume}/clients/absent"))
}

// Mirrors

pub fn introduce(volume: impl Display) -> Call<Introduction> {
    post(format!("/v1/volumes/{volume}/introduction"))
}

pub fn put_mirror(volume: impl Display, spec: &MirrorSpec) -> Call<Volume> {
    put(format!("/v1/volumes/{volume}/mirror")).body(spec)
}

pub fn put_mirror_secret(volume: impl Display, secret: [u8; 32]) -> Call<Volume> {
    put(format!("/v1/volumes/{volume}/mirror/secret")).body(&MirrorSecret { secret })
}

pub fn snapshot_mirror(volume: impl Display, snapshot: Uuid) -> Call<SnapshotId> {
    post(format!("/v1/volumes/{volume}/mirror/snapshots/{snapshot}"))
}

pub fn scrub(volume: impl Display) -> Call<Scrub> {
    post(format!("/v1/volumes/{volume}/scrub"))
}

pub fn list_notes() -> Call<BTreeMap<Uuid, Note>> {
    get("/v1/witness")
}

pub fn put_note(id: Uuid, note: &Note) -> Call<()> {
    put(format!("/v1/witness/{id}")).body(note)
}

pub fn delete_note(id: Uuid) -> Call<()> {
    delete(format!("/v1/witness/{id}"))
}

// Snapshots

pub fn list_snapshots() -> Call<Vec<Snapshot>> {
    get("/v1/snapshots")
}

pub fn list_snapshots_of(volume: impl Display) -> Call<Vec<Snapshot>> {
    get(format!("/v1/volumes/{volume}/snapshots"))
}

pub fn get_snapshot(volume: impl Display, snapshot: impl Display) -> Call<Snapshot> {
    get(format!("/v1/volumes/{volume}/snapshots/{snapshot}"))
}

pub fn put_snapshot(volume: impl Display, snapshot: impl Display) -> Call<Snapshot> {
    put(format!("/v1/volumes/{volume}/snapshots/{snapshot}")).body(&SnapshotSpec {})
}

pub fn delete_snapshot(volume: impl Display, snapshot: impl Display) -> Call<()> {
    delete(format!("/v1/volumes/{volume}/snapshots/{snapshot}"))
}

pub fn revert(volume: impl Display, snapshot: impl Display) -> Call<Volume> {
    post(format!("/v1/volumes/{volume}/snapshots/{snapshot}/revert"))
}

pub fn snapshot_key(volume: impl Display, snapshot: impl Display) -> Call<SnapshotKey> {
    post(format!("/v1/volumes/{volume}/snapshots/{snapshot}/key"))
}

// Sending a snapshot to another agent

pub fn open_send(volume: impl Display, diff: &SnapshotDiff) -> Call<SendSession> {
    post(format!("/v1/volumes/{volume}/shipments")).body(diff)
}

pub fn fetch_diff(session: Uuid, first_chunk: u64) -> Call<Vec<ChunkState>> {
    get(format!("/v1/shipments/{session}/survey")).query("first", first_chunk)
}

pub fn fetch_chunks(session: Uuid, chunks: &[u64]) -> Call<Raw> {
    let numbers: Vec<_> = chunks.iter().map(u64::to_string).collect();
    get(format!("/v1/shipments/{session}/chunks")).query("numbers", numbers.join(","))
}

pub fn start_receive(volume: impl Display, spec: &ReceiveSpec) -> Call<Task> {
    put(format!("/v1/volumes/{volume}/delivery")).body(spec)
}

pub fn stop_receive(volume: impl Display) -> Call<()> {
    post(format!("/v1/volumes/{volume}/delivery/stop"))
}

pub fn copy_snapshot(node: &Name, copy: &SnapshotCopy) -> Call<Task> {
    post(format!("/v1/nodes/{node}/snapshots")).body(copy)
}

// Backups

pub fn create_backup(spec: &BackupSpec) -> Call<Backup> {
    post("/v1/backups").body(spec)
}

pub fn list_backups(query: &BackupQuery) -> Call<Vec<Backup>> {
    post("/v1/backups/list").body(query)
}

pub fn verify_backup(backup: Uuid, location: &BackupLocation) -> Call<Backup> {
    post(format!("/v1/backups/{backup}/verify")).body(location)
}

pub fn restore_backup(backup: Uuid, spec: &RestoreSpec) -> Call<Volume> {
    post(format!("/v1/backups/{backup}/restore")).body(spec)
}

pub fn delete_backup(backup: Uuid, location: &BackupLocation) -> Call<()> {
    post(format!("/v1/backups/{backup}/delete")).body(location)
}

// Pools and thresholds

pub fn list_pools() -> Call<Vec<Pool>> {
    get("/v1/pools")
}

pub fn get_pool(pool: &Name) -> Call<Pool> {
    get(format!("/v1/pools/{pool}"))
}

pub fn put_pool(pool: &Name, spec: &PoolSpec) -> Call<Pool> {
    put(format!("/v1/pools/{pool}")).body(spec)
}

pub fn delete_pool(pool: &Name) -> Call<()> {
    delete(format!("/v1/pools/{pool}"))
}

pub fn get_thresholds() -> Call<Thresholds> {
    get("/v1/thresholds")
}

pub fn put_thresholds(spec: &ThresholdsSpec) -> Call<Thresholds> {
    put("/v1/thresholds").body(spec)
}

// Keys

pub fn key_status() -> Call<KeyStatus> {
    get("/v1/keys")
}

pub fn export_keys() -> Call<KeyExport> {
    post("/v1/keys/export")
}

pub fn export_keys_for(purpose: KeyPurpose) -> Call<KeyExport> {
    export_keys().query("wraps", wire_name(purpose))
}

pub fn confirm_export(ids: Vec<Uuid>) -> Call<KeyStatus> {
    post("/v1/keys/exported").body(&ExportReceipt { ids })
}

pub fn import_keys(export: &KeyExport) -> Call<Imported> {
    post("/v1/keys/import").body(export)
}

pub fn rotate_keys() -> Call<KeyVersion> {
    post("/v1/keys/rotate")
}

pub fn rewrap_keys() -> Call<Rewrapped> {
    post("/v1/keys/rewrap")
}

pub fn use_vault(access: &VaultAccess) -> Call<KeyVersion> {
    put("/v1/keys/vault").body(access)
}

// Kubernetes workers

pub fn get_pod(node: &Name) -> Call<Pod> {
    get(format!("/v1/pods/{node}"))
}

pub fn put_pod(node: &Name, spec: &PodSpec) -> Call<Pod> {
    put(format!("/v1/pods/{node}")).body(spec)
}

pub fn delete_pod(node: &Name) -> Call<()> {
    delete(format!("/v1/pods/{node}"))
}

pub fn get_kubelet() -> Call<KubeletSettings> {
    get("/v1/kubelet")
}

pub fn put_kubelet(settings: &KubeletSettings) -> Call<KubeletSettings> {
    put("/v1/kubelet").body(settings)
}

// Tasks

pub fn list_tasks() -> Call<Vec<Task>> {
    get("/v1/tasks")
}

pub fn get_task(id: Uuid) -> Call<Task> {
    get(format!("/v1/tasks/{id}"))
}

pub fn wait_for_task(id: Uuid) -> Call<Task> {
    get_task(id).flag("wait", true)
}

pub fn cancel_task(id: Uuid) -> Call<Task> {
    delete(format!("/v1/tasks/{id}"))
}

fn get<T>(path: impl Into<String>) -> Call<T> {
    Call::new(Method::GET, path)
}

fn put<T>(path: impl Into<String>) -> Call<T> {
    Call::new(Method::PUT, path)
}

fn post<T>(path: impl Into<String>) -> Call<T> {
    Call::new(Method::POST, path)
}

fn patch<T>(path: impl Into<String>) -> Call<T> {
    Call::new(Method::PATCH, path)
}

fn delete<T>(path: impl Into<String>) -> Call<T> {
    Call::new(Method::DELETE, path)
}
