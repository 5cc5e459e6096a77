//! A controller that keeps the membership, replaces a head that is unhealthy or out, and resyncs
//! legs.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Change, Event};
use davit_types::membership::LegState;
use uuid::Uuid;

use crate::host::{CONTROLLER, HostId, host_id};
use crate::violation::Violation;
use crate::world::{Action, World};

const RECONCILE_INTERVAL: Duration = Duration::from_millis(250);

impl World {
    pub fn commit(&mut self, seen: u64, change: Change) -> Result<(), Violation> {
        if self.now < self.controller.down_until || !self.consult_hosts() {
            return Ok(());
        }
        let before = Arc::clone(&self.controller.membership);
        let seen = if let Change::AddSnapshot(_) = change {
            before.epoch
        } else {
            seen
        };
        let Ok(mut membership) = change.apply(&before, seen) else {
            return Ok(());
        };
        self.skip_lost_epochs(&mut membership);
        if self.traced {
            println!("    {change:?} makes {membership:?}");
        }
        self.controller.membership = Arc::new(membership);
        self.controller.leaving.clear();
        if self.profile.restores {
            self.note_on_witnesses(before);
        }
        match change {
            Change::Add(_) => self.add_host(None),
            Change::Promote(_) => self.stats.promotions += 1,
            Change::Join(_) => self.stats.joins += 1,
            Change::AddSnapshot(_) => self.stats.snapshots += 1,
            // A restore may list it again.
            Change::RemoveSnapshot(id) => self.controller.snapshots.retain(|it| it.0 != id),
            _ => {}
        }
        self.broadcast();
        self.check_legs()
    }

    pub fn command(&mut self, change: Change) -> Result<(), Violation> {
        self.commit(self.controller.membership.epoch, change)
    }

    pub fn reconcile(&mut self) -> Result<(), Violation> {
        self.after(RECONCILE_INTERVAL, Action::Reconcile);
        if self.now < self.controller.down_until || !self.consult_hosts() {
            return self.check_legs();
        }
        self.broadcast();
        let membership = Arc::clone(&self.controller.membership);
        let is_out = |node: &Uuid| membership.state(*node) == Some(LegState::Out);
        let mut healthy = membership
            .legs_by_slot()
            .map(|it| it.node)
            .filter(|it| self.is_healthy(*it));
        let stored = |node| self.hosts[host_id(node)].drive.state.membership.size;
        let sizes = membership
            .legs_by_slot()
            .filter(|it| self.is_healthy(it.node));
        let largest = sizes.map(|it| stored(it.node)).max();
        let change = if let Some(size) = largest.filter(|it| *it > membership.size) {
            Some(Change::Grow(size))
        } else if self.is_healthy(membership.head) && !is_out(&membership.head) {
            healthy.find(is_out).map(Change::Resync)
        } else {
            healthy
                .find(|node| membership.in_sync().any(|it| it == *node))
                .map(Change::Promote)
        };
        drop(healthy);
        change.map_or(Ok(()), |change| self.command(change))?;
        self.check_legs()
    }

    /// A node with a dead drive reports that. It could not even store a membership.
    fn is_healthy(&self, node: Uuid) -> bool {
        let id = host_id(node);
        let host = &self.hosts[id];
        host.is_running(self.now) && !host.drive.dead && !self.is_partitioned(id, CONTROLLER)
    }

    fn broadcast(&mut self) {
        for id in 0..self.hosts.len() {
            let membership = Arc::clone(&self.controller.membership);
            if self.hosts[id].drive.state.membership.epoch < membership.epoch {
                self.send(
                    CONTROLLER,
                    id,
                    Action::Arrival(id, Event::NewMembership(membership)),
                );
            }
        }
    }

    /// A head is right to trust a leg whose power cut it has not heard of.
    pub fn note_change_request(&mut self, seen: u64, change: Change) {
        // The head may never have heard of a membership that was lost.
        let epochs = [
            self.controller.newest().epoch,
            self.controller.membership.epoch,
        ];
        let (true, Change::Drop(node)) = (epochs.contains(&seen), change) else {
            return;
        };
        self.controller.leaving.push(host_id(node));
        let mut others = self
            .controller
            .newest()
            .in_sync()
            .filter(|other| *other != node);
        if others.any(|other| self.hosts[host_id(other)].loss_is_unknown) {
            self.oracle
                .allow_loss(self.controller.in_sync() & !(1 << host_id(node)));
        }
    }

    pub fn note_power_cut(&mut self, host: HostId) {
        self.oracle.power_cut(host);
        let in_sync = self.controller.in_sync();
        self.oracle.allow_loss(in_sync);
        for leaving in &self.controller.leaving {
            self.oracle.allow_loss(in_sync & !(1 << leaving));
        }
    }
}
