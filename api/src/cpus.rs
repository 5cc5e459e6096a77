//! A set of CPUs, written as the kernel writes it.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Text such as `0-3,8`, with at least one CPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub struct CpuList(BTreeSet<u32>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a list of CPUs; write it like \"2\" or \"0-3,8\"")]
pub struct InvalidCpuList(String);

impl CpuList {
    pub fn to_vec(&self) -> Vec<u32> {
        self.0.iter().copied().collect()
    }

    fn parse(text: &str) -> Option<Self> {
        // Sixteen bits are more than Linux supports, and bound what a range can allocate.
        let id = |text: &str| text.trim().parse::<u16>().ok().map(u32::from);
        let mut cpus = BTreeSet::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = id(first)?..=id(last)?;
            if range.is_empty() || range.clone().any(|cpu| !cpus.insert(cpu)) {
                return None;
            }
        }
        Some(Self(cpus))
    }
}

impl FromStr for CpuList {
    type Err = InvalidCpuList;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or_else(|| InvalidCpuList(text.to_owned()))
    }
}

impl<'de> Deserialize<'de> for CpuList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            // YAML makes a number of `cpus: 2`.
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

impl From<CpuList> for String {
    fn from(cpus: CpuList) -> Self {
        let ids: Vec<_> = cpus.0.iter().map(u32::to_string).collect();
        ids.join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_expanded_and_nonsense_is_refused() {
        assert_eq!(
            "8, 0-2\n".parse::<CpuList>().unwrap().to_vec(),
            [0, 1, 2, 8]
        );
        for text in ["", "3-1", "0,0", "0,", "0x3", "0-4000000000"] {
            assert!(text.parse::<CpuList>().is_err(), "{text}");
        }
    }
}
