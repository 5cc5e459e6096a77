//! Volume: one block device. The parts that decisions need are defined in `davit_policy::volume`.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use davit_api::Authentication;
pub use davit_policy::volume::{
    Bytes, Connection, Content, GIVE_UP_LEG, Gap, HANDLE, KEEP_LEG, KeptSnapshot, Leg, LegState,
    MirrorStatus, Placement, Relocation, RelocationPhase, SecretRequest, VolumeQos, VolumeState,
    VolumeThroughput,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::schema::{UUID, fixed_at_creation, require};

/// The finalizer by which the CSI driver keeps what Kubernetes has not asked it to delete.
pub const CLAIMED: &str = "davit.internal/claimed";
/// The annotation that lists the parameters of a volume's class that have no effect.
pub const IGNORED_PARAMETERS: &str = "davit.internal/ignored-parameters";
/// The annotation that names the claim, as `NAMESPACE/NAME`, for which a Volume was asked for.
pub const FOR_CLAIM: &str = "davit.internal/for-claim";
/// The annotation of an object that was rebuilt from a drive, where its name is shortened.
pub const NAME_ON_AGENT: &str = "davit.internal/name-on-agent";
/// The annotation that asks for a new secret between a mirror's legs.
pub const REPLACE_SECRET: &str = "davit.internal/replace-secret";
/// The condition that holds while as many legs are in sync as the stripe asks for.
pub const REDUNDANT: &str = "Redundant";

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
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
    #[schemars(length(max = 32), inner(length(max = 223), pattern(r"^\s*nqn\.")))]
    pub allowed_hosts: Vec<String>,
    /// Further clients: the workers that the CSI driver has published it to, with their NQNs.
    pub attachments: BTreeMap<String, String>,
    /// Its workers authenticate, with secrets that go with this id. The CSI driver sets a new one
    /// with each first attachment.
    #[schemars(pattern(UUID))]
    pub secret_id: Option<Uuid>,
    /// By worker. Each writes its own when it stages the volume.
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

impl Volume {
    /// Only once it has been made.
    pub fn uuid(&self) -> Option<Uuid> {
        self.status.as_ref()?.uuid
    }

    pub fn legs(&self) -> &[Leg] {
        self.status.as_ref().map_or(&[], |it| &it.legs)
    }

    /// As the policy takes it. `None` while it has no status.
    pub fn named_mirror(&self) -> Option<(&str, &MirrorStatus)> {
        Some((self.metadata.name.as_deref()?, self.status.as_ref()?))
    }

    pub fn head_node(&self) -> Option<Uuid> {
        Some(self.status.as_ref()?.head_leg()?.node)
    }

    pub fn active_move(&self) -> Option<&Relocation> {
        self.status.as_ref()?.active_move()
    }

    pub fn latest_move(&self) -> Option<&Relocation> {
        self.status.as_ref()?.relocation.as_ref()
    }

    /// The node that must be its head.
    pub fn pin(&self) -> Option<Uuid> {
        self.spec.placement.as_ref()?.node
    }

    /// The hosts and nodes that the annotation [`GIVE_UP_LEG`] names.
    pub fn given_up(&self) -> impl Iterator<Item = &str> {
        let names = self.annotations().get(GIVE_UP_LEG).into_iter();
        names.flat_map(|it| it.split(',')).map(str::trim)
    }

    pub fn has_given_up(&self, leg: &Leg) -> bool {
        self.given_up().any(|name| leg.is_named(name))
    }

    pub fn is_claimed(&self) -> bool {
        self.finalizers().iter().any(|it| it == CLAIMED)
    }

    pub fn is_standby(&self) -> bool {
        self.spec.standby == Some(true)
    }

    pub fn content(&self) -> Content {
        let found = self.status.as_ref().and_then(|status| status.content);
        self.spec.content.max(found).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SealedSecrets {
    /// That of the request.
    pub public_key: String,
    pub sealed: String,
}

/// What the volume starts as a copy of: one object in this namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Snapshot(String),
    Volume(String),
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStatus {
    pub state: Option<VolumeState>,
    /// Set once the volume exists. From then on it is never made again.
    pub uuid: Option<Uuid>,
    /// The CSI volume handle.
    pub handle: Option<String>,
    pub nqn: Option<String>,
    #[serde(flatten)]
    pub mirror: MirrorStatus,
    /// The clients that it admits now.
    pub allowed_hosts: Vec<String>,
    #[schemars(with = "Option<String>", extend("enum" = ["none", "host", "mutual"]))]
    pub authentication: Option<Authentication>,
    /// That of the secrets which its clients need.
    pub secret_fingerprint: Option<String>,
    /// The answers to `spec.secretRequests`.
    pub sealed_secrets: BTreeMap<String, SealedSecrets>,
    pub encryption: Option<bool>,
    /// Present while its head's paths are inaccessible because of `spec.standby`.
    pub standby: Option<bool>,
    /// As recorded on its drive, or as its origin was.
    pub content: Option<Content>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

/// The fields of `mirror` lie directly in the stored status, and can be named so here too.
impl Deref for VolumeStatus {
    type Target = MirrorStatus;

    fn deref(&self) -> &MirrorStatus {
        &self.mirror
    }
}

impl DerefMut for VolumeStatus {
    fn deref_mut(&mut self) -> &mut MirrorStatus {
        &mut self.mirror
    }
}
