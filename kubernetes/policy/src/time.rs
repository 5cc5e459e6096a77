//! A moment as a status stores it.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// It has the stored form of a Kubernetes `Time`: RFC 3339, in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[schemars(description = "", extend("format" = "date-time"))]
pub struct Time(#[schemars(with = "String")] pub Timestamp);

impl Time {
    pub fn from_seconds(since_1970: u64) -> Option<Self> {
        Some(Self(
            Timestamp::from_second(since_1970.try_into().ok()?).ok()?,
        ))
    }

    /// Since 1970.
    pub fn seconds(self) -> u64 {
        self.0.as_second().try_into().unwrap_or_default()
    }

    /// Drops the fraction of a second, so that a status equals its stored form.
    pub fn new(at: Timestamp) -> Self {
        Self(Timestamp::from_second(at.as_second()).unwrap_or(at))
    }

    /// Zero if it lies in the future.
    pub fn age(self, now: Timestamp) -> Duration {
        now.duration_since(self.0).try_into().unwrap_or_default()
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::new(self.0).0.serialize(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_stored_in_whole_seconds() {
        let time: Time = serde_json::from_str(r#""2026-01-02T03:04:05.678Z""#).unwrap();
        assert_eq!(serde_json::json!(time), "2026-01-02T03:04:05Z");
    }
}
