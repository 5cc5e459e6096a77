//! A cluster's settings for moving volumes: as users give them, and with their defaults.

use std::time::Duration;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Cause, Reason};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationSettings {
    pub enabled: Option<bool>,
    pub rebalancer_image: Option<String>,
    pub data_realignment: Option<DataRealignment>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataRealignment {
    pub enabled: Option<bool>,
    pub interval: Option<String>,
    #[schemars(range(min = 1))]
    pub min_moves: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoPlacementSettings {
    pub enabled: Option<bool>,
    pub migration_enabled: Option<bool>,
    pub evaluation_interval: Option<String>,
    pub imbalance_threshold: Option<i32>,
    pub min_hot_cold_difference_pct: Option<i32>,
    pub default_cool_down_seconds: Option<i32>,
    pub max_volume_migrations_per_cycle: Option<i32>,
    pub storage_node_candidate_count: Option<i32>,
    pub metrics_backend: Option<MetricsBackend>,
    #[serde(rename = "prometheusURL")]
    pub prometheus_url: Option<String>,
    pub latency_benchmark_enabled: Option<bool>,
    pub latency_benchmark_interval: Option<String>,
    pub iops_weight: Option<f64>,
    pub throughput_weight: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MetricsBackend {
    Controlplane,
    Prometheus,
    Uniform,
}

#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub migration: Option<&'a MigrationSettings>,
    pub auto_placement: Option<&'a AutoPlacementSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Realignment {
    pub interval: Duration,
    pub min_moves: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AutoPlacement {
    pub is_dry_run: bool,
    pub interval: Duration,
    /// In percent, like `min_difference`.
    pub threshold: f64,
    pub min_difference: f64,
    pub cool_down: Duration,
    pub max_moves: usize,
    pub candidates: usize,
    pub source: Source,
    pub iops_weight: f64,
    pub throughput_weight: f64,
}

/// Where the volumes' load is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Agents,
    Prometheus(String),
    Uniform,
}

impl Settings<'_> {
    pub fn allows_moves(self) -> bool {
        self.migration.is_none_or(|it| it.enabled != Some(false))
    }

    /// `None` if it is off, here and below.
    pub fn realignment(self) -> Result<Option<Realignment>, Cause> {
        let given = self.migration.and_then(|it| it.data_realignment.clone());
        let given = given.unwrap_or_default();
        if !self.allows_moves() || given.enabled == Some(false) {
            return Ok(None);
        }
        Ok(Some(Realignment {
            interval: interval("dataRealignment.interval", &given.interval, 600)?,
            min_moves: given.min_moves.unwrap_or(1).max(1).into(),
        }))
    }

    pub fn benchmark_interval(self) -> Result<Option<Duration>, Cause> {
        let given = (self.auto_placement).filter(|it| it.latency_benchmark_enabled == Some(true));
        let text = given.map(|it| &it.latency_benchmark_interval);
        (text.map(|it| interval("latencyBenchmarkInterval", it, 300))).transpose()
    }

    pub fn min_difference(self) -> f64 {
        let given = (self.auto_placement).and_then(|it| it.min_hot_cold_difference_pct);
        given.map_or(20.0, f64::from)
    }

    pub fn auto_placement(self) -> Result<Option<AutoPlacement>, Cause> {
        let Some(given) = self.auto_placement.filter(|it| it.enabled == Some(true)) else {
            return Ok(None);
        };
        let count = |field: &str, value: Option<i32>, default| {
            u32::try_from(value.unwrap_or(default)).map_err(|_| {
                Reason::InvalidConfig.because(format!("`{field}` must not be negative"))
            })
        };
        let weight = |value: Option<f64>, default| value.filter(|it| *it > 0.0).unwrap_or(default);
        let url = given.prometheus_url.as_deref().unwrap_or_default().trim();
        let source = match given.metrics_backend {
            Some(MetricsBackend::Controlplane) => Source::Agents,
            Some(MetricsBackend::Uniform) => Source::Uniform,
            _ if url.is_empty() => {
                let message = "give `prometheusURL`, or another `metricsBackend`";
                return Err(Reason::InvalidConfig.because(message));
            }
            Some(MetricsBackend::Prometheus) | None => Source::Prometheus(url.to_owned()),
        };
        let difference = given.min_hot_cold_difference_pct;
        let cool_down = given.default_cool_down_seconds;
        let moves = given.max_volume_migrations_per_cycle;
        let candidates = given.storage_node_candidate_count;
        Ok(Some(AutoPlacement {
            is_dry_run: given.migration_enabled == Some(false) || !self.allows_moves(),
            interval: interval("evaluationInterval", &given.evaluation_interval, 60)?,
            threshold: count("imbalanceThreshold", given.imbalance_threshold, 80)?.into(),
            min_difference: count("minHotColdDifferencePct", difference, 20)?.into(),
            cool_down: Duration::from_secs(count("defaultCoolDownSeconds", cool_down, 600)?.into()),
            max_moves: count("maxVolumeMigrationsPerCycle", moves, 10)? as usize,
            candidates: count("storageNodeCandidateCount", candidates, 3)? as usize,
            source,
            iops_weight: weight(given.iops_weight, 1.0),
            throughput_weight: weight(given.throughput_weight, 0.1),
        }))
    }

    /// The settings that cannot be read, and so have no effect.
    pub fn errors(self) -> Vec<String> {
        let all = [
            self.realignment().err(),
            self.benchmark_interval().err(),
            self.auto_placement().err(),
        ];
        all.into_iter().flatten().map(|it| it.message).collect()
    }
}

fn interval(field: &str, text: &Option<String>, default_seconds: u64) -> Result<Duration, Cause> {
    let Some(text) = text.as_deref().map(str::trim).filter(|it| !it.is_empty()) else {
        return Ok(Duration::from_secs(default_seconds));
    };
    let parsed = text.parse::<SignedDuration>().ok();
    let parsed = parsed.and_then(|it| Duration::try_from(it).ok());
    parsed.map(|it| it.max(SHORTEST_INTERVAL)).ok_or_else(|| {
        Reason::InvalidConfig.because(format!("`{field}` must be a time like 90s, not {text:?}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_interval_is_read_as_go_writes_it_or_refused() {
        let read = |text: &str| Some(interval("f", &Some(text.to_owned()), 7).ok()?.as_secs());
        let good = ["1h30m", "1.5h", "90s", "10m0s", "5ms", ""].map(read);
        assert_eq!(good, [5400, 5400, 90, 600, 1, 7].map(Some));
        assert_eq!(["10", "-5m", "soon", "1d"].map(read), [None; 4]);
    }

    #[test]
    fn without_migration_nothing_moves() {
        let given = json!({"enabled": true, "metricsBackend": "uniform", "iopsWeight": -1});
        let settings = Settings {
            migration: Some(&from_value(json!({"enabled": false})).unwrap()),
            auto_placement: Some(&from_value(given).unwrap()),
        };
        assert_eq!(settings.realignment(), Ok(None));
        let placement = settings.auto_placement().unwrap().unwrap();
        assert!(placement.is_dry_run && placement.iops_weight == 1.0);
    }

    #[test]
    fn a_setting_that_cannot_work_is_named() {
        let negative = json!({"metricsBackend": "uniform", "imbalanceThreshold": -1});
        for (field, mut given) in [
            ("prometheusURL", json!({})),
            ("imbalanceThreshold", negative),
        ] {
            given["enabled"] = json!(true);
            let settings = Settings {
                migration: None,
                auto_placement: Some(&from_value(given).unwrap()),
            };
            assert!(settings.errors()[0].contains(field));
        }
    }
}
