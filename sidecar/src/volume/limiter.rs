//! Rate limits. Each request takes the next free moment of every rate that applies, and waits for
//! it.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use davit_format::Limits;
use davit_spdk::disk::Direction;
use davit_spdk::reactor;
use tokio::sync::Notify;

const SECOND: u64 = 1_000_000_000;
/// How much unused time a client may make up for. It absorbs the stalls of a busy host.
const BURST: u64 = SECOND / 50;

/// The most that one request moves.
const MAX_REQUEST_SIZE: u64 = 128 << 10;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
pub struct Limiter {
    requests: Rate,
    bytes: Rate,
    read_bytes: Rate,
    write_bytes: Rate,
    changed: Notify,
}

#[derive(Default)]
struct Rate {
    per_second: AtomicU64,
    /// Nanoseconds from [`EPOCH`].
    free_from: AtomicU64,
}

impl Rate {
    /// The moment at which the next request may pass.
    fn next_free(&self) -> u64 {
        match self.per_second.load(Relaxed) {
            0 => 0,
            _ => self.free_from.load(Relaxed),
        }
    }

    /// Returns the moment at which `amount` may pass.
    fn reserve(&self, amount: u64, now: u64) -> u64 {
        let Some(cost) = (amount * SECOND).checked_div(self.per_second.load(Relaxed)) else {
            return 0;
        };
        let start = |free_from: u64| free_from.max(now.saturating_sub(BURST));
        start(self.free_from.update(Relaxed, Relaxed, |free_from| {
            start(free_from).saturating_add(cost)
        }))
    }
}

impl Limiter {
    /// Requests that are waiting queue again under the new limits.
    pub fn set(&self, limits: Limits) {
        let wanted = [
            limits.requests,
            limits.bytes,
            limits.read_bytes,
            limits.write_bytes,
        ];
        let rates = self.rates();
        if rates.map(|rate| rate.per_second.load(Relaxed)) != wanted {
            for (rate, per_second) in rates.into_iter().zip(wanted) {
                rate.per_second.store(per_second, Relaxed);
                rate.free_from.store(0, Relaxed);
            }
            self.changed.notify_waiters();
        }
    }

    pub fn is_set(&self) -> bool {
        self.rates()
            .iter()
            .any(|rate| rate.per_second.load(Relaxed) > 0)
    }

    /// How many of the largest requests pass in a second, under the tightest limit.
    pub fn requests_per_second(&self) -> Option<u64> {
        let costs = [1, MAX_REQUEST_SIZE, MAX_REQUEST_SIZE, MAX_REQUEST_SIZE];
        let rates = self.rates().map(|rate| rate.per_second.load(Relaxed));
        let set = rates.into_iter().zip(costs).filter(|(rate, _)| *rate > 0);
        set.map(|(per_second, cost)| per_second / cost).min()
    }

    pub fn is_free(&self, direction: Direction, now: Instant) -> bool {
        self.next_free(direction) <= nanoseconds(now)
    }

    pub fn charge(&self, direction: Direction, bytes: u64, now: Instant) {
        self.reserve(direction, bytes, nanoseconds(now));
    }

    /// A request whose turn would come after its `deadline` passes then, and is not counted. The
    /// debt would otherwise grow for as long as clients queue more than the limit lets through.
    pub async fn throttle(&self, direction: Direction, bytes: u64, deadline: Instant) {
        loop {
            let changed = self.changed.notified();
            let (now, deadline) = (nanoseconds(Instant::now()), nanoseconds(deadline));
            let turn = match self.next_free(direction) {
                turn if turn > deadline => deadline,
                _ => self.reserve(direction, bytes, now),
            };
            let wait = turn.min(deadline).saturating_sub(now);
            if wait == 0 {
                return;
            }
            tokio::select! {
                biased;
                () = reactor::sleep(Duration::from_nanos(wait)) => return,
                () = changed => {}
            }
        }
    }

    fn next_free(&self, direction: Direction) -> u64 {
        let rates = [&self.requests, &self.bytes, self.one_way(direction)];
        rates.map(Rate::next_free).into_iter().fold(0, u64::max)
    }

    fn reserve(&self, direction: Direction, bytes: u64, now: u64) -> u64 {
        self.requests
            .reserve(1, now)
            .max(self.bytes.reserve(bytes, now))
            .max(self.one_way(direction).reserve(bytes, now))
    }

    fn rates(&self) -> [&Rate; 4] {
        [
            &self.requests,
            &self.bytes,
            &self.read_bytes,
            &self.write_bytes,
        ]
    }

    fn one_way(&self, direction: Direction) -> &Rate {
        match direction {
            Direction::Read => &self.read_bytes,
            Direction::Write => &self.write_bytes,
        }
    }
}

fn nanoseconds(moment: Instant) -> u64 {
    u64::try_from(moment.saturating_duration_since(*EPOCH).as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 100 * SECOND;

    fn limiter(limits: Limits) -> Limiter {
        let limiter = Limiter::default();
        limiter.set(limits);
        limiter
    }

    fn passed_within_a_second(limiter: &Limiter, direction: Direction, bytes: u64) -> usize {
        (0..100_000)
            .take_while(|_| limiter.reserve(direction, bytes, NOW) < NOW + SECOND)
            .count()
    }

    #[test]
    fn the_tightest_limit_sets_the_pace_and_idle_time_buys_only_a_short_burst() {
        let limits = Limits {
            requests: 1000,
            bytes: 0,
            read_bytes: 100 * 4096,
            write_bytes: 0,
        };
        assert_eq!(
            passed_within_a_second(&limiter(limits), Direction::Write, 4096),
            1020
        );
        assert_eq!(
            passed_within_a_second(&limiter(limits), Direction::Read, 4096),
            102
        );
        assert_eq!(
            passed_within_a_second(&limiter(Limits::default()), Direction::Read, 4096),
            100_000
        );
    }

    #[test]
    fn reads_and_writes_share_the_common_limit() {
        let limiter = limiter(Limits {
            bytes: 100 * 4096,
            ..Limits::default()
        });
        assert_eq!(passed_within_a_second(&limiter, Direction::Read, 4096), 102);
        assert_eq!(passed_within_a_second(&limiter, Direction::Write, 4096), 0);
    }

    #[test]
    fn a_new_limit_forgets_the_queue_and_the_same_one_does_not() {
        let slow = Limits {
            requests: 50,
            ..Limits::default()
        };
        let limiter = limiter(slow);
        assert_eq!(passed_within_a_second(&limiter, Direction::Read, 4096), 51);
        limiter.set(slow);
        assert_eq!(passed_within_a_second(&limiter, Direction::Read, 4096), 0);
        limiter.set(Limits {
            requests: 100,
            ..slow
        });
        assert_eq!(passed_within_a_second(&limiter, Direction::Read, 4096), 102);
    }
}
