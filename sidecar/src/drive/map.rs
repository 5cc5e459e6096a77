//! Where each chunk of a volume lies. The main reactor writes the map, and all read it without a
//! lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Each segment is twice the size of the one before, so the map grows without moving.
const FIRST_SEGMENT: u64 = 1024;
const SEGMENTS: usize = 16;

const INHERITED: u32 = 1 << 31;

/// A chunk's number in the blobstore. The first holds metadata, so 0 is never a volume's.
pub type PhysicalChunk = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunk {
    /// The chunk takes no space and reads as zeros.
    Empty,
    Own(PhysicalChunk),
    /// A snapshot's chunk, which is copied before it is written.
    Inherited(PhysicalChunk),
}

#[derive(Default)]
pub struct ChunkMap([OnceLock<Box<[AtomicU32]>>; SEGMENTS]);

impl ChunkMap {
    pub fn get(&self, chunk: u64) -> Chunk {
        let (segment, index) = locate(chunk);
        let entry = self
            .0
            .get(segment)
            .and_then(OnceLock::get)
            .map(|entries| &entries[index]);
        match entry.map_or(0, |entry| entry.load(Ordering::SeqCst)) {
            0 => Chunk::Empty,
            bits if bits & INHERITED == 0 => Chunk::Own(bits.into()),
            bits => Chunk::Inherited((bits & !INHERITED).into()),
        }
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "the largest drive has 2^28 chunks"
    )]
    pub fn set(&self, chunk: u64, state: Chunk) {
        let bits = match state {
            Chunk::Empty if self.get(chunk) == Chunk::Empty => return,
            Chunk::Empty => 0,
            Chunk::Own(physical) => physical as u32,
            Chunk::Inherited(physical) => physical as u32 | INHERITED,
        };
        let (segment, index) = locate(chunk);
        let blank = || {
            (0..FIRST_SEGMENT << segment)
                .map(|_| AtomicU32::new(0))
                .collect()
        };
        self.0[segment].get_or_init(blank)[index].store(bits, Ordering::SeqCst);
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the sidecar is 64-bit")]
fn locate(chunk: u64) -> (usize, usize) {
    let segment = (chunk / FIRST_SEGMENT + 1).ilog2();
    let first = (FIRST_SEGMENT << segment) - FIRST_SEGMENT;
    (segment as usize, (chunk - first) as usize)
}

#[cfg(test)]
mod tests {
    use davit_format::{CHUNK_SIZE, MAX_DRIVE_SIZE};
    use davit_types::MAX_VOLUME_SIZE;

    use super::*;

    #[test]
    fn chunks_on_both_sides_of_a_segment_edge_keep_their_own_state() {
        let map = ChunkMap::default();
        let last_physical = MAX_DRIVE_SIZE / CHUNK_SIZE;
        let states = [
            (0, Chunk::Own(7)),
            (1023, Chunk::Inherited(last_physical)),
            (1024, Chunk::Own(last_physical)),
            (3071, Chunk::Empty),
            (3072, Chunk::Inherited(1)),
        ];
        states
            .iter()
            .for_each(|(chunk, state)| map.set(*chunk, *state));
        states
            .iter()
            .for_each(|(chunk, state)| assert_eq!(map.get(*chunk), *state));
        map.set(0, Chunk::Empty);
        assert_eq!(map.get(0), Chunk::Empty);
        assert_eq!(map.get(1 << 40), Chunk::Empty);
    }

    #[test]
    fn the_largest_volume_fits() {
        assert!(locate(MAX_VOLUME_SIZE / CHUNK_SIZE).0 < SEGMENTS);
    }
}
