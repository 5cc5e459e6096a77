//! Random writes, and what each block may hold afterwards.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use davit_tests::{BLOCK, Initiator, Status, Volume, noise};
use fastrand::Rng;

const BLOCKS: usize = 128;
/// The blocks are spread over the volume, so that some writes must take new space.
const STRIDE: usize = 16 * BLOCK;

pub struct Writer {
    volume: Volume,
    /// For each block, the last write that was made durable and all that were sent since.
    possible: Vec<Vec<u64>>,
    sent: u64,
    flushed: usize,
}

fn content(write: u64) -> Vec<u8> {
    match write {
        0 => vec![0; BLOCK],
        write => noise(write, BLOCK),
    }
}

impl Writer {
    pub fn new(volume: Volume) -> Self {
        Self {
            volume,
            possible: vec![vec![0]; BLOCKS],
            sent: 0,
            flushed: 0,
        }
    }

    /// Writes until the round is over or the sidecar goes.
    pub fn run(&mut self, mut rng: Rng, over: &AtomicBool) {
        let Ok(mut client) = Initiator::connect_as(&self.volume, "nqn.2026-12.internal.davit:soak")
        else {
            return;
        };
        while !over.load(Ordering::Relaxed) && self.write_some(&mut client, &mut rng).is_ok() {}
    }

    fn write_some(&mut self, client: &mut Initiator, rng: &mut Rng) -> Result<(), Status> {
        let blocks: Vec<_> = (0..rng.u8(1..8)).map(|_| rng.usize(..BLOCKS)).collect();
        for &block in &blocks {
            self.sent += 1;
            self.possible[block].push(self.sent);
            client.write(block * STRIDE, &content(self.sent))?;
        }
        client.flush()?;
        self.flushed += blocks.len();
        for block in blocks {
            let writes = &mut self.possible[block];
            writes.drain(..writes.len() - 1);
        }
        Ok(())
    }

    pub fn verify(&self) {
        let mut client = Initiator::connect(&self.volume);
        for (block, writes) in self.possible.iter().enumerate() {
            let found = client.read(block * STRIDE, BLOCK).unwrap();
            let is_known = writes.iter().any(|write| content(*write) == found);
            assert!(
                is_known,
                "block {block} holds none of the writes {writes:?}"
            );
        }
    }
}

impl fmt::Display for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} writes flushed", self.flushed, self.sent)
    }
}
