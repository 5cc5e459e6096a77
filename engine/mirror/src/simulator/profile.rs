//! What kind of history a seed gets. Each leaves out some faults and is dense in others, which finds
//! more than an even mix does.

use std::time::Duration;

use fastrand::Rng;

use super::faults::{self, Trouble};
use crate::Timing;

#[derive(Clone, Debug)]
pub struct Profile {
    pub legs: usize,
    pub timing: Timing,
    pub tick: Duration,
    pub storm: Duration,
    /// The longest usual time for a message, or for a step on a drive.
    pub hop: Duration,
    /// Shares of the messages between hosts, and of steps on drives.
    pub lost: f64,
    pub late: f64,
    pub slow: f64,
    pub failing: f64,
    /// How far a clock may be from true, in thousandths.
    pub drift: u32,
    /// The longest time between two troubles, that one lasts, and between a client's requests.
    pub respite: Duration,
    pub outage: Duration,
    pub thinking: Duration,
    pub troubles: Vec<Trouble>,
    pub blocks: usize,
    pub flushes: f64,
    /// Whether heads are told to tidy and to yield, and reads pass them by where they may.
    pub meddling: bool,
    /// Whether the controller keeps witnesses, and its record may go back in time.
    pub restores: bool,
}

impl Profile {
    pub fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let mut millis = |choices: &[u64]| Duration::from_millis(*random.choice(choices).unwrap());
        let timing = Timing {
            lease: millis(&[300, 600, 1500]),
            answer: millis(&[100, 250, 500]),
            drive: millis(&[150, 600]),
            patience: millis(&[10, 200, 1500]),
            sweep: millis(&[10, 100, 1000]),
        };
        let (hop, respite) = (millis(&[2, 15]), millis(&[100, 400, 1500]));
        let (outage, thinking) = (millis(&[20, 300, 2000]), millis(&[30, 150, 600]));
        let restores = seed % 7 == 6;
        let mut share = |choices: &[f64]| *random.choice(choices).unwrap();
        Self {
            timing,
            tick: timing.answer.min(timing.lease / 6) / 2,
            storm: Duration::from_secs(4),
            hop,
            lost: share(&[0.0, 0.0, 0.005, 0.04]),
            late: share(&[0.0, 0.01, 0.06]),
            slow: share(&[0.0, 0.01, 0.06]),
            failing: share(&[0.0, 0.0, 0.03]),
            flushes: share(&[0.0, 0.05, 0.3]),
            respite,
            outage,
            thinking,
            drift: if random.bool() { 55 } else { 0 },
            legs: random.usize(2..=3),
            troubles: faults::ALL
                .into_iter()
                .filter(|_| random.u8(..5) < 2)
                .chain(
                    restores
                        .then_some([Trouble::Restore; 2])
                        .into_iter()
                        .flatten(),
                )
                .collect(),
            blocks: random.usize(1..=super::drive::BLOCKS),
            meddling: seed % 7 == 2,
            restores,
        }
    }

    /// The default timing, and no trouble but what a story makes.
    pub fn quiet(legs: usize) -> Self {
        Self {
            legs,
            timing: Timing::default(),
            tick: Duration::from_millis(50),
            storm: Duration::ZERO,
            hop: Duration::from_millis(1),
            lost: 0.0,
            late: 0.0,
            slow: 0.0,
            failing: 0.0,
            drift: 0,
            respite: Duration::ZERO,
            outage: Duration::ZERO,
            thinking: Duration::from_millis(10),
            troubles: Vec::new(),
            blocks: 2,
            flushes: 0.0,
            meddling: false,
            restores: false,
        }
    }
}
