//! Volume: the record of one volume.

use std::collections::BTreeMap;
use std::net::IpAddr;

use davit_api::Authentication;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::schema::{fixed_at_creation, require};
use crate::{Bytes, Relocation};

/// The finalizer by which the CSI driver keeps what Kubernetes has not asked it to delete.
pub const CLAIMED: &str = "davit.internal/claimed";
/// The annotation that lists the parameters of a volume's class that have no effect.
pub const IGNORED_PARAMETERS: &str = "davit.internal/ignored-parameters";
/// The annotation that names the workers or nodes whose legs will never return.
pub const GIVE_UP_LEG: &str = "davit.internal/give-up-leg";
/// The annotation that names the worker whose data counts, of a volume whose legs have diverged.
pub const KEEP_LEG: &str = "davit.internal/keep-leg";
/// The annotation that names the claim, as `NAMESPACE/NAME`, for which a Volume was asked for.
pub const FOR_CLAIM: &str = "davit.internal/for-claim";
/// The annotation by which a Volume or Snapshot that has lost its status finds its data.
pub const HANDLE: &str = "davit.internal/handle";
/// The annotation of an object that was rebuilt from a drive, where its name is shortened.
pub const NAME_ON_AGENT: &str = "davit.internal/name-on-agent";
/// The annotation that asks for a new secret between a mirror's legs.
pub const REPLACE_SECRET: &str = "davit.internal/replace-secret";
/// The condition that holds while as many legs are in sync as the stripe asks for.
pub const REDUNDANT: &str = "Redundant";

const UUID: &str = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "davit.internal", version = "v1", namespaced)]
#[kube(kind = "Volume", selectable = ".status.uuid")]
#[kube(status = "VolumeStatus", derive = "PartialEq")]
#[kube(doc = "A block device, served over NVMe-oF.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = fixed_at_creation(&["pool", "uuid", "encryption", "from", "spareIds"]))]
#[schemars(transform = content_only_advances)]
#[schemars(transform = fixed_at_creation(&["restore"]))]
pub struct VolumeSpec {
    /// The StoragePool, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub pool: String,
    /// Rounded up to a whole MiB. It can only grow.
    pub size: Bytes,
    /// A bound on growth. 0 is no limit.
    pub max_size: Option<Bytes>,
    /// The NQNs of its clients. With none and no `attachments`, it admits the pool's `allowedNodes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 223), pattern(r"^\s*nqn\.")))]
    pub allowed_hosts: Vec<String>,
    /// Further clients: the workers that the CSI driver has published it to, with their NQNs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attachments: BTreeMap<String, String>,
    /// Its workers authenticate, with secrets that go with this id. The CSI driver sets a new one
    /// with each first attachment.
    #[schemars(pattern(UUID))]
    pub secret_id: Option<Uuid>,
    /// By worker. Each writes its own when it stages the volume.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_requests: BTreeMap<String, SecretRequest>,
    /// How many legs it needs before it is first used. By default the pool's `minLegs`, or else all.
    #[schemars(with = "Option<i32>", range(min = 1, max = 3))]
    pub min_legs: Option<u8>,
    /// By default a new volume is plain, and a clone is like its origin.
    pub encryption: Option<bool>,
    pub qos: Option<VolumeQos>,
    pub from: Option<Source>,
    /// The BackupRestore that fills it. It is given a place, and waits for its data there.
    #[schemars(length(max = 253))]
    pub restore: Option<String>,
    /// By default a random one.
    #[schemars(pattern(UUID))]
    pub uuid: Option<Uuid>,
    pub placement: Option<Placement>,
    /// How far a client has come with it. The CSI driver sets this, and it cannot be taken back.
    pub content: Option<Content>,
    /// Its paths are inaccessible. Replication sets this and the next three.
    pub standby: Option<bool>,
    /// The Volume in another cluster that may have the same UUID and key, as `NAMESPACE/NAME`.
    #[schemars(length(max = 317))]
    pub counterpart: Option<String>,
    /// It takes NVMe controller ids from a spare range, so that a client can hold both copies.
    pub spare_ids: Option<bool>,
    /// How often it has swapped roles with its counterpart. If its legs know of more, their role counts.
    #[schemars(with = "Option<i32>", range(min = 1))]
    pub term: Option<u32>,
}

fn content_only_advances(spec: &mut Schema) {
    let rule = "!has(oldSelf.content) || oldSelf.content == 'New' || \
                has(self.content) && self.content in [oldSelf.content, 'Used']";
    require(spec, rule, "content cannot be taken back");
}

impl VolumeSpec {
    pub fn cannot_authenticate(&self, worker: &str) -> bool {
        (self.secret_requests.get(worker)).is_some_and(|it| it.cannot_authenticate == Some(true))
    }
}

impl VolumeStatus {
    pub fn awaits_legs(&self) -> bool {
        self.awaits_legs == Some(true)
    }
}

impl Volume {
    pub fn is_standby(&self) -> bool {
        self.spec.standby == Some(true)
    }

    pub fn content(&self) -> Content {
        let found = self.status.as_ref().and_then(|status| status.content);
        self.spec.content.max(found).unwrap_or_default()
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRequest {
    /// The X25519 key to which the secrets are to be encrypted.
    #[schemars(length(max = 64))]
    pub public_key: Option<String>,
    /// The worker's kernel lacks DH-HMAC-CHAP.
    pub cannot_authenticate: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SealedSecrets {
    /// That of the request.
    pub public_key: String,
    pub sealed: String,
}

/// Limits per second. What is left out, or 0, has none.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeQos {
    #[schemars(range(min = 0))]
    pub iops: Option<i64>,
    pub throughput: Option<VolumeThroughput>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeThroughput {
    pub read: Option<Bytes>,
    pub write: Option<Bytes>,
    pub read_write: Option<Bytes>,
}

/// What the volume starts as a copy of: one object in this namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Snapshot(String),
    Volume(String),
}

/// Where a new volume goes. The first of these that is given and can be met counts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The UUID of a storage node. The volume goes there or nowhere.
    #[schemars(pattern(UUID))]
    pub node: Option<Uuid>,
    #[schemars(pattern(UUID))]
    pub preferred_node: Option<Uuid>,
    /// The name of a worker.
    pub preferred_host: Option<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Content {
    #[default]
    New,
    /// It was blank, and holds nothing but what a `mkfs` has written.
    Formatting,
    Used,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStatus {
    pub state: Option<VolumeState>,
    /// Set once the volume exists. From then on it is never made again.
    pub uuid: Option<Uuid>,
    /// The CSI volume handle.
    pub handle: Option<String>,
    pub nqn: Option<String>,
    /// In bytes. Before the volume exists, what it takes from its pool.
    #[schemars(with = "Option<i64>")]
    pub size: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// Rises with every change of head or legs.
    pub epoch: Option<i64>,
    /// The worker that serves it.
    pub head: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub legs: Vec<Leg>,
    /// The snapshots that every leg is to have, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<KeptSnapshot>,
    /// The epochs that were skipped while some host could not say which it has seen, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// A leg that is being made, and is not one of `legs` yet.
    pub arriving: Option<Leg>,
    /// Former legs whose data is yet to be erased.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Leg>,
    /// Legs of an attempt to make it that a lost host cut short. They are yet to be erased.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<Leg>,
    /// The fingerprint of a secret between its legs, while that is being replaced.
    pub retired_secret: Option<String>,
    /// Its present or latest move.
    pub relocation: Option<Relocation>,
    /// The clients that it admits now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<String>,
    #[schemars(with = "Option<String>", extend("enum" = ["none", "host", "mutual"]))]
    pub authentication: Option<Authentication>,
    /// That of the secrets which its clients need.
    pub secret_fingerprint: Option<String>,
    /// The answers to `spec.secretRequests`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sealed_secrets: BTreeMap<String, SealedSecrets>,
    /// Present while it admits no one because it has never had its `minLegs` in sync.
    pub awaits_legs: Option<bool>,
    pub encryption: Option<bool>,
    /// Present while its head's paths are inaccessible because of `spec.standby`.
    pub standby: Option<bool>,
    /// As recorded on its drive, or as its origin was.
    pub content: Option<Content>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeState {
    /// It does not exist yet.
    Pending,
    Online,
    /// Its key cannot be had.
    Locked,
    /// Its node is not online.
    Offline,
    /// Its drive is missing or has failed.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    #[schemars(with = "String")]
    pub transport: davit_api::Transport,
    #[schemars(with = "String")]
    pub ip: IpAddr,
    #[schemars(with = "i32")]
    pub port: u16,
}

/// One copy of a volume or snapshot.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    /// The name of the worker.
    pub host: String,
    /// The UUID of the storage node.
    pub node: Uuid,
    pub state: LegState,
    /// Its place among the legs, from 0, which gives its range of NVMe controller ids.
    #[schemars(with = "Option<i32>")]
    pub seat: Option<u8>,
    pub path: Option<Connection>,
    /// Those of its node's further interfaces, which only clients use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_paths: Vec<Connection>,
    /// When it last went out, unless it is in sync again.
    pub since: Option<Time>,
    /// When its next resync may begin.
    pub retry_at: Option<Time>,
    /// The bytes that are yet to be copied to it, at most.
    #[schemars(with = "Option<i64>")]
    pub remaining: Option<u64>,
}

impl Leg {
    pub fn new(host: String, node: Uuid, state: LegState) -> Self {
        Self {
            host,
            node,
            state,
            seat: None,
            path: None,
            more_paths: Vec::new(),
            since: None,
            retry_at: None,
            remaining: None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Connection> {
        self.path.iter().chain(&self.more_paths)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeptSnapshot {
    pub uuid: Uuid,
    /// The one in which it was taken, or 0 if the volume had one leg then.
    #[schemars(with = "i64")]
    pub epoch: u64,
    #[schemars(with = "i64")]
    pub size: u64,
}

/// The epochs between these two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    #[schemars(with = "i64")]
    pub after: u64,
    #[schemars(with = "i64")]
    pub before: u64,
    /// The nodes whose legs were in sync at its end.
    pub legs: Vec<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LegState {
    InSync,
    Syncing,
    Out,
}
