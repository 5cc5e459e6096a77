//! The drive sizes that a spec admits.

use std::str::FromStr;

use serde::Serialize;
use serde_with::DeserializeFromStr;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::{InvalidSize, Size};

/// `LOW-HIGH` with both ends included, such as `500G-4T`. One size alone is the low end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, DeserializeFromStr)]
#[serde(into = "String")]
pub struct SizeRange {
    low: u64,
    high: Option<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSizeRange {
    #[error(transparent)]
    Size(#[from] InvalidSize),
    #[error("the size range {0:?} runs backwards; write it like 500G-4T")]
    Backwards(String),
    #[error("the low end of {0:?} has no unit and would mean bytes; write it like 1T-4T")]
    LowEndWithoutUnit(String),
}

impl SizeRange {
    pub fn contains(self, size: u64) -> bool {
        size >= self.low && self.high.is_none_or(|high| size <= high)
    }
}

impl FromStr for SizeRange {
    type Err = InvalidSizeRange;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (low_text, high_text) = text.split_once('-').unwrap_or((text, ""));
        let Size(low) = low_text.parse()?;
        let high = Some(high_text.trim()).filter(|high| !high.is_empty());
        let high = high.map(str::parse).transpose()?.map(|Size(high)| high);
        let has_unit = |text: &str| text.contains(char::is_alphabetic);
        if high.is_some_and(|high| high < low) {
            return Err(InvalidSizeRange::Backwards(text.to_owned()));
        }
        // Whoever writes `1-4T` does not mean one byte.
        if (1..1 << 20).contains(&low) && !has_unit(low_text) && has_unit(high_text) {
            return Err(InvalidSizeRange::LowEndWithoutUnit(text.to_owned()));
        }
        Ok(Self { low, high })
    }
}

impl From<SizeRange> for String {
    fn from(SizeRange { low, high }: SizeRange) -> Self {
        high.map_or_else(|| low.to_string(), |high| format!("{low}-{high}"))
    }
}

impl ToSchema for SizeRange {}

impl PartialSchema for SizeRange {
    fn schema() -> RefOr<Schema> {
        String::schema()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_included_and_survive_a_round_trip() {
        let range: SizeRange = " 2gi - 4Gi".parse().unwrap();
        assert!(range.contains(2 << 30) && range.contains(4 << 30) && !range.contains(5 << 30));
        assert_eq!(String::from(range).parse(), Ok(range));
        assert!("1.5T".parse::<SizeRange>().unwrap().contains(u64::MAX));
    }

    #[test]
    fn doubtful_ranges_are_refused() {
        for text in ["", "4T-1T", "1-4T", "1T-2T-3T", "big"] {
            assert!(text.parse::<SizeRange>().is_err(), "{text}");
        }
    }
}
