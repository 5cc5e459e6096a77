//! The memory that a sidecar needs. `docs/reference/performance.md` has the measurements behind it.

const MIB: u64 = 1 << 20;

/// What is left of this and the other parts at the start is what loading a drive may take.
const BASE: u64 = 128 * MIB;
const PER_REACTOR: u64 = 32 * MIB;
const PER_DRIVE: u64 = 8 * MIB;
/// With all four of its I/O queues.
const PER_CONNECTION: u64 = 4 * MIB;
/// The sidecar's pools of I/O buffers grow by this for each of the first [`BUSY_VOLUMES`].
const BUFFERS_PER_VOLUME: u64 = 2 * MIB;
/// Each volume is given one connection, and this many a second.
const BUSY_VOLUMES: u32 = 75;

/// The most that a node will carry at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub reactors: u32,
    pub volumes: u32,
    pub drives: u32,
    /// The addresses beyond the first, to each of which every client connects.
    pub more_paths: u32,
}

impl Workload {
    pub fn bytes(self) -> u64 {
        let connections = PER_CONNECTION * (1 + u64::from(self.more_paths));
        let parts = [
            (self.reactors, PER_REACTOR),
            (self.drives, PER_DRIVE),
            (self.volumes, connections),
            (
                self.volumes.min(BUSY_VOLUMES),
                connections + BUFFERS_PER_VOLUME,
            ),
        ];
        parts
            .iter()
            .fold(BASE, |sum, &(count, each)| sum + u64::from(count) * each)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_fit_their_budgets() {
        let node = |volumes| Workload {
            reactors: 1,
            volumes,
            drives: 8,
            more_paths: 0,
        };
        assert!(node(1).bytes() <= 512 * MIB);
        assert!(node(75).bytes() <= 1024 * MIB);
        let two_paths = Workload {
            more_paths: 1,
            ..node(1)
        };
        assert_eq!(two_paths.bytes() - node(1).bytes(), 2 * PER_CONNECTION);
    }
}
