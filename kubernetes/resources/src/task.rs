//! Task.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};

#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "storage.simplyblock.io", version = "v1alpha1", namespaced)]
#[kube(kind = "Task")]
#[kube(status = "TaskStatus", derive = "PartialEq")]
#[kube(doc = "A view of a cluster's background work.")]
#[serde(rename_all = "camelCase")]
pub struct TaskSpec {
    /// The StorageCluster, in this namespace.
    pub cluster_name: String,
    /// Show this task alone.
    #[serde(rename = "taskID")]
    pub task_id: Option<String>,
    pub subtasks: Option<bool>,
}

#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskStatus {
    pub tasks: Vec<TaskEntry>,
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskEntry {
    pub uuid: Option<String>,
    pub task_type: Option<String>,
    pub task_status: Option<String>,
    pub task_result: Option<String>,
    pub canceled: Option<bool>,
    pub parent_task: Option<String>,
    pub started_at: Option<Time>,
    pub retried: Option<i32>,
}
