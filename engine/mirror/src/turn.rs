//! Time, and what every rule has at hand while one event is handled.

use std::time::Duration;

use crate::guard::Guard;
use crate::{Effect, Message, NodeId, ToHead, ToLeg, Token};

/// A reading of the host's monotonic clock. It must go on while the process is stopped.
pub type Moment = Duration;

/// All nodes of a volume must agree on `lease`. The rest bears only on how soon I/O resumes.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
    /// How long an answer that needs no drive may take.
    pub answer: Duration,
    /// How long a drive may take.
    pub drive: Duration,
    /// How long a leg may be away before the head asks to go on without it.
    pub patience: Duration,
    /// How long a region keeps its mark after a write, at least.
    pub sweep: Duration,
}

impl Timing {
    /// The head's count of a lease. It holds while no clock is an eighth faster than another.
    pub(crate) fn lease_for_head(&self) -> Duration {
        if Guard::AllowForDrift.is_on() {
            self.lease * 7 / 8
        } else {
            self.lease
        }
    }

    pub(crate) fn renewal(&self) -> Duration {
        self.lease / 3
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            lease: Duration::from_millis(1500),
            answer: Duration::from_millis(500),
            drive: Duration::from_secs(10),
            patience: Duration::from_millis(1500),
            sweep: Duration::from_secs(5),
        }
    }
}

pub struct Turn<'a, D> {
    pub now: Moment,
    pub timing: &'a Timing,
    pub last_token: &'a mut Token,
    pub effects: &'a mut Vec<Effect<D>>,
}

impl<D> Turn<'_, D> {
    pub fn token(&mut self) -> Token {
        self.last_token.serial += 1;
        *self.last_token
    }

    pub fn tell_leg(&mut self, to: NodeId, message: ToLeg<D>) {
        let message = Message::ToLeg(message);
        self.effects.push(Effect::Send { to, message });
    }

    pub fn tell_head(&mut self, to: NodeId, message: ToHead<D>) {
        let message = Message::ToHead(message);
        self.effects.push(Effect::Send { to, message });
    }
}
