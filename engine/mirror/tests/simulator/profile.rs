//! What kind of history a seed gets. Each leaves out some faults and is dense in others, which finds
//! more than an even mix does.

use std::time::Duration;

use davit_mirror::Timing;
use fastrand::Rng;
use jiff::SignedDuration;

use crate::drive::BLOCKS;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash,
    PowerCut,
    Blackout,
    LostJournal,
    Pause,
    OneWayPartition,
    Partition,
    Isolation,
    FullDrive,
    DeadDrive,
    BadBlock,
    ControllerDown,
    Handover,
    /// The head is cut off and replaced at once, while its leases are fresh.
    ForcedFailover,
    Move,
    Growth,
    Snapshot,
    /// The controller gets an earlier status back.
    Restore,
}

/// Apart from [`Fault::Restore`].
const RANDOM_FAULTS: [Fault; 17] = {
    use Fault::*;
    [
        Crash,
        PowerCut,
        Blackout,
        LostJournal,
        Pause,
        OneWayPartition,
        Partition,
        Isolation,
        FullDrive,
        DeadDrive,
        BadBlock,
        ControllerDown,
        Handover,
        ForcedFailover,
        Move,
        Growth,
        Snapshot,
    ]
};

#[derive(Clone, Debug)]
pub struct Profile {
    pub legs: usize,
    pub timing: Timing,
    pub tick: Duration,
    pub rebuild_after: SignedDuration,
    pub fault_phase: Duration,
    /// The longest usual time for a message, or for a step on a drive.
    pub latency: Duration,
    /// Shares of the messages between hosts, and of steps on drives.
    pub lost: f64,
    pub late: f64,
    pub slow: f64,
    pub failing: f64,
    /// How far a clock may be from true, in thousandths.
    pub drift: u32,
    /// The longest time between two faults, that a fault lasts, and between a client's requests.
    pub fault_interval: Duration,
    pub outage: Duration,
    pub think_time: Duration,
    pub faults: Vec<Fault>,
    pub blocks: usize,
    pub flushes: f64,
    /// Whether heads are told to clear bits and to throttle, and reads bypass them where they may.
    pub has_sidecar_shortcuts: bool,
    /// Whether the controller keeps witnesses, and its membership may go back in time.
    pub restores: bool,
}

impl Profile {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let mut millis = |choices: &[u64]| Duration::from_millis(*random.choice(choices).unwrap());
        let timing = Timing {
            lease: millis(&[300, 600, 1500]),
            reply_timeout: millis(&[100, 250, 500]),
            drive_timeout: millis(&[150, 600]),
            drop_after: millis(&[10, 200, 1500]),
            clear_delay: millis(&[10, 100, 1000]),
        };
        let (latency, fault_interval) = (millis(&[2, 15]), millis(&[100, 400, 1500]));
        let (outage, think_time) = (millis(&[20, 300, 2000]), millis(&[30, 150, 600]));
        let restores = seed % 7 == 6;
        let mut share = |choices: &[f64]| *random.choice(choices).unwrap();
        Self {
            timing,
            tick: timing.reply_timeout.min(timing.lease / 6) / 2,
            rebuild_after: SignedDuration::from_secs(if seed.is_multiple_of(5) { 1 } else { 600 }),
            fault_phase: Duration::from_secs(4),
            latency,
            lost: share(&[0.0, 0.0, 0.005, 0.04]),
            late: share(&[0.0, 0.01, 0.06]),
            slow: share(&[0.0, 0.01, 0.06]),
            failing: share(&[0.0, 0.0, 0.03]),
            flushes: share(&[0.0, 0.05, 0.3]),
            fault_interval,
            outage,
            think_time,
            drift: if random.bool() { 55 } else { 0 },
            legs: random.usize(2..=3),
            faults: RANDOM_FAULTS
                .into_iter()
                .filter(|_| random.u8(..5) < 2)
                .chain(
                    restores
                        .then_some([Fault::Restore; 2])
                        .into_iter()
                        .flatten(),
                )
                .collect(),
            blocks: random.usize(1..=BLOCKS),
            has_sidecar_shortcuts: seed % 7 == 2,
            restores,
        }
    }

    /// The default timing, and no faults but those of a scenario.
    pub fn quiet(legs: usize) -> Self {
        Self {
            legs,
            timing: Timing::default(),
            tick: Duration::from_millis(50),
            rebuild_after: SignedDuration::from_mins(10),
            fault_phase: Duration::ZERO,
            latency: Duration::from_millis(1),
            lost: 0.0,
            late: 0.0,
            slow: 0.0,
            failing: 0.0,
            drift: 0,
            fault_interval: Duration::ZERO,
            outage: Duration::ZERO,
            think_time: Duration::from_millis(10),
            faults: Vec::new(),
            blocks: 2,
            flushes: 0.0,
            has_sidecar_shortcuts: false,
            restores: false,
        }
    }
}
