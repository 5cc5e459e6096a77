//! The promises, and the two parts of a history in which they are checked.

use std::time::Duration;

use super::drive::{BLOCK, BLOCKS, Drive, Value};
use super::host::{HostId, host_id};
use super::oracle::Stamp;
use super::world::World;
use crate::{Extent, Failure, LegState, Regions, Request, SnapshotId};

/// Far more than any recovery takes.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// A write was lost, or a read was stale.
    WrongValue {
        block: usize,
        value: Value,
    },
    TwoHeads,
    NoLegInSync,
    /// No resync would mend this.
    UnmarkedDifference {
        block: usize,
    },
    WrongSnapshot(SnapshotId),
    PastEndOfLeg,
    AnsweredTwice,
    WrongKindOfAnswer,
    NoRecovery(&'static str),
    FailedWithoutFault(Failure),
}

impl World {
    pub fn storm(&mut self) -> Result<(), Violation> {
        self.run_until(self.profile.storm, |_| false).map(drop)
    }

    /// Once faults end, I/O resumes, all legs become equal, and they hold what they should.
    pub fn calm(&mut self) -> Result<(), Violation> {
        let since = self.now;
        self.profile.blocks = self.profile.blocks.min(5);
        self.expect("writes", |world| world.clients.last_success > since)?;
        self.clients.resting = true;
        self.expect("rest", Self::is_at_rest)?;
        self.clients.failures.clear();
        for block in 0..self.controller.record.size / BLOCK {
            self.expect("service", |world| world.serving().is_some())?;
            self.submit(Request::Read(
                Extent::new(block * BLOCK..(block + 1) * BLOCK).unwrap(),
            ));
            self.expect("reads", |world| world.clients.pending.is_empty())?;
        }
        let is_unexplained = |it: &&Failure| matches!(it, Failure::Fault(_));
        if let Some(failure) = self.clients.failures.iter().find(is_unexplained) {
            return Err(Violation::FailedWithoutFault(*failure));
        }
        let now = self.oracle.stamp();
        let check = |drive: &Drive| self.check_values((0..BLOCKS).zip(drive.content), now);
        self.drives().try_for_each(check)?;
        self.check_legs()
    }

    pub fn expect(
        &mut self,
        what: &'static str,
        done: impl Fn(&Self) -> bool,
    ) -> Result<(), Violation> {
        self.run_until(PATIENCE, done)?
            .then_some(())
            .ok_or(Violation::NoRecovery(what))
    }

    /// Without marks, [`Self::check_legs`] allows no difference at all.
    pub fn is_at_rest(&self) -> bool {
        self.clients.pending.is_empty()
            && self.controller.memory.is_settled()
            && self.drives().all(|it| !it.dead && it.bad_block.is_none())
            && self
                .controller
                .record
                .members()
                .all(|it| it.state == LegState::InSync)
            && self
                .drives()
                .all(|it| it.marks.as_ref().is_some_and(Regions::is_empty))
    }

    pub fn check_values(
        &self,
        mut values: impl Iterator<Item = (usize, Value)>,
        read: Stamp,
    ) -> Result<(), Violation> {
        let wrong = values.find(|(block, value)| !self.oracle.allows(*block, *value, read));
        wrong.map_or(Ok(()), |(block, value)| {
            Err(Violation::WrongValue { block, value })
        })
    }

    pub fn check_one_head(&self, changed: HostId) -> Result<(), Violation> {
        let is_serving = |host: HostId| self.hosts[host].is_serving(self.now);
        let has_rival =
            is_serving(changed) && (0..self.hosts.len()).any(|it| it != changed && is_serving(it));
        if has_rival {
            Err(Violation::TwoHeads)
        } else {
            Ok(())
        }
    }

    pub fn check_legs(&self) -> Result<(), Violation> {
        let record = self.controller.truth();
        record.in_sync().next().ok_or(Violation::NoLegInSync)?;
        for drive in record
            .in_sync()
            .map(|node| &self.hosts[host_id(node)].drive)
        {
            for other in self.drives() {
                let differs = |block: &usize| {
                    drive.content[*block] != other.content[*block]
                        && !drive.is_marked(*block)
                        && !other.is_marked(*block)
                };
                if let Some(block) = (0..BLOCKS).find(differs) {
                    return Err(Violation::UnmarkedDifference { block });
                }
            }
            let is_wrong = |(id, content): &&(_, _)| {
                record.snapshots.contains(id) && drive.snapshot(*id) != Some(*content)
            };
            if let Some((id, _)) = self.controller.snapshots.iter().find(is_wrong) {
                return Err(Violation::WrongSnapshot(*id));
            }
        }
        Ok(())
    }

    fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.controller
            .truth()
            .members()
            .map(|it| &self.hosts[host_id(it.node)].drive)
    }
}
