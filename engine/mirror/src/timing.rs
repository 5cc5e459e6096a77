//! Time, and the timeouts of the rules.

use std::time::Duration;

use crate::guard::Guard;

/// A reading of the host's monotonic clock. The clock must advance while the process is stopped.
pub type Timestamp = Duration;

/// All nodes of a volume must agree on `lease`. The rest only affects how soon I/O resumes.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
    /// How long a reply that needs no drive may take.
    pub reply_timeout: Duration,
    /// How long a drive may take.
    pub drive_timeout: Duration,
    /// How long a leg may be down before the head requests that it be dropped.
    pub drop_after: Duration,
    /// How long a region stays dirty after a write, at least.
    pub clear_delay: Duration,
}

impl Timing {
    /// How long the head relies on a lease. This is safe while no clock is an eighth faster than
    /// another.
    pub(crate) fn lease_for_head(&self) -> Duration {
        if Guard::AllowForDrift.is_on() {
            self.lease * 7 / 8
        } else {
            self.lease
        }
    }

    pub(crate) fn renewal(&self) -> Duration {
        self.lease / 3
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            lease: Duration::from_millis(1500),
            reply_timeout: Duration::from_millis(500),
            drive_timeout: Duration::from_secs(10),
            drop_after: Duration::from_millis(1500),
            clear_delay: Duration::from_secs(5),
        }
    }
}
