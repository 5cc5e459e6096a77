//! The controller's membership goes back in time, and the controller asks the hosts what they know.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::history::{Freshness, HostView, freshness, skip_to};
use davit_types::membership::Membership;

use crate::host::{CONTROLLER, HostId, node_id};
use crate::world::World;

impl World {
    /// Only the loss of an in-sync leg waits for the witnesses.
    pub fn note_on_witnesses(&mut self, before: Arc<Membership>) {
        let membership = Arc::clone(&self.controller.membership);
        let is_awaited = membership.in_sync().count() < before.in_sync().count();
        for host in (0..self.hosts.len()).chain([CONTROLLER]) {
            if self.answers(host) && (is_awaited || self.random.bool()) {
                self.controller.restore.witnessed[host] = Some(Arc::clone(&membership));
            }
        }
        self.controller.restore.past.push(before);
    }

    /// The promise holds if at most one host has missed that a leg was dropped, and that host was down.
    pub fn restore(&mut self, length: Duration) {
        let (present, past) = (&self.controller.membership, &self.controller.restore.past);
        if past.is_empty() || !self.controller.restore.unheard.is_empty() {
            return;
        }
        let saved = self.random.usize(..past.len());
        let later = past[saved + 1..].iter().chain([present]);
        let drops = (past[saved..].iter().zip(later))
            .filter(|(before, after)| after.in_sync().count() < before.in_sync().count());
        let dropped = drops.last().map_or(0, |(_, after)| after.epoch);
        let stored = |host: HostId| self.hosts[host].drive.state.membership.epoch;
        let has_missed_it = |host: &HostId| match *host {
            CONTROLLER => self.witnessed_epoch(CONTROLLER) < dropped,
            host => stored(host) < dropped,
        };
        let mut everyone = (0..self.hosts.len()).chain([CONTROLLER]);
        let is_down = |host: HostId| self.hosts.get(host).is_some_and(|it| it.node.is_none());
        if !everyone.find(has_missed_it).is_none_or(is_down)
            || everyone.any(|it| has_missed_it(&it))
        {
            return;
        }
        let restore = &mut self.controller.restore;
        restore.past.truncate(saved + 1);
        let Some(saved) = restore.past.pop() else {
            return;
        };
        if self.traced {
            println!("    the controller goes back to {saved:?}");
        }
        restore.lost = Some(std::mem::replace(&mut self.controller.membership, saved));
        restore.unheard = (0..self.hosts.len()).chain([CONTROLLER]).collect();
        (restore.must_skip, restore.witness_away_until) = (true, self.now + length);
        // What was on its way to the hosts has arrived by the time a restore ends.
        self.controller.down_until = self.now + self.profile.timing.lease * 2;
        self.stats.restores += 1;
    }

    /// Adopts a newer membership, and says whether the membership may be changed.
    pub fn consult_hosts(&mut self) -> bool {
        let mut unheard = std::mem::take(&mut self.controller.restore.unheard);
        let was_unheard = !unheard.is_empty();
        unheard.retain(|host| !self.answers(*host));
        let heard = (0..self.hosts.len()).chain([CONTROLLER]);
        // A membership may reach a drive long after it was lost, so the hosts are always asked.
        let is_watched =
            |host: &HostId| was_unheard || self.stats.restores > 0 && self.answers(*host);
        let heard = heard.filter(|host| is_watched(host) && !unheard.contains(host));
        let hosts: Vec<_> = heard.filter_map(|host| self.host_view(host)).collect();
        let freshness = freshness(&self.controller.membership, &hosts, !was_unheard, |_| false);
        let restore = &mut self.controller.restore;
        restore.must_skip &= !unheard.is_empty();
        restore.unheard = unheard;
        match freshness {
            Freshness::Current => restore.lost = None,
            Freshness::Superseded(membership) => {
                if self.traced {
                    println!("    the controller adopts {membership:?}");
                }
                // The memberships between the two are unknown, so no earlier one can come back.
                restore.past.clear();
                self.controller.membership = Arc::new(membership);
                return self.consult_hosts();
            }
            Freshness::Awaits(_) => return false,
        }
        true
    }

    pub fn skip_lost_epochs(&mut self, membership: &mut Membership) {
        if std::mem::take(&mut self.controller.restore.must_skip) {
            skip_to(membership, self.now.as_micros() as u64);
        }
    }

    fn witnessed_epoch(&self, host: HostId) -> u64 {
        (self.controller.restore.witnessed[host].as_ref()).map_or(0, |it| it.epoch)
    }

    fn answers(&self, host: HostId) -> bool {
        match host {
            CONTROLLER => self.now >= self.controller.restore.witness_away_until,
            _ => self.hosts[host].is_running(self.now) && !self.is_partitioned(host, CONTROLLER),
        }
    }

    fn host_view(&self, id: HostId) -> Option<HostView> {
        let (host, witnessed) = (self.hosts.get(id), &self.controller.restore.witnessed[id]);
        let leg = host.map(|it| (node_id(id), Membership::clone(&it.drive.state.membership)));
        (leg.is_some() || witnessed.is_some()).then(|| HostView {
            leg,
            is_confirmed: host
                .is_some_and(|it| it.node.as_ref().is_some_and(|it| it.is_confirmed())),
            witnessed: witnessed.as_deref().cloned(),
        })
    }
}
