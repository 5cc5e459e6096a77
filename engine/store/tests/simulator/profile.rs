//! What kind of history a seed has. Each has only some faults, so that rare ones are not drowned.

use std::ops::Range;
use std::time::Duration;

use davit_store::{BLOCKS_PER_LEAF, Geometry, MAX_BLOCKS, Settings};
use fastrand::Rng;

/// The first block of the free map's second leaf.
const GROUP: u64 = 32768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process is killed. The drive's cache and the tail stay.
    Kill,
    PowerCut,
    /// The drive loses its cache, and the host stays up.
    Reseat,
    /// The drive goes to the other host, and each host keeps its own tail.
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Rot,
    Unreadable,
    /// The block gets another's content.
    Misdirected,
    /// Both copies of a log page rot, which is more than the store promises to survive.
    LogPage,
    /// So is this: neither copy of the log's last page can be read.
    LastLogPage,
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub geometry: Geometry,
    pub settings: Settings,
    /// What the drive may grow by.
    pub growth: Range<u64>,
    /// The first blocks of the stretches that clients use, each within one leaf.
    pub stretches: Vec<u64>,
    pub stretch: u64,
    pub imported_chunks: u64,
    pub has_cache: bool,
    /// For a sparse file, how many blocks its file system has.
    pub backing: Option<usize>,
    pub crashes: Vec<Crash>,
    /// The most steps between crashes.
    pub uptime: u64,
    pub damage: Option<Damage>,
    /// These are in thousandths: of requests, of cached writes, of commands, and of clients' steps.
    pub errors: u32,
    pub slow_requests: u32,
    /// Such a read outlasts several checkpoints.
    pub stalled_reads: u32,
    pub kept_writes: u32,
    pub long_records: u32,
    pub flushes: u32,
    pub trims: u32,
    pub pauses: u32,
    pub clients: usize,
    pub steps: u64,
    pub command_pause: u64,
    pub lands_late: bool,
}

impl Profile {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let imported_chunks = one_of(random, [0, 0, 0, 0, 0, 0, 0, 0, 1, 2]);
        let largest_write = one_of(random, [2, 8, 8, 20]);
        let blocks = 3 * largest_write + one_of(random, [300, 350, 450, 700, 1500]);
        let start = one_of(
            random,
            [128, 128, GROUP - 192 - imported_chunks * BLOCKS_PER_LEAF],
        );
        let end = start + imported_chunks * BLOCKS_PER_LEAF + blocks;
        let last_leaf = MAX_BLOCKS / BLOCKS_PER_LEAF - 1;
        let mut leaves = vec![0, 1, 2, 127, 128, 1 << 14, 1 << 21, last_leaf];
        random.shuffle(&mut leaves);
        let stretch = largest_write + random.u64(..24);
        let first_block = |leaf| leaf * BLOCKS_PER_LEAF + 60;
        let all_crashes = [Crash::Kill, Crash::PowerCut, Crash::Reseat, Crash::Move];
        let kinds = [(); 2].map(|()| one_of(random, all_crashes));
        let damages = [
            Damage::Rot,
            Damage::Unreadable,
            Damage::Misdirected,
            Damage::LogPage,
            Damage::LastLogPage,
        ];
        Self {
            geometry: Geometry {
                roots: [1, 9],
                log: 16..80,
                areas: Vec::from_iter(Some(start..end)),
            },
            settings: Settings {
                largest_write,
                cache_pages: one_of(random, [1, 6, 200]),
                change_memory: one_of(random, [2000, 8000, 1 << 20]),
                unflushed_writes: one_of(random, [4, 30, 1000]),
                deletion_leaves: one_of(random, [1, 1, 6, 1000]),
                quiet: Duration::from_micros(one_of(random, [500, 5000, 100_000])),
                pause: Duration::from_micros(one_of(random, [0, 1, 5])),
            },
            growth: end + 40..end + one_of(random, [40, 40, 40, 300]),
            stretches: leaves
                .into_iter()
                .take(random.usize(1..6))
                .map(first_block)
                .collect(),
            stretch,
            imported_chunks,
            has_cache: random.u8(..5) > 0,
            backing: (imported_chunks == 0 && random.u8(..4) == 0).then(|| random.usize(400..700)),
            crashes: (0..random.u8(..7)).map(|_| one_of(random, kinds)).collect(),
            uptime: one_of(random, [150, 600, 2000]),
            damage: (random.u8(..3) == 0).then(|| one_of(random, damages)),
            errors: one_of(random, [0, 0, 0, 3]),
            slow_requests: one_of(random, [0, 10, 60]),
            stalled_reads: one_of(random, [0, 0, 0, 20]),
            kept_writes: one_of(random, [0, 300, 700, 950]),
            long_records: one_of(random, [0, 20, 500]),
            flushes: one_of(random, [0, 50, 400]),
            trims: one_of(random, [10, 100]),
            pauses: one_of(random, [0, 30]),
            clients: random.usize(1..6),
            steps: one_of(random, [40, 150, 300]),
            command_pause: one_of(random, [100, 600, 4000]),
            lands_late: false,
        }
    }
}

fn one_of<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}
