//! The controller's stored status goes back in time, and a new controller begins to lead.

use std::time::Duration;

use crate::host::{CONTROLLER, HostId};
use crate::world::World;

impl World {
    /// The promise holds if at most one host has missed that a leg was dropped, and that host was down.
    pub fn restore(&mut self, length: Duration) {
        let (present, past) = (&self.controller.status, &self.controller.restore.past);
        if past.is_empty() || !self.is_everyone_heard() {
            return;
        }
        let saved = self.random.usize(..past.len());
        let later = past[saved + 1..].iter().chain([present]);
        let drops = (past[saved..].iter().zip(later))
            .filter(|(before, after)| after.in_sync().count() < before.in_sync().count());
        let dropped = drops.last().map_or(0, |(_, after)| after.epoch());
        let witnessed = self.controller.restore.witnessed[CONTROLLER].as_ref();
        let has_missed_it = |host: &HostId| match *host {
            CONTROLLER => witnessed.map_or(0, |it| it.epoch) < dropped,
            host => self.hosts[host].drive.state.membership.epoch < dropped,
        };
        let mut everyone = self.endpoints();
        let is_down = |host: HostId| self.hosts.get(host).is_some_and(|it| it.node.is_none());
        if !everyone.find(has_missed_it).is_none_or(is_down)
            || everyone.any(|it| has_missed_it(&it))
        {
            return;
        }
        let controller = &mut self.controller;
        controller.status = controller.restore.past.drain(saved..).next().unwrap();
        controller.restore.lost = Some(controller.membership.clone());
        controller.restore.witness_away_until = self.now + length;
        controller.refresh_membership();
        // What was on its way to the hosts has arrived by the time a restore ends.
        controller.down_until = self.now + self.profile.timing.lease * 2;
        self.stats.restores += 1;
        self.begin_term();
        self.trace(format_args!(
            "the controller goes back to {:?}",
            self.controller.membership
        ));
    }

    /// A controller that begins to lead has heard from nobody.
    pub fn begin_term(&mut self) {
        self.controller.links = Default::default();
        self.controller.leading_since = self.wall_clock();
    }
}
