//! Unmounting and disconnecting a volume in bounded time, although its I/O would wait for ever.

use std::thread;
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::{Device, Error, Mount, Result, disconnect, is_attached, is_reachable, mounts, records};

/// Long enough for a node's restart or a mirror's failover.
const OUTAGE_LIMIT: Duration = Duration::from_secs(20);
/// A node whose drive hangs takes each new connection, which the kernel drops when its I/O times out.
const MAX_OUTAGES: u32 = 3;
/// For programs to close their files once their I/O has failed.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

/// Unmounts the volume everywhere, and disconnects it unless something still holds it. If it does not
/// answer meanwhile, all its I/O is failed.
pub fn detach(volume: Uuid) -> Result<()> {
    let mut outages = Outages::up_to(OUTAGE_LIMIT);
    let (gave_up, mut freed) = outages.during(volume, || free(volume));
    // A program that waits for I/O cannot be stopped, so it would hold the volume for ever.
    let is_stuck = || freed.is_err() && is_attached(volume) && !is_reachable(volume);
    let gave_up = gave_up? || outages.watch(volume, is_stuck)?;
    let deadline = Instant::now() + CLOSE_LIMIT;
    while freed.is_err() && !is_attached(volume) && Instant::now() < deadline {
        thread::sleep(POLL);
        freed = free(volume);
    }
    match (freed, gave_up) {
        (Err(error), true) => return Err(Error::FailedAndHeld(error.into())),
        (freed, _) => freed?,
    }
    disconnect(volume)?;
    records::forget(volume)?;
    match gave_up {
        true => Err(Error::WritesLost),
        false => Ok(()),
    }
}

/// Does `work`, and fails all I/O of the volume if it stays unreachable for `limit` meanwhile. Also
/// says whether it came to that.
pub fn with_outage_limit<T: Send>(
    volume: Uuid,
    limit: Duration,
    work: impl FnOnce() -> T + Send,
) -> Result<(T, bool)> {
    let (gave_up, outcome) = Outages::up_to(limit).during(volume, work);
    Ok((outcome, gave_up?))
}

fn free(volume: Uuid) -> Result<()> {
    let (device, former) = (Device::find(volume), records::device_numbers(volume));
    mounts::unmount_each(|mount: &Mount| {
        let is_present = device.as_ref().is_some_and(|it| mount.shows(it));
        !mount.is_device
            && (is_present || mount.has_lost_device() && former.contains(&mount.number))
    })?;
    Device::find(volume).map_or(Ok(()), |device| device.require_unused())
}

struct Outages {
    limit: Duration,
    count: u32,
    /// When the present one began.
    since: Option<Instant>,
}

impl Outages {
    fn up_to(limit: Duration) -> Self {
        Self {
            limit,
            count: 0,
            since: None,
        }
    }

    fn during<T: Send>(
        &mut self,
        volume: Uuid,
        work: impl FnOnce() -> T + Send,
    ) -> (Result<bool>, T) {
        thread::scope(|scope| {
            let work = scope.spawn(work);
            let gave_up = self.watch(volume, || !work.is_finished());
            let outcome = work.join();
            (
                gave_up,
                outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        })
    }

    /// Says whether it gave up on the volume, and disconnected it.
    fn watch(&mut self, volume: Uuid, is_waiting: impl Fn() -> bool) -> Result<bool> {
        while is_waiting() {
            let is_down = is_attached(volume) && !is_reachable(volume);
            if self.exceed_limit(is_down, Instant::now()) {
                return disconnect(volume).map(|()| true);
            }
            thread::sleep(POLL);
        }
        Ok(false)
    }

    fn exceed_limit(&mut self, is_down: bool, now: Instant) -> bool {
        self.count += u32::from(is_down && self.since.is_none());
        self.since = is_down.then(|| self.since.unwrap_or(now));
        (self.since).is_some_and(|since| now - since >= self.limit || self.count > MAX_OUTAGES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When it gives up, if the volume is out during these milliseconds of an hour.
    fn end(is_down: impl Fn(u64) -> bool) -> Option<u64> {
        let (start, mut outages) = (Instant::now(), Outages::up_to(OUTAGE_LIMIT));
        let mut times = (0..3_600_000).step_by(50);
        times.find(|&it| outages.exceed_limit(is_down(it), start + Duration::from_millis(it)))
    }

    #[test]
    fn a_slow_volume_and_short_outages_are_waited_for() {
        assert_eq!(end(|_| false), None);
        assert_eq!(end(|time| time < 20_000), None);
        assert_eq!(end(|time| time < 90_000 && time % 30_000 < 19_000), None);
    }

    #[test]
    fn a_long_outage_or_one_too_many_ends_the_wait() {
        assert_eq!(end(|time| time <= 20_000), Some(20_000));
        assert_eq!(end(|time| time % 30_000 < 1_000), Some(90_000));
    }
}
