//! A cluster's settings, with their defaults.

use davit_api::{Level, Threshold, ThresholdsSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Cause, Reason};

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

    /// How many workers may be drained at once, given `maxConcurrentWorkerRestarts`.
    pub fn concurrent_restarts(self, allowed: Option<i32>) -> i32 {
        allowed.unwrap_or(1).min(self.chunks().1)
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

/// In bytes, of the drives that are online.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub capacity: u64,
    pub provisioned: u64,
}

/// The message has no figure that moves, so that writing data writes no status.
pub fn space_shortage(bounds: ThresholdsSpec, usage: Usage, fullest_drive: Level) -> Option<Cause> {
    let check = |reason: Reason, level, bound: Threshold| {
        let percent = bound.provisioned_capacity;
        let limit = u128::from(usage.capacity) * u128::from(percent);
        if fullest_drive >= level {
            Some(reason.because(format!("a drive is at least {} % full", bound.capacity)))
        } else {
            let text = format!("the volumes' sizes add up to at least {percent} % of the capacity");
            (usage.capacity > 0 && u128::from(usage.provisioned) * 100 >= limit)
                .then(|| reason.because(text))
        }
    };
    let (critical, warning) = (bounds.critical_threshold, bounds.warning_threshold);
    check(Reason::CapacityCritical, Level::Critical, critical)
        .or_else(|| check(Reason::CapacityWarning, Level::Warning, warning))
}

/// Each check that keeps a cluster from ever being active, and whether it applies. A cluster is
/// never served with less than it asks for.
pub fn unservable(stripe: Stripe, fabric_type: Option<&str>) -> [(bool, &'static str); 3] {
    let ((data, parity), fabrics) = (stripe.chunks(), fabrics(fabric_type));
    let lacks_tcp = !fabrics.is_empty() && !fabrics.iter().any(|it| it == "tcp");
    [
        (
            data != 1,
            "there is no erasure coding: `stripe.dataChunks` must be 1",
        ),
        (
            !(0..=2).contains(&parity),
            "a volume has at most three legs: `stripe.parityChunks` must be 0, 1 or 2",
        ),
        (lacks_tcp, "`fabricType` must include tcp"),
    ]
}

pub fn fabrics(fabric_type: Option<&str>) -> Vec<String> {
    let each = fabric_type.iter().flat_map(|text| text.split(','));
    let each = each.map(|it| it.trim().to_ascii_lowercase());
    each.filter(|it| !it.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn zero_means_the_default_threshold_and_a_warning_never_comes_last() {
        let critical = from_value(json!({"capacity": 70, "provisionedCapacity": 0})).unwrap();
        assert_eq!(
            json!(thresholds(None, critical)),
            json!({
                "warningThreshold": {"capacity": 70, "provisionedCapacity": 180},
                "criticalThreshold": {"capacity": 70, "provisionedCapacity": 190},
            })
        );
    }

    #[test]
    fn the_worse_of_fill_and_provisioning_counts() {
        let reason = |provisioned, fullest| {
            let usage = Usage {
                capacity: 100,
                provisioned,
            };
            space_shortage(thresholds(None, None), usage, fullest).map(|it| it.reason)
        };
        assert_eq!(reason(179, Level::Normal), None);
        assert_eq!(reason(180, Level::Normal), Some(Reason::CapacityWarning));
        assert_eq!(reason(190, Level::Warning), Some(Reason::CapacityCritical));
        assert_eq!(reason(0, Level::Critical), Some(Reason::CapacityCritical));
    }
}
