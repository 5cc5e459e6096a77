//! Sets of CPUs, written as the kernel writes them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde_with::SerializeDisplay;
use utoipa::ToSchema;

/// Eight times what Linux can be built for.
const MAX_CPU: u32 = 65_535;

/// A set of CPU ids, such as `0-3,8`. A bare number or an array of numbers is read too.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, Deserialize, ToSchema,
)]
#[serde(try_from = "Written")]
#[schema(value_type = String, example = "0-3,8")]
pub struct CpuSet(BTreeSet<u32>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCpuSet {
    #[error("{0:?} is not a CPU or a range of CPUs; write a list like 0-3,8")]
    Malformed(String),
    #[error("the CPU range {0}-{1} runs backwards")]
    Backwards(u32, u32),
    #[error("CPU {0} is past the highest possible id, {MAX_CPU}")]
    TooHigh(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a list of CPUs like \"0-3,8\"")]
enum Written {
    Text(String),
    One(u64),
    Many(Vec<Written>),
}

impl CpuSet {
    pub fn contains(&self, cpu: u32) -> bool {
        self.0.contains(&cpu)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn filter(&self, keep: impl Fn(u32) -> bool) -> Self {
        self.iter().filter(|cpu| keep(*cpu)).collect()
    }
}

fn parse_id(text: &str) -> Result<u32, InvalidCpuSet> {
    let text = text.trim();
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(InvalidCpuSet::Malformed(text.to_owned()));
    }
    let id = text.parse().ok().filter(|id| *id <= MAX_CPU);
    id.ok_or_else(|| InvalidCpuSet::TooHigh(text.to_owned()))
}

impl FromStr for CpuSet {
    type Err = InvalidCpuSet;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut ranges = Vec::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (parse_id(first)?, parse_id(last)?) {
                (first, last) if first > last => return Err(InvalidCpuSet::Backwards(first, last)),
                range => ranges.push(range),
            }
        }
        // Overlaps are walked once, so that a long list of wide ranges stays cheap.
        ranges.sort_unstable();
        let mut cpus = BTreeSet::new();
        for (first, last) in ranges {
            let unseen = cpus.last().map_or(first, |highest| first.max(highest + 1));
            cpus.extend(unseen..=last);
        }
        Ok(Self(cpus))
    }
}

impl TryFrom<Written> for CpuSet {
    type Error = InvalidCpuSet;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Text(text) => text.parse(),
            Written::One(cpu) => cpu.to_string().parse(),
            Written::Many(parts) => parts
                .into_iter()
                .try_fold(Self::default(), |mut all, part| {
                    all.0.extend(match part {
                        Written::Text(cpu) => [parse_id(&cpu)?].into(),
                        other => Self::try_from(other)?.0,
                    });
                    Ok(all)
                }),
        }
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_list_agree() {
        for json in [r#""0-2,8""#, r#"" 8, 0 - 2,1,\n""#, "[8,0,1,2]"] {
            assert_eq!(
                serde_json::from_str::<CpuSet>(json).unwrap().to_string(),
                "0-2,8"
            );
        }
        assert!("\n".parse::<CpuSet>().unwrap().is_empty());
    }

    #[test]
    fn bad_lists_name_their_fault() {
        let fault = |text: &str| text.parse::<CpuSet>().unwrap_err();
        assert_eq!(
            fault("0-4000000000"),
            InvalidCpuSet::TooHigh("4000000000".into())
        );
        assert_eq!(fault("3-1"), InvalidCpuSet::Backwards(3, 1));
        assert_eq!(fault("0x3"), InvalidCpuSet::Malformed("0x3".into()));
    }
}
