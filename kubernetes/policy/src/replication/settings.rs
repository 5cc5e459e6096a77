//! What users ask of replication: a policy's settings, and the policy of a claim.

use std::time::Duration;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Reason};

/// The start of the name of each Volume that was created as a standby.
pub const STANDBY_PREFIX: &str = "replica-";
/// Rounds and users need some of a volume's snapshots too.
const MAX_RETENTION: usize = davit_api::membership::MAX_SNAPSHOTS - 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplicationMode {
    #[default]
    Failover,
    Migration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub interval: Duration,
    /// How many snapshots the target keeps.
    pub retention: usize,
}

impl Schedule {
    pub fn new(interval: Duration, retention: i32) -> Result<Self, Cause> {
        let retention = retention.unsigned_abs() as usize;
        if retention > MAX_RETENTION {
            let why = format!("a target keeps at most {MAX_RETENTION} snapshots");
            return Err(Reason::InvalidRetention.because(why));
        }
        Ok(Self {
            interval,
            retention,
        })
    }
}

pub fn interval(text: &str) -> Result<Duration, Cause> {
    let given = text.trim().parse::<SignedDuration>().ok();
    let given = given.and_then(|it| Duration::try_from(it).ok());
    given.filter(|it| it.as_secs() > 0).ok_or_else(|| {
        let why = format!("interval {text:?} is not a time of a second or more, like 90s or 5m");
        Reason::InvalidInterval.because(why)
    })
}

/// The claim's StorageClass is missing, perhaps only for a moment.
#[derive(Debug, PartialEq)]
pub struct ClassMissing;

/// Takes the annotations of a claim and of its class. An empty value on the claim opts out.
pub fn policy_of_claim<'a>(
    on_claim: Option<&'a str>,
    on_class: Result<Option<&'a str>, ClassMissing>,
) -> Result<Option<&'a str>, ClassMissing> {
    let named = on_claim.map_or(on_class, |it| Ok(Some(it)))?;
    Ok(named.map(str::trim).filter(|it| !it.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_a_time_of_a_second_or_more() {
        let seconds = |text| interval(text).ok().map(|it| it.as_secs());
        assert_eq!(
            ["5m", " 1h30m", "1s"].map(seconds),
            [300, 5400, 1].map(Some)
        );
        assert_eq!(
            ["", "5", "soon", "-1m", "0s", "10ms"].map(seconds),
            [None; 6]
        );
    }

    #[test]
    fn a_target_keeps_up_to_4000_snapshots() {
        let kept = |count| Schedule::new(Duration::MAX, count).map(|it| it.retention);
        assert_eq!([4000, 4001].map(|it| kept(it).ok()), [Some(4000), None]);
    }

    #[test]
    fn the_claims_annotation_wins_and_a_missing_class_decides_nothing() {
        let with_class = |on_claim| policy_of_claim(on_claim, Ok(Some("wide")));
        assert_eq!(with_class(None), Ok(Some("wide")));
        assert_eq!(with_class(Some("own")), Ok(Some("own")));
        assert_eq!(with_class(Some(" ")), Ok(None));
        assert_eq!(policy_of_claim(None, Ok(None)), Ok(None));
        assert_eq!(policy_of_claim(None, Err(ClassMissing)), Err(ClassMissing));
    }
}
