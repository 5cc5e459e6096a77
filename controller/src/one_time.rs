//! An operation runs once, and soon after it was asked for.
//!
//! An object that is restored from a backup has a new UID and usually no status, but keeps its
//! annotations. So these record that the controller has seen it, before anything is done for it.

use std::time::Duration;

use davit_api::word;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cache::{Cache, Kind};
use crate::conditions;
use crate::context::is_deleted;
use crate::error::Error;

const FIRST_UID: &str = "davit.internal/first-uid";
const OUTCOME: &str = "davit.internal/outcome";
const STARTING_DEADLINE: Duration = Duration::from_mins(10);

/// What is known of the object that a restored one was saved from.
pub struct EarlierRun<Phase> {
    /// `None` if it had not ended. It may have since, so it is not resumed either.
    pub outcome: Option<Phase>,
}

impl<Phase> EarlierRun<Phase> {
    pub fn message(&self) -> String {
        let state = match self.outcome {
            Some(_) => "had ended",
            None => "had not ended, and may have been carried out in part",
        };
        format!(
            "it is restored from an operation that {state}, so it is not run; \
             to run it again, make one without the annotations {FIRST_UID} and {OUTCOME}"
        )
    }
}

/// `outcome` is its phase, once that is final.
pub async fn mark<K: Kind>(
    cache: &Cache<K>,
    object: &K,
    outcome: Option<impl Serialize>,
) -> Result<K, Error> {
    let wanted = [(FIRST_UID, object.uid()), (OUTCOME, outcome.map(word))];
    let missing = (wanted.into_iter()).filter(|(key, _)| !object.annotations().contains_key(*key));
    let missing = missing.filter_map(|(key, value)| Some((key.to_owned(), json!(value?))));
    let missing = serde_json::Map::from_iter(missing);
    if missing.is_empty() || is_deleted(object) {
        return Ok(object.clone());
    }
    let patch = json!({"metadata": {"annotations": missing}});
    cache.merge(object, patch).await
}

pub fn is_restored(object: &impl Resource) -> bool {
    let all = object.annotations();
    let is_another = |first| Some(first) != object.meta().uid.as_ref();
    all.contains_key(OUTCOME) || all.get(FIRST_UID).is_some_and(is_another)
}

/// For an object whose status does not say that it has ended.
pub fn earlier_run<Phase: DeserializeOwned>(object: &impl Resource) -> Option<EarlierRun<Phase>> {
    let outcome = object.annotations().get(OUTCOME);
    is_restored(object).then(|| EarlierRun {
        outcome: outcome.and_then(|it| serde_json::from_value(json!(it)).ok()),
    })
}

/// How long it may still wait to start. `seconds` is its `startingDeadlineSeconds`.
pub fn time_left(object: &impl Resource, seconds: Option<i64>, now: &Time) -> Duration {
    let made = object.meta().creation_timestamp.as_ref();
    let age = made.map_or(Duration::ZERO, |it| conditions::age(it, now));
    // Both times are cut to whole seconds.
    (deadline(seconds).saturating_add(Duration::from_secs(1))).saturating_sub(age)
}

/// The message with which it fails, once it is too late to start. `wait` is what held it up.
pub fn overdue(
    object: &impl Resource,
    seconds: Option<i64>,
    wait: Option<&str>,
    now: &Time,
) -> Option<String> {
    time_left(object, seconds, now).is_zero().then(|| {
        let wait = wait.map(|it| format!(": {it}")).unwrap_or_default();
        let seconds = deadline(seconds).as_secs();
        format!("it did not start within {seconds} seconds{wait}")
    })
}

fn deadline(seconds: Option<i64>) -> Duration {
    seconds.map_or(STARTING_DEADLINE, |it| {
        Duration::from_secs(it.unsigned_abs())
    })
}

#[cfg(test)]
mod tests {
    use davit_resources::{OpsPhase, StorageNodeOps};
    use serde_json::{Value, from_value};

    use super::*;

    fn operation(metadata: Value) -> StorageNodeOps {
        from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn another_uid_or_an_outcome_shows_an_earlier_run() {
        let outcome = |annotations| {
            let ops = operation(json!({"uid": "b", "annotations": annotations}));
            earlier_run::<OpsPhase>(&ops).map(|it| it.outcome)
        };
        assert_eq!(outcome(json!({})), None);
        assert_eq!(outcome(json!({FIRST_UID: "b"})), None);
        assert_eq!(outcome(json!({FIRST_UID: "a"})), Some(None));
        let ended = json!({FIRST_UID: "b", OUTCOME: "Succeeded"});
        assert_eq!(outcome(ended), Some(Some(OpsPhase::Succeeded)));
    }

    #[test]
    fn an_operation_may_start_at_its_deadline_and_not_a_second_later() {
        let made = conditions::now();
        let ops = operation(json!({"creationTimestamp": made}));
        let is_late = |seconds, age| {
            let now = Time(made.0 + Duration::from_secs(age));
            overdue(&ops, seconds, None, &now).is_some()
        };
        assert!(!is_late(None, 600) && is_late(None, 601));
        assert!(!is_late(Some(5), 5) && is_late(Some(5), 6));
        assert!(!is_late(Some(i64::MAX), 601));
    }
}
