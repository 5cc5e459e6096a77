//! Injects faults, and the operations that users start in the middle of them.

use std::time::Duration;

use davit_mirror::{Change, Request};
use uuid::Uuid;

use crate::drive::{BLOCK, BLOCKS};
use crate::host::{CONTROLLER, ENDPOINTS, HostId, host_id, node_id};
use crate::profile::Fault;
use crate::violation::Violation;
use crate::world::{Action, World};

impl World {
    pub fn inject_random_fault(&mut self) -> Result<(), Violation> {
        let chosen = self.random.choice(&self.profile.faults).copied();
        let Some(fault) = chosen.filter(|_| self.is_injecting_faults()) else {
            return Ok(());
        };
        self.soon(self.profile.fault_interval, Action::Fault);
        self.stats.faults += 1;
        let (host, length) = (
            self.random.usize(..self.hosts.len()),
            self.up_to(self.profile.outage),
        );
        self.inject(fault, host, length)
    }

    pub fn inject(
        &mut self,
        fault: Fault,
        host: HostId,
        length: Duration,
    ) -> Result<(), Violation> {
        self.trace(format_args!("{fault:?} on {host} for {length:?}"));
        let (until, membership) = (self.now + length, self.controller.membership.clone());
        let other = match self.random.usize(..=self.hosts.len()) {
            other if other == self.hosts.len() => CONTROLLER,
            other => other,
        };
        match fault {
            Fault::Crash => self.crash(host, length),
            Fault::PowerCut => self.cut_power(host, length),
            Fault::Blackout => {
                for host in 0..self.hosts.len() {
                    let length = self.up_to(length);
                    self.cut_power(host, length);
                }
            }
            Fault::LostJournal => {
                self.crash(host, length);
                self.hosts[host].run += 1;
                self.hosts[host].drive.bitmap = None;
            }
            Fault::Pause => {
                let paused = &mut self.hosts[host].paused_until;
                *paused = until.max(*paused);
            }
            Fault::OneWayPartition => self.partitioned_until[host][other] = until,
            Fault::Partition => self.partition(host, other, until),
            Fault::Isolation => (0..ENDPOINTS).for_each(|other| self.partition(host, other, until)),
            Fault::FullDrive | Fault::DeadDrive | Fault::BadBlock => {
                let drive = &mut self.hosts[host].drive;
                match fault {
                    Fault::FullDrive => drive.full = true,
                    Fault::DeadDrive => drive.dead = true,
                    _ => drive.bad_block = Some(self.random.usize(..self.profile.blocks)),
                }
                self.after(length, Action::RepairDrive(host));
            }
            Fault::ControllerDown => {
                self.controller.down_until = until.max(self.controller.down_until);
            }
            Fault::Restore => self.restore(length),
            Fault::Handover => return self.command(Change::Promote(node_id(host))),
            Fault::ForcedFailover => {
                self.inject(
                    Fault::Isolation,
                    host_id(membership.head),
                    length + self.profile.timing.lease,
                )?;
                if self.random.u8(..4) == 0 {
                    self.crash(host, self.profile.latency);
                }
                return self.command(Change::Promote(node_id(host)));
            }
            Fault::Move => self.begin_or_abort_move(host),
            Fault::Growth if membership.size < BLOCKS as u64 * BLOCK => {
                return self.command(Change::Grow(membership.size + BLOCK));
            }
            Fault::Growth => {}
            Fault::Snapshot => match self.random.choice(&membership.snapshots) {
                Some(id) if self.random.u8(..4) == 0 => {
                    return self.command(Change::RemoveSnapshot(*id));
                }
                _ => {
                    let uuid = Uuid::from_u128(self.oracle.stamp().into());
                    self.submit(Request::Snapshot { uuid });
                }
            },
        }
        Ok(())
    }

    fn partition(&mut self, one: HostId, other: HostId, until: Duration) {
        (
            self.partitioned_until[one][other],
            self.partitioned_until[other][one],
        ) = (until, until);
    }

    /// The drive may finish what it was given, until the node starts again.
    pub fn crash(&mut self, id: HostId, length: Duration) {
        let host = &mut self.hosts[id];
        (host.node, host.paused_until) = (None, Duration::ZERO);
        self.forget_requests_to(id);
        self.after(length, Action::Start(id));
    }

    fn cut_power(&mut self, id: HostId, length: Duration) {
        self.crash(id, length);
        let host = &mut self.hosts[id];
        host.drive.lose_power(&mut self.random);
        (host.run, host.booted, host.loss_is_unknown) = (host.run + 1, self.now, true);
        self.note_power_cut(id);
    }
}
