//! What a volume may read as.
//!
//! Writes go only to a few blocks of each cluster. The others matter too: they must stay zeros.

use std::collections::BTreeMap;
use std::ops::Range;

use davit_tests::{BLOCK, Initiator, MIB, Status};

/// Names one write. 0 is zeros.
pub type Stamp = u64;

pub const BLOCKS_PER_CLUSTER: usize = MIB / BLOCK;

/// Runs of blocks that are read back, from a cluster's start.
const WATCHED: [Range<usize>; 3] = [0..4, 100..103, 252..256];

/// For each block that was ever written, the stamps that it may have, the newest last. The first
/// is durable.
#[derive(Clone, Default)]
pub struct Content(BTreeMap<usize, Vec<Stamp>>);

pub fn bytes(stamp: Stamp, blocks: Range<usize>) -> Vec<u8> {
    let block = |block: usize| {
        if stamp == 0 {
            vec![0; BLOCK]
        } else {
            [stamp, block as u64]
                .map(u64::to_le_bytes)
                .concat()
                .repeat(BLOCK / 16)
        }
    };
    blocks.map(block).collect::<Vec<_>>().concat()
}

impl Content {
    /// The change was sent. Whether it happened is known only once it is flushed or read.
    pub fn attempt(&mut self, blocks: Range<usize>, stamp: Stamp) {
        if stamp != 0 {
            for block in blocks.clone() {
                self.0.entry(block).or_insert(vec![0]);
            }
        }
        self.0
            .range_mut(blocks)
            .for_each(|(_, stamps)| stamps.push(stamp));
    }

    pub fn flushed(&mut self, blocks: Range<usize>) {
        self.0
            .range_mut(blocks)
            .for_each(|(_, stamps)| drop(stamps.drain(..stamps.len() - 1)));
    }

    /// The content if everything that was sent has happened.
    pub fn newest(&self) -> Self {
        let mut newest = self.clone();
        newest.flushed(0..usize::MAX);
        newest
    }

    #[track_caller]
    pub fn check(&mut self, client: &mut Initiator, cluster: usize) -> Result<(), Status> {
        self.matches(client, cluster).map(Result::unwrap)
    }

    /// Reads the watched blocks of a cluster, and takes them as the truth if they are allowed.
    pub fn matches(
        &mut self,
        client: &mut Initiator,
        cluster: usize,
    ) -> Result<Result<(), String>, Status> {
        let first = cluster * BLOCKS_PER_CLUSTER;
        for run in WATCHED {
            let data = client.read((first + run.start) * BLOCK, run.len() * BLOCK)?;
            for (block, found) in (first + run.start..).zip(data.chunks(BLOCK)) {
                let stamp = u64::from_le_bytes(found[..8].try_into().unwrap());
                let allowed = self.0.entry(block).or_insert(vec![0]);
                if !allowed.contains(&stamp) || found != bytes(stamp, block..block + 1) {
                    return Ok(Err(format!(
                        "block {block} starts with {stamp:#x}; it should be one of {allowed:x?}"
                    )));
                }
                *allowed = vec![stamp];
            }
        }
        Ok(Ok(()))
    }
}
