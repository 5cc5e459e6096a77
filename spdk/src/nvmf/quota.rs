//! Shares one reactor's buffers of one size among volumes, and a volume's among its queues.
//!
//! The more is taken, the less each may hold. So a client alone has all that it needs, and any
//! number that never give theirs back leave some for the next.

#[derive(Clone, Copy, Default)]
pub struct Quota {
    free: u32,
    /// Only for volumes that hold none.
    reserve: u32,
}

impl Quota {
    pub fn new(buffers: u32, volumes: u32) -> Self {
        Self {
            free: buffers,
            // Queues without a volume count as one more.
            reserve: (volumes + 1).min(buffers / 4),
        }
    }

    /// Whether a queue may have another, given what it and its whole volume hold.
    pub fn allows(self, volume: u32, queue: u32) -> bool {
        self.free > 0 && (volume == 0 || volume + queue + self.reserve < self.free)
    }

    pub fn take(&mut self) {
        self.free -= 1;
    }

    pub fn give_back(&mut self) {
        self.free += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(quota: &mut Quota, volume: &mut u32) -> u32 {
        let mut queue = 0;
        while queue < 128 && quota.allows(*volume, queue) {
            quota.take();
            (*volume, queue) = (*volume + 1, queue + 1);
        }
        queue
    }

    #[test]
    fn a_queue_alone_is_filled_and_stalled_queues_leave_some_for_every_volume() {
        let mut quota = Quota::new(1108, 75);
        let mut volumes = [0; 76];
        assert_eq!(take_all(&mut quota, &mut volumes[0]), 128);
        for volume in &mut volumes {
            for _ in 0..1200 {
                take_all(&mut quota, volume);
            }
            assert!(*volume > 0);
        }
    }
}
