//! Snapshot: a volume's content at one moment.

pub use davit_policy::snapshot::ArrivingCopy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use crate::schema::fixed;
use crate::{Content, Leg, VolumeState};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "davit.internal", version = "v1", namespaced)]
#[kube(kind = "Snapshot")]
#[kube(selectable = ".status.uuid", selectable = ".status.volumeUUID")]
#[kube(status = "SnapshotStatus", derive = "PartialEq")]
#[kube(doc = "A volume's content at one moment. It outlives the volume.")]
#[schemars(transform = fixed(&["volume"]))]
pub struct SnapshotSpec {
    /// The Volume, in this namespace.
    #[schemars(length(min = 1, max = 253))]
    pub volume: String,
}

impl Snapshot {
    /// Only once it has been taken.
    pub fn uuid(&self) -> Option<Uuid> {
        self.status.as_ref()?.uuid
    }

    pub fn legs(&self) -> &[Leg] {
        self.status.as_ref().map_or(&[], |it| &it.legs)
    }
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotStatus {
    pub state: Option<VolumeState>,
    /// Set once it is taken. From then on it is never taken again.
    pub uuid: Option<Uuid>,
    /// The CSI snapshot handle.
    pub handle: Option<String>,
    #[serde(rename = "volumeUUID")]
    pub volume_uuid: Option<Uuid>,
    pub volume_handle: Option<String>,
    /// The StoragePool of its volume.
    pub pool: Option<String>,
    /// In bytes.
    #[schemars(with = "Option<i64>")]
    pub size: Option<u64>,
    pub created_at: Option<Time>,
    pub legs: Vec<Leg>,
    /// A further copy that is being made, once its volume is gone.
    pub arriving: Option<ArrivingCopy>,
    /// How far a client had come with the volume.
    pub content: Option<Content>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}
