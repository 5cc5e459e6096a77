//! Prometheus metrics, read from the caches at the moment of a scrape. Only the leader has any.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use davit_policy::replication::interval;
use davit_resources::ReplicationSlot;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use prometheus_client::encoding::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::runtime::{conditions, lock};
use crate::state::Context;

type SlotGauge = Family<[(&'static str, String); 2], Gauge>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Weak<Context>>>);

impl Metrics {
    /// Until the leader's term ends.
    pub fn read_from(&self, context: &Arc<Context>) {
        *lock(&self.0) = Arc::downgrade(context);
    }

    pub fn scrape(&self) -> Result<String, fmt::Error> {
        let context = lock(&self.0).upgrade();
        let slots = context.iter().flat_map(|context| {
            context.replication_slots.all().into_iter().map(|slot| {
                let policy = (context.replication_policies).beside(&*slot, &slot.spec.policy_ref);
                (slot, policy.and_then(|it| interval(&it.spec.interval).ok()))
            })
        });
        encode(slots, &conditions::now())
    }
}

fn encode(
    slots: impl IntoIterator<Item = (Arc<ReplicationSlot>, Option<Duration>)>,
    now: &Time,
) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("davit_replication");
    let mut register = |name, help| {
        let gauge = SlotGauge::default();
        registry.register(name, help, gauge.clone());
        gauge
    };
    let lag = register(
        "lag_seconds",
        "The age of the newest snapshot on the target, or of the slot until there is one",
    );
    let period = register("interval_seconds", "The interval of the slot's policy");
    let sent = register("last_sent_bytes", "What was sent for the newest snapshot");
    for (slot, interval) in slots {
        // A slot whose target is primary sends nothing.
        if slot.progress().is_some_and(|it| !it.is_source_primary()) {
            continue;
        }
        let namespace = slot.namespace().unwrap_or_default();
        let labels = [("namespace", namespace), ("slot", slot.name_any())];
        let set = |gauge: &SlotGauge, value: Option<u64>| {
            value.map(|it| gauge.get_or_create(&labels).set(it.cast_signed()))
        };
        let base = slot.progress().and_then(|it| it.base.as_ref());
        let since = (base.map(|it| Time(it.taken_at.0))).or(slot.creation_timestamp());
        set(&lag, since.map(|it| conditions::age(&it, now).as_secs()));
        set(&period, Some(interval.unwrap_or_default().as_secs()));
        set(&sent, base.map(|it| it.bytes));
    }
    let mut page = String::new();
    text::encode(&mut page, &registry).map(|()| page)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_slot_lags_from_its_start_and_the_alerts_name_only_what_is_shown() {
        let metadata =
            json!({"namespace": "n", "name": "s", "creationTimestamp": "2026-01-01T00:00:00Z"});
        let slot = Arc::new(from_value(json!({"metadata": metadata})).unwrap());
        let now = from_value(json!("2026-01-01T00:02:00Z")).unwrap();
        let page = encode([(slot, Some(Duration::from_mins(5)))], &now).unwrap();
        assert!(
            page.contains("lag_seconds{namespace=\"n\",slot=\"s\"} 120\n"),
            "{page}"
        );

        let rules = include_str!("../../../deploy/alerts.yaml");
        let (_, rules) = rules.split_once("- name: davit-controller").unwrap();
        let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("davit_")).collect();
        assert!(!named.is_empty());
        for name in named {
            assert!(page.contains(&format!("\n{name}{{")), "{name}");
        }
    }
}
