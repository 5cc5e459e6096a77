//! Which of a volume's backups to delete.

use std::str::FromStr;

const MOST_TIERS: usize = 16;
/// How far clocks that are both right may differ.
const CLOCK_TOLERANCE: u64 = 300;

/// Whether `time` is later than `now` by so much that one of their clocks is wrong.
pub fn is_ahead(time: u64, now: u64) -> bool {
    time > now.saturating_add(CLOCK_TOLERANCE)
}

/// A length of time, like `15m`, `24h`, `7d` or `2w`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tier {
    pub interval: Span,
    pub keep: usize,
}

/// Tiers of `interval,keep`, like `15m,4 24h,7`, each with a longer interval than the one before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    first: Tier,
    later: Vec<Tier>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub schedule: Option<Schedule>,
    /// 0 is no limit.
    pub max_versions: usize,
    pub max_age: Option<Span>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRetention {
    #[error("{0:?} is no length of time; write a number above 0 and then m, h, d or w")]
    Span(String),
    #[error("{0:?} is no tier; write an interval and how many to keep, at least 1, like `15m,4`")]
    Tier(String),
    #[error("each tier's interval must be longer than the one before")]
    Order,
    #[error("a schedule has 1 to {MOST_TIERS} tiers")]
    Count,
}

impl FromStr for Span {
    type Err = InvalidRetention;

    fn from_str(text: &str) -> Result<Self, InvalidRetention> {
        let units = [('m', 60), ('h', 3600), ('d', 86_400), ('w', 604_800)];
        let read = |(unit, seconds): (char, u64)| {
            let count: u32 = text.trim().strip_suffix(unit)?.parse().ok()?;
            (count > 0).then(|| u64::from(count) * seconds)
        };
        let seconds = units.into_iter().find_map(read);
        (seconds.map(|seconds| Self { seconds })).ok_or_else(|| InvalidRetention::Span(text.into()))
    }
}

impl FromStr for Tier {
    type Err = InvalidRetention;

    fn from_str(text: &str) -> Result<Self, InvalidRetention> {
        let invalid = || InvalidRetention::Tier(text.to_owned());
        let (interval, keep) = text.split_once(',').ok_or_else(invalid)?;
        Ok(Self {
            interval: interval.parse()?,
            keep: (keep.parse().ok().filter(|keep| *keep > 0)).ok_or_else(invalid)?,
        })
    }
}

impl FromStr for Schedule {
    type Err = InvalidRetention;

    fn from_str(text: &str) -> Result<Self, InvalidRetention> {
        let words = text.split_whitespace().take(MOST_TIERS + 1);
        let mut later = words.map(str::parse).collect::<Result<Vec<Tier>, _>>()?;
        if !(1..=MOST_TIERS).contains(&later.len()) {
            return Err(InvalidRetention::Count);
        }
        if !later.is_sorted_by(|a, b| a.interval < b.interval) {
            return Err(InvalidRetention::Order);
        }
        let first = later.remove(0);
        Ok(Self { first, later })
    }
}

impl Schedule {
    /// How often a backup is made. Later tiers only thin out the history.
    pub fn interval(&self) -> Span {
        self.first.interval
    }

    /// The first tier keeps the newest backups. Each later one takes those that are left, and keeps
    /// the oldest in each of its intervals, for the latest intervals that have any.
    ///
    /// Intervals are counted from 1970 and their oldest backup stays the same, so a backup that a
    /// tier has taken is not displaced by the next that ages into it.
    fn kept(&self, oldest_first: &[u64]) -> Vec<bool> {
        let mut left = oldest_first.len().saturating_sub(self.first.keep);
        let mut kept: Vec<_> = (0..oldest_first.len()).map(|it| it >= left).collect();
        for tier in &self.later {
            let period = |created: &u64| created / tier.interval.seconds;
            let periods = oldest_first[..left].chunk_by(|a, b| period(a) == period(b));
            for backups in periods.rev().take(tier.keep) {
                left -= backups.len();
                kept[left] = true;
            }
        }
        kept
    }
}

impl Retention {
    /// Takes one volume's intact backups with their times, in any order, and gives those to delete,
    /// oldest first. The newest always stays. So does one from the future, whose age is unknown;
    /// it does not count, since it would displace every later one.
    pub fn expired<T>(&self, backups: impl IntoIterator<Item = (T, u64)>, now: u64) -> Vec<T> {
        let mut backups: Vec<_> = backups.into_iter().collect();
        backups.retain(|(_, created)| !is_ahead(*created, now));
        backups.sort_by_key(|(_, created)| *created);
        let times: Vec<_> = backups.iter().map(|(_, created)| *created).collect();
        let mut kept = match &self.schedule {
            Some(schedule) => schedule.kept(&times),
            None => vec![true; times.len()],
        };
        let newest_first = kept.iter_mut().zip(times).rev().filter(|(kept, _)| **kept);
        for (newer, (kept, created)) in newest_first.enumerate().skip(1) {
            let is_old = (self.max_age).is_some_and(|it| now.saturating_sub(created) > it.seconds);
            *kept = !is_old && !(1..=newer).contains(&self.max_versions);
        }
        let expired = backups.into_iter().zip(kept).filter(|(_, kept)| !kept);
        expired.map(|((backup, _), _)| backup).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3600;

    fn expired(retention: &Retention, times: &[u64], now: u64) -> Vec<u64> {
        retention.expired(times.iter().map(|time| (*time, *time)), now)
    }

    #[test]
    fn each_mistake_in_a_schedule_is_named() {
        for (text, error) in [
            ("", InvalidRetention::Count),
            ("15m", InvalidRetention::Tier("15m".into())),
            ("15m,0", InvalidRetention::Tier("15m,0".into())),
            ("0m,4", InvalidRetention::Span("0m".into())),
            ("15s,4", InvalidRetention::Span("15s".into())),
            (
                "99999999999w,1",
                InvalidRetention::Span("99999999999w".into()),
            ),
            ("1h,4 60m,2", InvalidRetention::Order),
        ] {
            assert_eq!(text.parse::<Schedule>(), Err(error), "{text}");
        }
        let schedule: Schedule = " 15m,4  1w,2\n".parse().unwrap();
        assert_eq!(schedule.interval().seconds, 900);
    }

    #[test]
    fn count_and_age_take_the_oldest_but_never_the_last() {
        let by_count = Retention {
            max_versions: 2,
            ..Retention::default()
        };
        assert_eq!(expired(&by_count, &[4, 1, 3, 2], 5), [1, 2]);
        let by_age = Retention {
            max_age: "1m".parse().ok(),
            ..Retention::default()
        };
        assert_eq!(expired(&by_age, &[39, 40, 90], 100), [39]);
        assert_eq!(expired(&by_age, &[39, 40, 90], 9000), [39, 40]);
        assert!(expired(&Retention::default(), &[1, 2, 3], 9000).is_empty());
    }

    #[test]
    fn a_backup_from_the_future_displaces_none() {
        let only_one = Retention {
            max_versions: 1,
            ..Retention::default()
        };
        assert_eq!(expired(&only_one, &[90, 100, 400], 100), [90, 100]);
        assert_eq!(expired(&only_one, &[90, 100, 401], 100), [90]);
    }

    #[test]
    fn pruning_after_every_run_leaves_each_tier_full_and_evenly_spaced() {
        let retention = Retention {
            schedule: "15m,4 60m,11 24h,7".parse().ok(),
            ..Retention::default()
        };
        let (mut times, end) = (Vec::new(), 30 * 24 * HOUR + 18 * HOUR);
        for now in (0..=end).step_by(900) {
            times.push(now);
            let gone = expired(&retention, &times, now);
            times.retain(|time| !gone.contains(time));
        }
        let days = (24..=30).map(|day| day * 24 * HOUR);
        let hours = (1..=11).rev().map(|back| end - back * HOUR);
        let quarters = (0..4).rev().map(|back| end - back * 900);
        assert_eq!(times, days.chain(hours).chain(quarters).collect::<Vec<_>>());
    }
}
