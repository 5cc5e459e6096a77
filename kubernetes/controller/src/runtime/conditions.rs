//! Conditions, written so that a status stays equal while nothing happens.

use std::time::Duration;

use davit_policy::{Cause, shortened};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

pub const READY: &str = "Ready";
/// False when the object asks for something that this release does not do.
pub const SUPPORTED: &str = "Supported";

/// In whole seconds, as the API server stores it.
pub fn now() -> Time {
    let now = Timestamp::now();
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

pub fn age(since: &Time, now: &Time) -> Duration {
    now.0.duration_since(since.0).try_into().unwrap_or_default()
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|it| it.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(|it| it.status == "True")
}

/// The condition, if its reason is another than it was. That is when an Event is due.
pub fn changed<'a>(old: &[Condition], new: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    find(new, kind).filter(|new| find(old, kind).is_none_or(|old| old.reason != new.reason))
}

pub fn set(
    conditions: &mut Vec<Condition>,
    generation: Option<i64>,
    kind: &str,
    holds: bool,
    reason: impl AsRef<str>,
    message: impl AsRef<str>,
) {
    let status = if holds { "True" } else { "False" };
    let since = find(conditions, kind).filter(|old| old.status == status);
    let new = Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.as_ref().to_owned(),
        message: shortened(message.as_ref()),
        observed_generation: generation,
        last_transition_time: since.map_or_else(now, |old| old.last_transition_time.clone()),
    };
    match conditions.iter_mut().find(|it| it.type_ == kind) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// The condition holds unless there is a cause.
pub fn set_unless(
    conditions: &mut Vec<Condition>,
    generation: Option<i64>,
    kind: &str,
    cause: Option<&Cause>,
) {
    let (reason, message) = cause.map_or((kind, ""), |it| (it.reason.as_ref(), &it.message));
    let holds = cause.is_none();
    set(conditions, generation, kind, holds, reason, message);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let (mut all, long_ago) = (Vec::new(), Time(Timestamp::UNIX_EPOCH));
        set(&mut all, None, READY, false, "One", "");
        all[0].last_transition_time = long_ago.clone();
        set(&mut all, None, READY, false, "Two", "é".repeat(600));
        assert_eq!(all[0].last_transition_time, long_ago);
        assert_eq!(all[0].message.len(), 1000);
        set_unless(&mut all, None, READY, None);
        assert!(all.len() == 1 && all[0].last_transition_time != long_ago);
    }
}
