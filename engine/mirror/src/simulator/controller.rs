//! A controller that keeps the record, replaces a head that is unfit or out, and brings legs back.

use std::sync::Arc;
use std::time::Duration;

use super::checks::Violation;
use super::drive::Content;
use super::host::{HostId, host_id};
use super::oracle::Hosts;
use super::restore::Memory;
use super::world::{CONTROLLER, Happening, World};
use crate::{Change, Epoch, Event, LegState, NodeId, Record, SnapshotId};

const ROUND: Duration = Duration::from_millis(250);

pub struct Controller {
    pub record: Arc<Record>,
    pub down_until: Duration,
    /// Each as it was taken.
    pub snapshots: Vec<(SnapshotId, Content)>,
    pub memory: Memory,
    /// The legs that a head has asked to drop in this epoch. The volume no longer counts on them.
    leaving: Vec<HostId>,
}

impl Controller {
    pub fn new(record: Record) -> Self {
        Self {
            record: Arc::new(record),
            down_until: Duration::ZERO,
            snapshots: Vec::new(),
            memory: Memory::default(),
            leaving: Vec::new(),
        }
    }

    /// The newest record that there has been, whether or not the controller knows it.
    pub fn truth(&self) -> &Record {
        self.memory.lost.as_ref().unwrap_or(&self.record)
    }

    fn in_sync(&self) -> Hosts {
        self.truth().in_sync().map(|node| 1 << host_id(node)).sum()
    }
}

impl World {
    pub fn decide(&mut self, seen: Epoch, change: Change) -> Result<(), Violation> {
        if self.now < self.controller.down_until || !self.consult_hosts() {
            return Ok(());
        }
        let before = Arc::clone(&self.controller.record);
        let seen = if let Change::Keep(_) = change {
            before.epoch
        } else {
            seen
        };
        let Ok(mut record) = before.changed(seen, change) else {
            return Ok(());
        };
        self.skip_lost_epochs(&mut record);
        if self.traced {
            println!("    {change:?} makes {record:?}");
        }
        self.controller.record = Arc::new(record);
        self.controller.leaving.clear();
        if self.profile.restores {
            self.note_on_witnesses(before);
        }
        match change {
            Change::Add(_) => self.add_host(None),
            Change::Promote(_) => self.tally.promotions += 1,
            Change::Join(_) => self.tally.joins += 1,
            Change::Keep(_) => self.tally.snapshots += 1,
            // A restore may list it again.
            Change::Forget(id) => self.controller.snapshots.retain(|it| it.0 != id),
            _ => {}
        }
        self.announce();
        self.check_legs()
    }

    pub fn order(&mut self, change: Change) -> Result<(), Violation> {
        self.decide(self.controller.record.epoch, change)
    }

    pub fn oversee(&mut self) -> Result<(), Violation> {
        self.after(ROUND, Happening::Oversight);
        if self.now < self.controller.down_until || !self.consult_hosts() {
            return self.check_legs();
        }
        self.announce();
        let record = Arc::clone(&self.controller.record);
        let is_out = |node: &NodeId| record.state(*node) == Some(LegState::Out);
        let mut fit = record
            .members()
            .map(|it| it.node)
            .filter(|it| self.is_fit(*it));
        let stored = |node| self.hosts[host_id(node)].drive.standing.record.size;
        let sizes = record.members().filter(|it| self.is_fit(it.node));
        let largest = sizes.map(|it| stored(it.node)).max();
        let change = if let Some(size) = largest.filter(|it| *it > record.size) {
            Some(Change::Grow(size))
        } else if self.is_fit(record.head) && !is_out(&record.head) {
            fit.find(is_out).map(Change::Resync)
        } else {
            fit.find(|node| record.in_sync().any(|it| it == *node))
                .map(Change::Promote)
        };
        drop(fit);
        change.map_or(Ok(()), |change| self.order(change))?;
        self.check_legs()
    }

    /// A node with a dead drive reports that. It could not even store a record.
    fn is_fit(&self, node: NodeId) -> bool {
        let id = host_id(node);
        let host = &self.hosts[id];
        host.is_running(self.now) && !host.drive.dead && !self.is_parted(id, CONTROLLER)
    }

    fn announce(&mut self) {
        for id in 0..self.hosts.len() {
            let record = Arc::clone(&self.controller.record);
            if self.hosts[id].drive.standing.record.epoch < record.epoch {
                self.send(
                    CONTROLLER,
                    id,
                    Happening::Arrival(id, Event::Recorded(record)),
                );
            }
        }
    }

    /// A head cannot be blamed for trusting a leg whose power cut it has not heard of.
    pub fn note_ask(&mut self, seen: Epoch, change: Change) {
        // The head may never have heard of a record that was lost.
        let epochs = [self.controller.truth().epoch, self.controller.record.epoch];
        let (true, Change::Drop(node)) = (epochs.contains(&seen), change) else {
            return;
        };
        self.controller.leaving.push(host_id(node));
        let mut others = self
            .controller
            .truth()
            .in_sync()
            .filter(|other| *other != node);
        if others.any(|other| self.hosts[host_id(other)].loss_is_unknown) {
            self.oracle
                .excuse(self.controller.in_sync() & !(1 << host_id(node)));
        }
    }

    pub fn note_power_cut(&mut self, host: HostId) {
        self.oracle.power_cut(host);
        let in_sync = self.controller.in_sync();
        self.oracle.excuse(in_sync);
        for leaving in &self.controller.leaving {
            self.oracle.excuse(in_sync & !(1 << leaving));
        }
    }
}
