//! Where each cluster of a volume lies. The main reactor writes it, and all read it without a lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Each segment is twice the size of the one before, so the map grows without moving.
const FIRST_SEGMENT: u64 = 1024;
const SEGMENTS: usize = 16;

const INHERITED: u32 = 1 << 31;

/// A cluster of the blobstore. The first holds metadata, so 0 is never a volume's.
pub type Place = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cluster {
    /// It takes no space and reads as zeros.
    Empty,
    Own(Place),
    /// A snapshot's, so it is copied before it is written.
    Inherited(Place),
}

#[derive(Default)]
pub struct ClusterMap([OnceLock<Box<[AtomicU32]>>; SEGMENTS]);

impl ClusterMap {
    pub fn get(&self, cluster: u64) -> Cluster {
        let (segment, index) = locate(cluster);
        let entry = self
            .0
            .get(segment)
            .and_then(OnceLock::get)
            .map(|entries| &entries[index]);
        match entry.map_or(0, |entry| entry.load(Ordering::SeqCst)) {
            0 => Cluster::Empty,
            bits if bits & INHERITED == 0 => Cluster::Own(bits.into()),
            bits => Cluster::Inherited((bits & !INHERITED).into()),
        }
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "the largest drive has 2^28 clusters"
    )]
    pub fn set(&self, cluster: u64, state: Cluster) {
        let bits = match state {
            Cluster::Empty if self.get(cluster) == Cluster::Empty => return,
            Cluster::Empty => 0,
            Cluster::Own(place) => place as u32,
            Cluster::Inherited(place) => place as u32 | INHERITED,
        };
        let (segment, index) = locate(cluster);
        let blank = || {
            (0..FIRST_SEGMENT << segment)
                .map(|_| AtomicU32::new(0))
                .collect()
        };
        self.0[segment].get_or_init(blank)[index].store(bits, Ordering::SeqCst);
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the sidecar is 64-bit")]
fn locate(cluster: u64) -> (usize, usize) {
    let segment = (cluster / FIRST_SEGMENT + 1).ilog2();
    let first = (FIRST_SEGMENT << segment) - FIRST_SEGMENT;
    (segment as usize, (cluster - first) as usize)
}

#[cfg(test)]
mod tests {
    use davit_format::{CLUSTER_SIZE, MAX_DRIVE_SIZE};
    use davit_types::MAX_VOLUME_SIZE;

    use super::*;

    #[test]
    fn clusters_on_both_sides_of_a_segment_edge_keep_their_own_state() {
        let map = ClusterMap::default();
        let last_place = MAX_DRIVE_SIZE / CLUSTER_SIZE;
        let states = [
            (0, Cluster::Own(7)),
            (1023, Cluster::Inherited(last_place)),
            (1024, Cluster::Own(last_place)),
            (3071, Cluster::Empty),
            (3072, Cluster::Inherited(1)),
        ];
        states
            .iter()
            .for_each(|(cluster, state)| map.set(*cluster, *state));
        states
            .iter()
            .for_each(|(cluster, state)| assert_eq!(map.get(*cluster), *state));
        map.set(0, Cluster::Empty);
        assert_eq!(map.get(0), Cluster::Empty);
        assert_eq!(map.get(1 << 40), Cluster::Empty);
    }

    #[test]
    fn the_largest_volume_fits() {
        assert!(locate(MAX_VOLUME_SIZE / CLUSTER_SIZE).0 < SEGMENTS);
    }
}
