//! The memory that a sidecar needs.

const MIB: u64 = 1 << 20;

const BASE: u64 = 192 * MIB;
const PER_REACTOR: u64 = 48 * MIB;
const PER_VOLUME: u64 = 8 * MIB;
const PER_DRIVE: u64 = 4 * MIB;
/// Connections draw on the buffers that `BASE` and `PER_REACTOR` pay for.
const PER_CONNECTION: u64 = 0;

/// The most that a node will carry at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub reactors: u32,
    pub volumes: u32,
    pub drives: u32,
    pub connections: u32,
}

impl Workload {
    pub fn bytes(self) -> u64 {
        let parts = [
            (self.reactors, PER_REACTOR),
            (self.volumes, PER_VOLUME),
            (self.drives, PER_DRIVE),
            (self.connections, PER_CONNECTION),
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
            drives: 1,
            connections: volumes,
        };
        assert!(node(1).bytes() <= 512 * MIB);
        assert!(node(75).bytes() <= 1024 * MIB);
    }
}
