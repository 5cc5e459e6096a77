//! A cluster's spec, with its implied values.

use davit_api::{Level, ThresholdsSpec};
use davit_policy::backup::store;
use davit_policy::{Cause, Reason};
use davit_resources::StorageClusterSpec;

use crate::runtime::conditions;
use crate::state::Usage;

/// The counts of data and of parity chunks.
pub fn stripe(spec: &StorageClusterSpec) -> (i32, i32) {
    let stripe = spec.stripe();
    (
        stripe.data_chunks.unwrap_or(1),
        stripe.parity_chunks.unwrap_or(1),
    )
}

/// How many workers may be drained at once.
pub fn concurrent_restarts(spec: &StorageClusterSpec) -> i32 {
    (spec.max_concurrent_worker_restarts.unwrap_or(1)).min(stripe(spec).1)
}

/// Of each volume.
pub fn legs(spec: &StorageClusterSpec) -> usize {
    let (data, parity) = stripe(spec);
    usize::try_from(data.saturating_add(parity)).unwrap_or(usize::MAX)
}

pub fn thresholds(spec: &StorageClusterSpec) -> ThresholdsSpec {
    spec.thresholds()
}

/// The message has no figure that moves, so that writing data writes no status.
pub fn shortage(bounds: ThresholdsSpec, usage: Usage, fullest_drive: Level) -> Option<Cause> {
    let provisioned = |percent: u32| {
        usage.capacity > 0
            && u128::from(usage.provisioned) * 100
                >= u128::from(usage.capacity) * u128::from(percent)
    };
    let levels = [
        (
            Reason::CapacityCritical,
            Level::Critical,
            bounds.critical_threshold,
        ),
        (
            Reason::CapacityWarning,
            Level::Warning,
            bounds.warning_threshold,
        ),
    ];
    levels.into_iter().find_map(|(reason, level, bound)| {
        let message = if fullest_drive >= level {
            format!("a drive is at least {} % full", bound.capacity)
        } else if provisioned(bound.provisioned_capacity) {
            let percent = bound.provisioned_capacity;
            format!("the volumes' sizes add up to at least {percent} % of the capacity")
        } else {
            return None;
        };
        Some(reason.because(message))
    })
}

/// What keeps the cluster from ever being active. It is never served with less than it asks for.
pub fn unservable(spec: &StorageClusterSpec) -> Option<Cause> {
    conditions::unsupported(&hindrances(spec))
}

fn hindrances(spec: &StorageClusterSpec) -> [(bool, &'static str); 3] {
    let (data, parity) = stripe(spec);
    let no_tcp = !fabrics(spec).is_empty() && !fabrics(spec).iter().any(|it| it == "tcp");
    [
        (
            data != 1,
            "there is no erasure coding: `stripe.dataChunks` must be 1",
        ),
        (
            !(0..=2).contains(&parity),
            "a volume has at most three legs: `stripe.parityChunks` must be 0, 1 or 2",
        ),
        (no_tcp, "`fabricType` must include tcp"),
    ]
}

pub fn unsupported(spec: &StorageClusterSpec) -> Option<Cause> {
    let moving = spec.volume_migration_settings.as_ref();
    let image = moving.and_then(|it| it.rebalancer_image.as_deref());
    let backup = spec.backup.as_ref();
    let ignored = [
        (
            fabrics(spec).iter().any(|it| it != "tcp"),
            "the only `fabricType` is tcp",
        ),
        (
            backup.is_some_and(|it| it.local_testing == Some(true)),
            "`localTesting` has no effect: a local S3 server is used like any other",
        ),
        (
            backup.is_some_and(|it| it.store_kind().is_none()),
            store::KNOWN_TARGETS,
        ),
        (
            image.is_some_and(|it| !it.is_empty()),
            "`rebalancerImage` has no effect: agents validate and measure, and there are no Jobs",
        ),
    ];
    let flaws = spec.balance().errors();
    let flaws: Vec<_> = flaws.iter().map(|it| (true, it.as_str())).collect();
    conditions::unsupported(&[&hindrances(spec)[..], &ignored, &flaws].concat())
}

fn fabrics(spec: &StorageClusterSpec) -> Vec<String> {
    let each = spec.fabric_type.iter().flat_map(|text| text.split(','));
    let each = each.map(|it| it.trim().to_ascii_lowercase());
    each.filter(|it| !it.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(mut fields: Value) -> StorageClusterSpec {
        (fields["vcpuCount"], fields["maxSubsystemCount"]) = (json!(1), json!(10));
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn zero_means_the_implied_threshold_and_a_warning_never_comes_last() {
        let given = json!({"criticalThreshold": {"capacity": 70, "provisionedCapacity": 0}});
        assert_eq!(
            json!(thresholds(&spec(given))),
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
                used: 0,
                provisioned,
            };
            shortage(thresholds(&spec(json!({}))), usage, fullest).map(|it| it.reason)
        };
        assert_eq!(reason(179, Level::Normal), None);
        assert_eq!(reason(180, Level::Normal), Some(Reason::CapacityWarning));
        assert_eq!(reason(190, Level::Warning), Some(Reason::CapacityCritical));
        assert_eq!(reason(0, Level::Critical), Some(Reason::CapacityCritical));
    }

    #[test]
    fn redundancy_and_rdma_are_never_silently_left_out() {
        let plain = json!({"parityChunks": 0});
        for (data, parity, is_served) in [
            (1, 1, true),
            (1, 2, true),
            (1, 3, false),
            (1, -1, false),
            (2, 1, false),
        ] {
            let stripe = json!({"stripe": {"dataChunks": data, "parityChunks": parity}});
            assert_eq!(unservable(&spec(stripe)).is_none(), is_served);
        }
        assert!(unservable(&spec(json!({"stripe": plain, "fabricType": "rdma"}))).is_some());
        let both = spec(json!({"stripe": plain, "fabricType": "RDMA, TCP"}));
        assert!(unservable(&both).is_none() && unsupported(&both).is_some());
        assert!(unsupported(&spec(json!({"stripe": plain, "fabricType": "tcp"}))).is_none());
    }
}
