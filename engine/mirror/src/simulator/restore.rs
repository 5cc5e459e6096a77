//! The controller's record goes back in time, and it asks the hosts what they know.

use std::sync::Arc;
use std::time::Duration;

use super::host::{HostId, node_id};
use super::world::{CONTROLLER, World};
use crate::{Epoch, Freshness, HostView, Record};

/// What outlasts a restore, and what the controller has learnt since.
#[derive(Default)]
pub struct Memory {
    /// Every record of the present history, any of which may have been saved.
    past: Vec<Arc<Record>>,
    /// What each host holds as a witness. The last place is a host without a leg.
    noted: [Option<Arc<Record>>; CONTROLLER + 1],
    witness_away_until: Duration,
    /// The hosts that have not answered since the last restore.
    unheard: Vec<HostId>,
    must_skip: bool,
    /// The record that the last restore did away with, until it has been made up for.
    pub lost: Option<Arc<Record>>,
}

impl Memory {
    pub fn is_settled(&self) -> bool {
        self.lost.is_none() && self.unheard.is_empty()
    }
}

impl World {
    /// Only the loss of an in-sync leg waits for the witnesses.
    pub fn note_on_witnesses(&mut self, before: Arc<Record>) {
        let record = Arc::clone(&self.controller.record);
        let is_awaited = record.in_sync().count() < before.in_sync().count();
        for host in (0..self.hosts.len()).chain([CONTROLLER]) {
            if self.answers(host) && (is_awaited || self.random.bool()) {
                self.controller.memory.noted[host] = Some(Arc::clone(&record));
            }
        }
        self.controller.memory.past.push(before);
    }

    /// The promise holds if at most one host has missed that a leg was dropped, and that host was down.
    pub fn restore(&mut self, length: Duration) {
        let (present, past) = (&self.controller.record, &self.controller.memory.past);
        if past.is_empty() || !self.controller.memory.unheard.is_empty() {
            return;
        }
        let saved = self.random.usize(..past.len());
        let later = past[saved + 1..].iter().chain([present]);
        let drops = (past[saved..].iter().zip(later))
            .filter(|(before, after)| after.in_sync().count() < before.in_sync().count());
        let dropped = drops.last().map_or(Epoch(0), |(_, after)| after.epoch);
        let stored = |host: HostId| self.hosts[host].drive.standing.record.epoch;
        let has_missed_it = |host: &HostId| match *host {
            CONTROLLER => self.noted_epoch(CONTROLLER) < dropped,
            host => stored(host) < dropped,
        };
        let mut everyone = (0..self.hosts.len()).chain([CONTROLLER]);
        let is_down = |host: HostId| self.hosts.get(host).is_some_and(|it| it.node.is_none());
        if !everyone.find(has_missed_it).is_none_or(is_down)
            || everyone.any(|it| has_missed_it(&it))
        {
            return;
        }
        let memory = &mut self.controller.memory;
        memory.past.truncate(saved + 1);
        let Some(saved) = memory.past.pop() else {
            return;
        };
        if self.traced {
            println!("    the controller goes back to {saved:?}");
        }
        memory.lost = Some(std::mem::replace(&mut self.controller.record, saved));
        memory.unheard = (0..self.hosts.len()).chain([CONTROLLER]).collect();
        (memory.must_skip, memory.witness_away_until) = (true, self.now + length);
        // What was on its way to the hosts has arrived by the time a restore ends.
        self.controller.down_until = self.now + self.profile.timing.lease * 2;
        self.tally.restores += 1;
    }

    /// Takes up a newer record, and says whether the record may be changed.
    pub fn consult_hosts(&mut self) -> bool {
        let mut unheard = std::mem::take(&mut self.controller.memory.unheard);
        let was_in_doubt = !unheard.is_empty();
        unheard.retain(|host| !self.answers(*host));
        let heard = (0..self.hosts.len()).chain([CONTROLLER]);
        // A record may reach a drive long after it was lost, so the hosts are never done being asked.
        let is_watched =
            |host: &HostId| was_in_doubt || self.tally.restores > 0 && self.answers(*host);
        let heard = heard.filter(|host| is_watched(host) && !unheard.contains(host));
        let hosts: Vec<_> = heard.filter_map(|host| self.host_view(host)).collect();
        let freshness = self
            .controller
            .record
            .freshness(&hosts, !was_in_doubt, |_| false);
        let memory = &mut self.controller.memory;
        memory.must_skip &= !unheard.is_empty();
        memory.unheard = unheard;
        match freshness {
            Freshness::Current => memory.lost = None,
            Freshness::Superseded(record) => {
                if self.traced {
                    println!("    the controller takes up {record:?}");
                }
                // The records between the two are unknown, so none before can come back.
                memory.past.clear();
                self.controller.record = Arc::new(record);
                return self.consult_hosts();
            }
            Freshness::Awaits(_) => return false,
        }
        true
    }

    pub fn skip_lost_epochs(&mut self, record: &mut Record) {
        if std::mem::take(&mut self.controller.memory.must_skip) {
            record.skip_to(Epoch(self.now.as_micros() as u64));
        }
    }

    fn noted_epoch(&self, host: HostId) -> Epoch {
        (self.controller.memory.noted[host].as_ref()).map_or(Epoch(0), |it| it.epoch)
    }

    fn answers(&self, host: HostId) -> bool {
        match host {
            CONTROLLER => self.now >= self.controller.memory.witness_away_until,
            _ => self.hosts[host].is_running(self.now) && !self.is_parted(host, CONTROLLER),
        }
    }

    fn host_view(&self, id: HostId) -> Option<HostView> {
        let (host, noted) = (self.hosts.get(id), &self.controller.memory.noted[id]);
        let leg = host.map(|it| (node_id(id), Record::clone(&it.drive.standing.record)));
        (leg.is_some() || noted.is_some()).then(|| HostView {
            leg,
            is_confirmed: host
                .is_some_and(|it| it.node.as_ref().is_some_and(|it| it.is_confirmed())),
            noted: noted.as_deref().cloned(),
        })
    }
}
