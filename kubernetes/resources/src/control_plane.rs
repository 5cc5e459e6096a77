//! ControlPlane.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

use crate::schema::optional_spec;

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "ControlPlane")]
#[kube(status = "ControlPlaneStatus", derive = "PartialEq")]
#[kube(doc = "The health of the controller, and the default image.")]
#[serde(rename_all = "camelCase", remote = "Self")]
pub struct ControlPlaneSpec {
    /// The image for sets that name none.
    pub image: Option<String>,
}

optional_spec!(ControlPlaneSpec);

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneStatus {
    pub phase: Option<ControlPlanePhase>,
    pub message: Option<String>,
    pub last_checked: Option<Time>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ControlPlanePhase {
    Initializing,
    Ready,
}
