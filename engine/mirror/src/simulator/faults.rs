//! What goes wrong in a storm, and what operators do in the middle of it.

use std::time::Duration;

use super::checks::Violation;
use super::drive::{BLOCK, BLOCKS};
use super::host::{HostId, host_id, node_id};
use super::world::{CONTROLLER, Happening, PLACES, World};
use crate::{Change, Event, Request};

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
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
    Coup,
    Move,
    Growth,
    Snapshot,
    /// The controller gets an earlier record back.
    Restore,
}

/// Apart from [`Trouble::Restore`].
pub const ALL: [Trouble; 17] = {
    use Trouble::*;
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
        Coup,
        Move,
        Growth,
        Snapshot,
    ]
};

impl World {
    pub fn trouble(&mut self) -> Result<(), Violation> {
        let chosen = self.random.choice(&self.profile.troubles).copied();
        let Some(trouble) = chosen.filter(|_| self.is_storming()) else {
            return Ok(());
        };
        self.soon(self.profile.respite, Happening::Trouble);
        self.tally.troubles += 1;
        let (host, length) = (
            self.random.usize(..self.hosts.len()),
            self.up_to(self.profile.outage),
        );
        self.inflict(trouble, host, length)
    }

    pub fn inflict(
        &mut self,
        trouble: Trouble,
        host: HostId,
        length: Duration,
    ) -> Result<(), Violation> {
        if self.traced {
            println!("    {trouble:?} on {host} for {length:?}");
        }
        let (until, record) = (self.now + length, self.controller.record.clone());
        let other = match self.random.usize(..=self.hosts.len()) {
            other if other == self.hosts.len() => CONTROLLER,
            other => other,
        };
        match trouble {
            Trouble::Crash => self.crash(host, length),
            Trouble::PowerCut => self.cut_power(host, length),
            Trouble::Blackout => {
                for host in 0..self.hosts.len() {
                    let length = self.up_to(length);
                    self.cut_power(host, length);
                }
            }
            Trouble::LostJournal => {
                self.crash(host, length);
                self.hosts[host].run += 1;
                self.hosts[host].drive.marks = None;
            }
            Trouble::Pause => {
                let paused = &mut self.hosts[host].paused_until;
                *paused = until.max(*paused);
            }
            Trouble::OneWayPartition => self.parted[host][other] = until,
            Trouble::Partition => self.part(host, other, until),
            Trouble::Isolation => (0..PLACES).for_each(|other| self.part(host, other, until)),
            Trouble::FullDrive | Trouble::DeadDrive | Trouble::BadBlock => {
                let drive = &mut self.hosts[host].drive;
                match trouble {
                    Trouble::FullDrive => drive.full = true,
                    Trouble::DeadDrive => drive.dead = true,
                    _ => drive.bad_block = Some(self.random.usize(..self.profile.blocks)),
                }
                self.after(length, Happening::Mend(host));
            }
            Trouble::ControllerDown => {
                self.controller.down_until = until.max(self.controller.down_until);
            }
            Trouble::Restore => self.restore(length),
            Trouble::Handover => return self.order(Change::Promote(node_id(host))),
            Trouble::Coup => {
                self.inflict(
                    Trouble::Isolation,
                    host_id(record.head),
                    length + self.profile.timing.lease,
                )?;
                if self.random.u8(..4) == 0 {
                    self.crash(host, self.profile.hop);
                }
                return self.order(Change::Promote(node_id(host)));
            }
            Trouble::Move => return self.move_a_leg(host),
            Trouble::Growth if record.size < BLOCKS as u64 * BLOCK => {
                return self.order(Change::Grow(record.size + BLOCK));
            }
            Trouble::Growth => {}
            Trouble::Snapshot => match self.random.choice(&record.snapshots) {
                Some(id) if self.random.u8(..4) == 0 => return self.order(Change::Forget(*id)),
                _ => {
                    let serial = self.oracle.stamp().into();
                    self.submit(Request::Snapshot { serial });
                }
            },
        }
        Ok(())
    }

    fn part(&mut self, one: HostId, other: HostId, until: Duration) {
        (self.parted[one][other], self.parted[other][one]) = (until, until);
    }

    /// The drive may finish what it was given, until the node starts again.
    fn crash(&mut self, id: HostId, length: Duration) {
        let host = &mut self.hosts[id];
        (host.node, host.paused_until) = (None, Duration::ZERO);
        self.forget_requests_to(id);
        self.after(length, Happening::Start(id));
    }

    fn cut_power(&mut self, id: HostId, length: Duration) {
        self.crash(id, length);
        let host = &mut self.hosts[id];
        host.drive.lose_power(&mut self.random);
        (host.run, host.booted, host.loss_is_unknown) = (host.run + 1, self.now, true);
        self.note_power_cut(id);
    }

    /// Takes one of the steps of a move.
    fn move_a_leg(&mut self, host: HostId) -> Result<(), Violation> {
        let record = self.controller.record.clone();
        if record.members().count() <= self.profile.legs && self.hosts.len() < CONTROLLER {
            return self.order(Change::Add(node_id(self.hosts.len())));
        }
        let head = host_id(record.head);
        self.send(
            CONTROLLER,
            head,
            Happening::Arrival(head, Event::Retire(node_id(host))),
        );
        self.order(Change::Remove(node_id(host)))
    }
}
