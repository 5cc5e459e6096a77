//! Bounds on what volumes may take: pools for some of them, thresholds for all.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Limits, Name, Request, Size};

/// What is left out, or 0, has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PoolSpec {
    /// Bounds the sum of its volumes' sizes.
    pub capacity_limit: Size,
    pub logical_volume_max_size: Size,
    /// For all its volumes together.
    pub qos: Limits,
}

impl Request for PoolSpec {
    const UNSUPPORTED: &[&str] = &["allowedNodes", "dhchap", "storageClassParameters"];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: Name,
    pub capacity_limit: u64,
    pub logical_volume_max_size: u64,
    pub qos: Limits,
    pub volumes: usize,
    /// The sum of its volumes' sizes.
    pub provisioned: u64,
    /// What is left of `capacityLimit`, if it has one.
    pub free: Option<u64>,
}

/// Percentages. What is left out, or 0, is off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Threshold {
    /// Used space, of each drive's capacity.
    pub capacity: u8,
    /// The sum of the volumes' sizes, of the host's capacity. It may exceed 100.
    pub provisioned_capacity: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ThresholdsSpec {
    pub warning_threshold: Threshold,
    pub critical_threshold: Threshold,
}

impl Request for ThresholdsSpec {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Thresholds {
    pub warning_threshold: Threshold,
    pub critical_threshold: Threshold,
    /// The level of the fullest drive.
    pub capacity_level: Level,
    pub provisioned_capacity_level: Level,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    #[default]
    Normal,
    Warning,
    Critical,
}
