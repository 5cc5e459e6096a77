//! An operation runs once, and soon after it was asked for.
//!
//! Its [`origin`] is recorded before anything is done for it, and later its outcome.

use std::time::Duration;

use davit_api::wire_name;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::runtime::cache::{Cache, Kind};
use crate::runtime::error::Error;
use crate::runtime::{conditions, origin};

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
             to run it again, make one under another name"
        )
    }
}

/// `outcome` is its phase, once that is final.
pub async fn mark<K: Kind>(
    cache: &Cache<K>,
    object: &K,
    has_status: bool,
    outcome: Option<impl Serialize>,
) -> Result<K, Error> {
    let outcome = outcome.map(wire_name);
    origin::keep(cache, object, has_status, &[(OUTCOME, outcome.as_deref())]).await
}

pub fn is_restored(object: &impl Resource) -> bool {
    origin::is_restored(object) || origin::note(object, OUTCOME).is_some()
}

/// For an object whose status does not say that it has ended.
pub fn earlier_run<Phase: DeserializeOwned>(object: &impl Resource) -> Option<EarlierRun<Phase>> {
    let outcome = origin::note(object, OUTCOME);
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
        let [first, later] = [1, 2].map(uuid::Uuid::from_u128);
        let outcome = |name, uid, ended: Option<&str>| {
            let mut annotations = json!({"davit.internal/origin": format!("a/{first}")});
            ended.inspect(|it| annotations[OUTCOME] = json!(it));
            let ops = operation(json!({"name": name, "uid": uid, "annotations": annotations}));
            earlier_run::<OpsPhase>(&ops).map(|it| it.outcome)
        };
        assert_eq!(outcome("a", first, None), None);
        assert_eq!(outcome("a", later, None), Some(None));
        let succeeded = Some(Some(OpsPhase::Succeeded));
        assert_eq!(outcome("a", first, Some("Succeeded")), succeeded);
        assert_eq!(outcome("b", later, Some("Succeeded")), None);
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
