//! A new volume admits no client until it has had enough legs in sync.

use davit_resources::{LegState, Reason as Obstacle};

use super::hitch::{Halt, Hitch, hitch};
use super::record;
use super::volume::Pass;

pub fn too_few(have: usize, least: usize, cause: &str) -> Hitch {
    let message = format!(
        "it has {have} of the {least} legs that a new volume needs: {cause}. To start with fewer, \
         set min_legs in its class, or minLegs in its Volume or pool"
    );
    hitch(Obstacle::TooFewLegs, message)
}

impl Pass<'_> {
    /// A standby is itself a further copy, so one leg of it is better than none.
    pub fn min_legs(&self) -> usize {
        let of_pool = || self.pool().ok()?.spec.min_legs;
        match self.volume.spec.min_legs.or_else(of_pool) {
            _ if self.volume.is_standby() => 1,
            Some(given) => self.wanted().min(given.into()),
            None => self.wanted(),
        }
    }

    /// It is stored before any client is admitted, so that none is ever expelled for want of a leg.
    pub async fn end_wait_for_legs(&mut self) -> Result<(), Halt> {
        let Some(head) = self.head_sight().filter(|_| self.status.awaits_legs()) else {
            return Ok(());
        };
        // The status is then from a backup.
        let is_open = (head.found.iter()).any(|it| !it.allowed_hosts.is_empty());
        // A head serves only once its legs have answered it.
        let serves = (head.activity(record::epoch(&self.status))).is_some_and(|it| it.serving);
        let least = self.min_legs();
        if is_open || least == 1 || serves && self.running_legs() >= least {
            self.status.awaits_legs = None;
            self.save().await?;
        }
        Ok(())
    }

    pub fn require_min_legs(&self) -> Result<(), Hitch> {
        let (status, have, least) = (&self.status, self.running_legs(), self.min_legs());
        let copying = status
            .legs
            .iter()
            .filter(|it| it.state == LegState::Syncing);
        if !status.awaits_legs() {
            Ok(())
        } else if have + copying.chain(&status.arriving).count() >= least {
            let why = "it is being copied to its other legs";
            Err(hitch(Obstacle::SourceNotReady, why))
        } else {
            let cause = self.vacancy.as_deref().unwrap_or("a leg's node is down");
            Err(too_few(have, least, cause))
        }
    }

    fn running_legs(&self) -> usize {
        let legs = record::in_sync(&self.status);
        legs.filter(|leg| self.sight(leg).presence.runs()).count()
    }
}
