//! The slots' figures, in Prometheus' text format. Only the leader has any.

use std::fmt::Write;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use davit_resources::{ReplicationSlot, Stance};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::{Shared, policy};
use crate::runtime::conditions;
use crate::runtime::sync::lock;

const GAUGES: [(&str, &str); 3] = [
    (
        "davit_replication_lag_seconds",
        "The age of the newest snapshot on the target, or of the slot until there is one.",
    ),
    (
        "davit_replication_interval_seconds",
        "The interval of the slot's policy.",
    ),
    (
        "davit_replication_last_sent_bytes",
        "What was sent for the newest snapshot.",
    ),
];

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Weak<Shared>>>);

impl Metrics {
    pub(super) fn show(&self, shared: Arc<Shared>) {
        *lock(&self.0) = Arc::downgrade(&shared);
    }

    pub fn page(&self) -> String {
        let shared = lock(&self.0).upgrade();
        let slots = shared.iter().flat_map(|shared| {
            shared.slots.all().into_iter().map(|slot| {
                let policy = shared.policies.beside(&*slot, &slot.spec.policy_ref);
                let interval = policy.and_then(|it| policy::interval(&it.spec.interval).ok());
                (slot, interval)
            })
        });
        page(&Vec::from_iter(slots), &conditions::now())
    }
}

fn page(slots: &[(Arc<ReplicationSlot>, Option<Duration>)], now: &Time) -> String {
    let mut page = String::new();
    for (index, (name, help)) in GAUGES.iter().enumerate() {
        let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} gauge");
        for (slot, interval) in slots {
            // No object's name holds a character that would need an escape.
            let (namespace, own) = (slot.namespace().unwrap_or_default(), slot.name_any());
            if let Some(value) = values(slot, *interval, now)[index] {
                let _ = writeln!(
                    page,
                    r#"{name}{{namespace="{namespace}",slot="{own}"}} {value}"#
                );
            }
        }
    }
    page
}

/// A slot whose target is primary ships nothing, and has none.
fn values(slot: &ReplicationSlot, interval: Option<Duration>, now: &Time) -> [Option<u64>; 3] {
    let shipping = slot.status.as_ref().and_then(|it| it.shipping.as_ref());
    if shipping.is_some_and(|it| it.stance != Stance::Source) {
        return [None; 3];
    }
    let base = shipping.and_then(|it| it.base.as_ref());
    let since = (base.map(|it| &it.taken_at)).or(slot.metadata.creation_timestamp.as_ref());
    [
        since.map(|it| conditions::age(it, now).as_secs()),
        Some(interval.unwrap_or_default().as_secs()),
        base.map(|it| it.bytes),
    ]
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
        let page = page(&[(slot, Some(Duration::from_mins(5)))], &now);
        assert!(
            page.contains("lag_seconds{namespace=\"n\",slot=\"s\"} 120\n"),
            "{page}"
        );

        let rules = include_str!("../../../../../deploy/alerts.yaml");
        let (_, rules) = rules.split_once("- name: davit-controller").unwrap();
        let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("davit_")).collect();
        assert!(!named.is_empty());
        for name in named {
            assert!(page.contains(&format!("\n{name}{{")), "{name}");
        }
    }
}
