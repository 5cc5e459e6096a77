//! A cluster's settings for moving volumes, with their implied values.

use std::time::Duration;

use davit_policy::{Cause, Reason};
use davit_resources::{MetricsBackend, StorageClusterSpec};
use k8s_openapi::jiff::SignedDuration;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Realigning {
    pub interval: Duration,
    pub min_moves: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placing {
    pub is_dry_run: bool,
    pub interval: Duration,
    /// In percent, like `least_difference`.
    pub threshold: f64,
    pub least_difference: f64,
    pub cool_down: Duration,
    pub most_moves: usize,
    pub candidates: usize,
    pub source: Source,
    pub iops_weight: f64,
    pub throughput_weight: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Agents,
    Prometheus(String),
    Uniform,
}

pub fn allows_moves(spec: &StorageClusterSpec) -> bool {
    (spec.volume_migration_settings.as_ref()).is_none_or(|it| it.enabled != Some(false))
}

/// `None` if it is off, here and below.
pub fn realigning(spec: &StorageClusterSpec) -> Result<Option<Realigning>, Cause> {
    let given = spec.volume_migration_settings.clone().unwrap_or_default();
    let given = given.data_realignment.unwrap_or_default();
    if !allows_moves(spec) || given.enabled == Some(false) {
        return Ok(None);
    }
    Ok(Some(Realigning {
        interval: interval("dataRealignment.interval", &given.interval, 600)?,
        min_moves: given.min_moves.unwrap_or(1).max(1).into(),
    }))
}

pub fn benchmark_interval(spec: &StorageClusterSpec) -> Result<Option<Duration>, Cause> {
    let given = spec.volume_auto_placement.as_ref();
    let given = given.filter(|it| it.latency_benchmark_enabled == Some(true));
    (given.map(|it| {
        interval(
            "latencyBenchmarkInterval",
            &it.latency_benchmark_interval,
            300,
        )
    }))
    .transpose()
}

pub fn least_difference(spec: &StorageClusterSpec) -> f64 {
    let given = spec.volume_auto_placement.as_ref();
    (given.and_then(|it| it.min_hot_cold_difference_pct)).map_or(20.0, f64::from)
}

pub fn placing(spec: &StorageClusterSpec) -> Result<Option<Placing>, Cause> {
    let given = spec.volume_auto_placement.as_ref();
    let Some(given) = given.filter(|it| it.enabled == Some(true)) else {
        return Ok(None);
    };
    let count = |field: &str, value: Option<i32>, implied| {
        u32::try_from(value.unwrap_or(implied))
            .map_err(|_| invalid(format!("`{field}` must not be negative")))
    };
    let weight = |value: Option<f64>, implied| value.filter(|it| *it > 0.0).unwrap_or(implied);
    let url = given.prometheus_url.as_deref().unwrap_or_default().trim();
    let source = match given.metrics_backend {
        Some(MetricsBackend::Controlplane) => Source::Agents,
        Some(MetricsBackend::Uniform) => Source::Uniform,
        _ if url.is_empty() => {
            return Err(invalid("give `prometheusURL`, or another `metricsBackend`"));
        }
        Some(MetricsBackend::Prometheus) | None => Source::Prometheus(url.to_owned()),
    };
    let (difference, cool_down) = (
        given.min_hot_cold_difference_pct,
        given.default_cool_down_seconds,
    );
    let (moves, candidates) = (
        given.max_volume_migrations_per_cycle,
        given.storage_node_candidate_count,
    );
    Ok(Some(Placing {
        is_dry_run: given.migration_enabled == Some(false) || !allows_moves(spec),
        interval: interval("evaluationInterval", &given.evaluation_interval, 60)?,
        threshold: count("imbalanceThreshold", given.imbalance_threshold, 80)?.into(),
        least_difference: count("minHotColdDifferencePct", difference, 20)?.into(),
        cool_down: Duration::from_secs(count("defaultCoolDownSeconds", cool_down, 600)?.into()),
        most_moves: count("maxVolumeMigrationsPerCycle", moves, 10)? as usize,
        candidates: count("storageNodeCandidateCount", candidates, 3)? as usize,
        source,
        iops_weight: weight(given.iops_weight, 1.0),
        throughput_weight: weight(given.throughput_weight, 0.1),
    }))
}

/// The settings that cannot be read, and so have no effect.
pub fn flaws(spec: &StorageClusterSpec) -> Vec<String> {
    let all = [
        realigning(spec).err(),
        benchmark_interval(spec).err(),
        placing(spec).err(),
    ];
    all.into_iter().flatten().map(|it| it.message).collect()
}

fn interval(field: &str, text: &Option<String>, implied_seconds: u64) -> Result<Duration, Cause> {
    let Some(text) = text.as_deref().map(str::trim).filter(|it| !it.is_empty()) else {
        return Ok(Duration::from_secs(implied_seconds));
    };
    let parsed = text.parse::<SignedDuration>().ok();
    let parsed = parsed.and_then(|it| Duration::try_from(it).ok());
    (parsed.map(|it| it.max(SHORTEST_INTERVAL)))
        .ok_or_else(|| invalid(format!("`{field}` must be a time like 90s, not {text:?}")))
}

fn invalid(message: impl ToString) -> Cause {
    Reason::InvalidConfig.because(message)
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub fn spec(mut fields: Value) -> StorageClusterSpec {
        (fields["vcpuCount"], fields["maxSubsystemCount"]) = (json!(1), json!(10));
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn an_interval_is_read_as_go_writes_it_or_refused() {
        let read = |text: &str| {
            interval("f", &Some(text.to_owned()), 7)
                .ok()
                .map(|it| it.as_secs())
        };
        let good = ["1h30m", "1.5h", "90s", "10m0s", "5ms", ""].map(read);
        assert_eq!(good, [5400, 5400, 90, 600, 1, 7].map(Some));
        assert_eq!(["10", "-5m", "soon", "1d"].map(read), [None; 4]);
    }

    #[test]
    fn without_migration_nothing_moves() {
        let spec = spec(json!({
            "volumeMigrationSettings": {"enabled": false},
            "volumeAutoPlacement": {"enabled": true, "metricsBackend": "uniform", "iopsWeight": -1},
        }));
        assert_eq!(realigning(&spec), Ok(None));
        let placing = placing(&spec).unwrap().unwrap();
        assert!(placing.is_dry_run && placing.iops_weight == 1.0);
    }

    #[test]
    fn a_setting_that_cannot_work_is_named() {
        for (field, more) in [
            ("prometheusURL", json!({})),
            (
                "imbalanceThreshold",
                json!({"metricsBackend": "uniform", "imbalanceThreshold": -1}),
            ),
        ] {
            let mut given = more;
            given["enabled"] = json!(true);
            assert!(flaws(&spec(json!({"volumeAutoPlacement": given})))[0].contains(field));
        }
    }
}
