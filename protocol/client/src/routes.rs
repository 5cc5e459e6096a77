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
use davit_api::replication::{ReceiveSpec, SendSession, SnapshotCopy, SnapshotDiff, SnapshotKey};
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

/// Each row is a function's signature, then its method, its path and any body.
macro_rules! routes {
    ($(
        $(#[$doc:meta])*
        $name:ident($($argument:ident: $type:ty),*) -> $response:ty =
            $method:ident $path:literal $(, $body:expr)?;
    )*) => {$(
        $(#[$doc])*
        pub fn $name($($argument: $type),*) -> Call<$response> {
            Call::new(Method::$method, format!($path))$(.body($body))?
        }
    )*};
}

routes! {
    // The agent and its host
    health() -> Value = GET "/healthz";
    ready() -> Value = GET "/readyz";
    metrics() -> Raw = GET "/metrics";
    openapi() -> Value = GET "/v1/openapi.json";
    events() -> Raw = GET "/v1/events";
    inventory() -> Inventory = GET "/v1/host";
    traffic() -> Traffic = GET "/v1/traffic";

    // Nodes and drives
    list_nodes() -> Vec<Node> = GET "/v1/nodes";
    get_node(node: &Name) -> Node = GET "/v1/nodes/{node}";
    put_node(node: &Name, spec: &NodeSpec) -> Node = PUT "/v1/nodes/{node}", spec;
    plan_node(node: &Name, spec: &NodeSpec) -> Plan = POST "/v1/plan?node={node}", spec;
    delete_node(node: &Name) -> () = DELETE "/v1/nodes/{node}";
    shut_down_node(node: &Name) -> Node = POST "/v1/nodes/{node}/shutdown";
    restart_node(node: &Name) -> Node = POST "/v1/nodes/{node}/restart";
    suspend_node(node: &Name) -> Node = POST "/v1/nodes/{node}/suspend";
    resume_node(node: &Name) -> Node = POST "/v1/nodes/{node}/resume";
    freeze_node(node: &Name) -> Node = POST "/v1/nodes/{node}/freeze";
    thaw_node(node: &Name) -> Node = POST "/v1/nodes/{node}/thaw";
    upgrade_node(node: &Name) -> Node = POST "/v1/nodes/{node}/upgrade";
    roll_back_node(node: &Name) -> Node = POST "/v1/nodes/{node}/rollback";
    comment_node(node: &Name, text: String) -> Node =
        PUT "/v1/nodes/{node}/comment", &Comment { text };
    benchmark_node(node: &Name) -> Latency = POST "/v1/nodes/{node}/benchmark";
    node_logs(node: &Name, lines: usize) -> Raw = GET "/v1/nodes/{node}/logs?lines={lines}";
    label_drives(node: &Name, uuid: Uuid) -> Node =
        PUT "/v1/nodes/{node}/cluster", &ClusterLabel { uuid };
    list_drives(node: &Name) -> Vec<Drive> = GET "/v1/nodes/{node}/drives";
    /// `fields` names the new drive, with the fields of a [`NodeSpec`].
    replace_drive(node: &Name, drive: Uuid, fields: &Value) -> Node =
        POST "/v1/nodes/{node}/drives/{drive}/replace", fields;

    // Volumes
    list_volumes() -> Vec<Volume> = GET "/v1/volumes";
    get_volume(volume: impl Display) -> Volume = GET "/v1/volumes/{volume}";
    put_volume(volume: impl Display, spec: &VolumeSpec) -> Volume =
        PUT "/v1/volumes/{volume}", spec;
    change_volume(volume: impl Display, change: &VolumeChange) -> Volume =
        PATCH "/v1/volumes/{volume}", change;
    delete_volume(volume: impl Display) -> () = DELETE "/v1/volumes/{volume}";
    list_clients(volume: impl Display) -> Clients = GET "/v1/volumes/{volume}/clients";
    revoke_absent_clients(volume: impl Display) -> Clients =
        DELETE "/v1/volumes/{volume}/clients/absent";

    // Mirrors
    introduce(volume: impl Display) -> Introduction = POST "/v1/volumes/{volume}/introduction";
    put_mirror(volume: impl Display, spec: &MirrorSpec) -> Volume =
        PUT "/v1/volumes/{volume}/mirror", spec;
    put_mirror_secret(volume: impl Display, secret: [u8; 32]) -> Volume =
        PUT "/v1/volumes/{volume}/mirror/secret", &MirrorSecret { secret };
    snapshot_mirror(volume: impl Display, snapshot: Uuid) -> SnapshotId =
        POST "/v1/volumes/{volume}/mirror/snapshots/{snapshot}";
    scrub(volume: impl Display) -> Scrub = POST "/v1/volumes/{volume}/scrub";
    list_notes() -> BTreeMap<Uuid, Note> = GET "/v1/witness";
    put_note(id: Uuid, note: &Note) -> () = PUT "/v1/witness/{id}", note;
    delete_note(id: Uuid) -> () = DELETE "/v1/witness/{id}";

    // Snapshots
    list_snapshots() -> Vec<Snapshot> = GET "/v1/snapshots";
    list_snapshots_of(volume: impl Display) -> Vec<Snapshot> = GET "/v1/volumes/{volume}/snapshots";
    get_snapshot(volume: impl Display, snapshot: impl Display) -> Snapshot =
        GET "/v1/volumes/{volume}/snapshots/{snapshot}";
    put_snapshot(volume: impl Display, snapshot: impl Display) -> Snapshot =
        PUT "/v1/volumes/{volume}/snapshots/{snapshot}", &SnapshotSpec {};
    delete_snapshot(volume: impl Display, snapshot: impl Display) -> () =
        DELETE "/v1/volumes/{volume}/snapshots/{snapshot}";
    revert(volume: impl Display, snapshot: impl Display) -> Volume =
        POST "/v1/volumes/{volume}/snapshots/{snapshot}/revert";
    snapshot_key(volume: impl Display, snapshot: impl Display) -> SnapshotKey =
        POST "/v1/volumes/{volume}/snapshots/{snapshot}/key";

    // Sending a snapshot to another agent
    open_send(volume: impl Display, diff: &SnapshotDiff) -> SendSession =
        POST "/v1/volumes/{volume}/shipments", diff;
    fetch_diff(session: Uuid, first_chunk: u64) -> Vec<ChunkState> =
        GET "/v1/shipments/{session}/survey?first={first_chunk}";
    skip_unchanged(session: Uuid, first_chunk: u64) -> u64 =
        GET "/v1/shipments/{session}/next?first={first_chunk}";
    start_receive(volume: impl Display, spec: &ReceiveSpec) -> Task =
        PUT "/v1/volumes/{volume}/delivery", spec;
    stop_receive(volume: impl Display) -> () = POST "/v1/volumes/{volume}/delivery/stop";
    copy_snapshot(node: &Name, copy: &SnapshotCopy) -> Task =
        POST "/v1/nodes/{node}/snapshots", copy;

    // Backups
    create_backup(spec: &BackupSpec) -> Backup = POST "/v1/backups", spec;
    list_backups(query: &BackupQuery) -> Vec<Backup> = POST "/v1/backups/list", query;
    verify_backup(backup: Uuid, location: &BackupLocation) -> Backup =
        POST "/v1/backups/{backup}/verify", location;
    restore_backup(backup: Uuid, spec: &RestoreSpec) -> Volume =
        POST "/v1/backups/{backup}/restore", spec;
    delete_backup(backup: Uuid, location: &BackupLocation) -> () =
        POST "/v1/backups/{backup}/delete", location;

    // Pools and thresholds
    list_pools() -> Vec<Pool> = GET "/v1/pools";
    get_pool(pool: &Name) -> Pool = GET "/v1/pools/{pool}";
    put_pool(pool: &Name, spec: &PoolSpec) -> Pool = PUT "/v1/pools/{pool}", spec;
    delete_pool(pool: &Name) -> () = DELETE "/v1/pools/{pool}";
    get_thresholds() -> Thresholds = GET "/v1/thresholds";
    put_thresholds(spec: &ThresholdsSpec) -> Thresholds = PUT "/v1/thresholds", spec;

    // Keys
    key_status() -> KeyStatus = GET "/v1/keys";
    export_keys() -> KeyExport = POST "/v1/keys/export";
    confirm_export(ids: Vec<Uuid>) -> KeyStatus = POST "/v1/keys/exported", &ExportReceipt { ids };
    import_keys(export: &KeyExport) -> Imported = POST "/v1/keys/import", export;
    rotate_keys() -> KeyVersion = POST "/v1/keys/rotate";
    rewrap_keys() -> Rewrapped = POST "/v1/keys/rewrap";
    use_vault(access: &VaultAccess) -> KeyVersion = PUT "/v1/keys/vault", access;

    // Kubernetes workers
    get_pod(node: &Name) -> Pod = GET "/v1/pods/{node}";
    put_pod(node: &Name, spec: &PodSpec) -> Pod = PUT "/v1/pods/{node}", spec;
    delete_pod(node: &Name) -> () = DELETE "/v1/pods/{node}";
    get_kubelet() -> KubeletSettings = GET "/v1/kubelet";
    put_kubelet(settings: &KubeletSettings) -> KubeletSettings = PUT "/v1/kubelet", settings;

    // Tasks
    list_tasks() -> Vec<Task> = GET "/v1/tasks";
    get_task(id: Uuid) -> Task = GET "/v1/tasks/{id}";
    cancel_task(id: Uuid) -> Task = DELETE "/v1/tasks/{id}";
}

/// `fields` holds only the fields of a [`NodeSpec`] that the user gave.
pub fn edit_node(node: &Name, kind: EditKind, fields: &Value) -> Call<Node> {
    let path = format!("/v1/nodes/{node}");
    let call = match kind {
        EditKind::Create => Call::new(Method::PUT, path).create_only(),
        EditKind::Apply => Call::new(Method::PUT, path),
        EditKind::Set => Call::new(Method::PATCH, path),
        EditKind::AddDrives => Call::new(Method::POST, path + "/drives"),
    };
    call.body(fields)
}

/// What [`edit_node`] would do.
pub fn plan_edit(node: &Name, kind: EditKind, fields: &Value) -> Call<Plan> {
    let call = Call::new(Method::POST, "/v1/plan").query("node", node);
    call.query("call", wire_name(kind)).body(fields)
}

pub fn remove_drive(node: &Name, drive: Uuid, evacuate: bool) -> Call<()> {
    Call::new(Method::DELETE, format!("/v1/nodes/{node}/drives/{drive}")).flag("evacuate", evacuate)
}

pub fn fetch_chunks(session: Uuid, chunks: &[u64]) -> Call<Raw> {
    let numbers: Vec<_> = chunks.iter().map(u64::to_string).collect();
    Call::new(Method::GET, format!("/v1/shipments/{session}/chunks"))
        .query("numbers", numbers.join(","))
}

pub fn export_keys_for(purpose: KeyPurpose) -> Call<KeyExport> {
    export_keys().query("wraps", wire_name(purpose))
}

pub fn wait_for_task(id: Uuid) -> Call<Task> {
    get_task(id).flag("wait", true)
}
