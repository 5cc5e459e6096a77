//! A cluster's settings, with their defaults.

use davit_api::{Threshold, ThresholdsSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stripe {
    pub data_chunks: Option<i32>,
    pub parity_chunks: Option<i32>,
}

impl Stripe {
    /// The counts of data and of parity chunks.
    pub fn chunks(self) -> (i32, i32) {
        (
            self.data_chunks.unwrap_or(1),
            self.parity_chunks.unwrap_or(1),
        )
    }

    /// How many hosts or failure domains it spans, even if it cannot be served.
    pub fn width(self) -> usize {
        let (data, parity) = self.chunks();
        usize::try_from(data.saturating_add(parity)).unwrap_or(usize::MAX)
    }

    /// How many legs each volume must have.
    pub fn legs(self) -> usize {
        1 + self.chunks().1.clamp(0, 2).unsigned_abs() as usize
    }
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ThresholdSettings {
    /// Used space, in percent of the capacity.
    pub capacity: Option<i32>,
    /// The sum of the volumes' sizes, in percent of the capacity. It may exceed 100.
    pub provisioned_capacity: Option<i32>,
}

/// Zero means the default, and the warning never comes after the critical level.
pub fn thresholds(
    warning: Option<ThresholdSettings>,
    critical: Option<ThresholdSettings>,
) -> ThresholdsSpec {
    let read = |given: Option<ThresholdSettings>, capacity, provisioned| {
        let given = given.unwrap_or_default();
        let or = |value: Option<i32>, default| {
            (value.filter(|it| *it > 0)).map_or(default, i32::unsigned_abs)
        };
        Threshold {
            capacity: or(given.capacity, capacity).min(100) as u8,
            provisioned_capacity: or(given.provisioned_capacity, provisioned),
        }
    };
    let (warning, critical) = (read(warning, 80, 180), read(critical, 90, 190));
    ThresholdsSpec {
        warning_threshold: Threshold {
            capacity: warning.capacity.min(critical.capacity),
            provisioned_capacity: (warning.provisioned_capacity).min(critical.provisioned_capacity),
        },
        critical_threshold: critical,
    }
}
