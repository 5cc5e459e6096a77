//! The promises, as checks on the world.

use davit_mirror::RegionSet;
use davit_types::membership::LegState;

use crate::drive::{BLOCKS, Drive, Value};
use crate::host::{HostId, host_id};
use crate::oracle::Stamp;
use crate::violation::Violation;
use crate::world::World;

impl World {
    /// With empty bitmaps, [`Self::check_legs`] allows no difference at all.
    pub fn is_converged(&self) -> bool {
        self.clients.pending.is_empty()
            && self.controller.restore.lost.is_none()
            && self.is_everyone_heard()
            && self.has_its_legs()
            && self.drives().all(|it| !it.dead && it.bad_block.is_none())
            && self
                .controller
                .membership
                .legs_by_slot()
                .all(|it| it.state == LegState::InSync)
            && self
                .drives()
                .all(|it| it.bitmap.as_ref().is_some_and(RegionSet::is_empty))
    }

    /// No leg is about to come or go.
    fn has_its_legs(&self) -> bool {
        let (status, desired) = (&self.controller.status, self.profile.legs);
        status.active_move().is_none()
            && status.arriving.is_none()
            && (status.legs.len() == desired
                || status.legs.len() < desired && self.spare_node().is_none())
    }

    /// With a head, the values go to one of its clients.
    pub fn check_values(
        &self,
        values: impl Iterator<Item = (usize, Value)>,
        read: Stamp,
        head: Option<HostId>,
    ) -> Result<(), Violation> {
        let revoked_at = head.map_or(Stamp::MAX, |it| self.hosts[it].revoked_at);
        let mut previous = None;
        for (block, value) in values {
            if !self.oracle.allows(block, value, read, Stamp::MAX) {
                return Err(Violation::WrongValue { block, value });
            } else if !self.oracle.allows(block, value, read, revoked_at) {
                return Err(Violation::SilentLoss { block });
            }
            let first = previous.replace(value).filter(|_| block % 2 == 1);
            if first.is_some_and(|first| self.oracle.is_torn(block - 1, [first, value])) {
                return Err(Violation::TornWrite { block });
            }
        }
        Ok(())
    }

    pub fn check_one_head(&self, changed: HostId) -> Result<(), Violation> {
        let is_serving = |host: HostId| self.hosts[host].is_serving(self.now);
        let has_second_head =
            is_serving(changed) && (0..self.hosts.len()).any(|it| it != changed && is_serving(it));
        if has_second_head {
            Err(Violation::TwoHeads)
        } else {
            Ok(())
        }
    }

    pub fn check_legs(&self) -> Result<(), Violation> {
        let membership = self.controller.newest();
        membership.in_sync().next().ok_or(Violation::NoLegInSync)?;
        for drive in membership
            .in_sync()
            .map(|node| &self.hosts[host_id(node)].drive)
        {
            for other in self.drives() {
                let differs = |block: &usize| {
                    drive.content[*block] != other.content[*block]
                        && !drive.is_dirty(*block)
                        && !other.is_dirty(*block)
                };
                if let Some(block) = (0..BLOCKS).find(differs) {
                    return Err(Violation::DifferenceInCleanRegion { block });
                }
            }
            let is_wrong = |(id, content): &&(_, _)| {
                membership.snapshots.contains(id) && drive.snapshot(*id) != Some(*content)
            };
            if let Some((id, _)) = self.controller.snapshots.iter().find(is_wrong) {
                return Err(Violation::WrongSnapshot(*id));
            }
        }
        Ok(())
    }

    pub fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.controller
            .newest()
            .legs_by_slot()
            .map(|it| &self.hosts[host_id(it.node)].drive)
    }
}
