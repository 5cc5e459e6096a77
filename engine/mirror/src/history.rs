//! What keeps a volume safe when the controller's record goes back in time, as after a restore.
//!
//! The controller asks the hosts before it changes a record. While some cannot be asked, it skips
//! the epochs that a lost history may have used, so a record of such a history is known by its epoch.

use serde::{Deserialize, Serialize};

use crate::guard::Guard;
use crate::{Epoch, LegState, NodeId, Record};

pub const MAX_GAPS: usize = 8;

/// No record of this history has an epoch between these two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub after: Epoch,
    pub before: Epoch,
    /// The legs that were in sync at its end. All later data stems from them. A merged gap has none.
    pub legs: Vec<NodeId>,
}

/// What one host knows of a volume.
#[derive(Clone, Debug, Default)]
pub struct HostView {
    /// Its leg, with the record that this has stored.
    pub leg: Option<(NodeId, Record)>,
    /// Whether its leg runs, and has been part of the mirror since it started.
    pub is_confirmed: bool,
    /// The record that it holds as a witness.
    pub noted: Option<Record>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// The record may be changed.
    Current,
    /// This one must take its place first.
    Superseded(Record),
    /// This leg may have gone on without the others, and none of them would know.
    Awaits(NodeId),
}

impl Record {
    /// `is_trusted` says that the record was found fresh before. `is_gone` names the legs that will never tell.
    pub fn freshness(
        &self,
        hosts: &[HostView],
        is_trusted: bool,
        is_gone: impl Fn(NodeId) -> bool,
    ) -> Freshness {
        let legs = || hosts.iter().filter_map(|host| host.leg.as_ref());
        let noted = || hosts.iter().filter_map(|host| host.noted.as_ref());
        let newest = (legs().map(|leg| &leg.1).chain(noted())).max_by_key(|record| record.epoch);
        let newer = newest.filter(|it| Guard::TakeUpNewerRecord.objects(it.epoch > self.epoch));
        if let Some(newer) = newer {
            return Freshness::Superseded(newer.clone());
        }
        let known = || legs().map(|leg| &leg.1).chain(noted());
        if let Some(lost) = known().find(|lost| self.must_yield_to(lost, hosts)) {
            return Freshness::Superseded(self.yielded_to(lost));
        }
        let mut members = legs().filter(|leg| self.state(leg.0).is_some());
        if let Some(next) = members.find_map(|leg| self.resolve_epoch_conflict(&leg.1)) {
            return Freshness::Superseded(next);
        }
        let is_member = |leg: &(NodeId, Record)| self.state(leg.0) == Some(LegState::InSync);
        let vouches = |it: &HostView| it.is_confirmed && it.leg.as_ref().is_some_and(is_member);
        let is_attested = is_trusted || hosts.len() > 1 || hosts.iter().any(vouches);
        let is_silent = |node: &NodeId| !is_gone(*node) && legs().all(|leg| leg.0 != *node);
        let may_be_ahead = |node: &NodeId| {
            Guard::AwaitSecondHost.objects(!is_attested)
                || known().any(|lost| self.may_hold_on(*node, lost))
        };
        // One that is syncing may have joined, and then gone on alone.
        let active = self.members().filter(|it| it.state != LegState::Out);
        let awaited = active
            .map(|it| it.node)
            .filter(is_silent)
            .find(may_be_ahead);
        awaited.map_or(Freshness::Current, Freshness::Awaits)
    }

    /// Moves a record that has just been changed past every epoch that a lost history can have used.
    pub fn skip_to(&mut self, before: Epoch) {
        if before <= self.epoch {
            return;
        }
        let after = Epoch(self.epoch.0 - 1);
        self.epoch = before;
        self.add_gap(after, before);
    }

    /// Whether the leg that has stored `stored` may have writes which this history lacks.
    pub fn is_outrun_by(&self, node: NodeId, stored: &Record) -> bool {
        let had_them = |node: &NodeId| stored.state(*node) == Some(LegState::InSync);
        self.gap_around(stored.epoch).is_some_and(|gap| {
            let mut others = gap.legs.iter().filter(|it| **it != node).peekable();
            had_them(&node) && !(others.peek().is_some() && others.all(had_them))
        })
    }

    /// Continues `lost`, with an epoch that the legs of this history accept too.
    pub fn yielded_to(&self, lost: &Record) -> Self {
        let mut next = lost.clone();
        (next.epoch, next.size) = (Epoch(self.epoch.0 + 1), self.size.max(lost.size));
        if let Some(gap) = self.gap_around(lost.epoch) {
            next.add_gap(lost.epoch, gap.before);
        }
        next
    }

    /// An in-sync leg that holds on to `lost` grants no lease, so nothing has been written here.
    fn must_yield_to(&self, lost: &Record, hosts: &[HostView]) -> bool {
        let legs = hosts.iter().filter_map(|host| host.leg.as_ref());
        let mut members = legs.filter(|leg| self.state(leg.0) == Some(LegState::InSync));
        members.any(|(node, stored)| {
            self.is_outrun_by(*node, lost) && self.is_outrun_by(*node, stored)
        })
    }

    /// A slow drive may store a lost record after its epoch was used again, and then ignores this one.
    fn resolve_epoch_conflict(&self, stored: &Record) -> Option<Self> {
        if stored.epoch != self.epoch || (stored.head, stored.legs) == (self.head, self.legs) {
            return None;
        }
        // A head may have gone on without a leg that either has dropped.
        let has_dropped_more = stored.in_sync().count() < self.in_sync().count();
        let mut next = if has_dropped_more { stored } else { self }.clone();
        (next.epoch, next.size) = (Epoch(self.epoch.0 + 1), self.size.max(stored.size));
        Some(next)
    }

    /// Only the leg can tell. If it has followed this history instead, `lost` counts on stale legs.
    fn may_hold_on(&self, node: NodeId, lost: &Record) -> bool {
        // A later snapshot or leg would show that it has followed.
        let is_untried = |gap: &Gap| {
            self.snapshots.iter().all(|it| it.epoch < gap.before)
                && self.in_sync().all(|it| gap.legs.contains(&it))
        };
        self.state(node) == Some(LegState::InSync)
            && self.is_outrun_by(node, lost)
            && self.gap_around(lost.epoch).is_some_and(is_untried)
    }

    fn gap_around(&self, epoch: Epoch) -> Option<&Gap> {
        (self.gaps.iter()).find(|gap| gap.after < epoch && epoch < gap.before)
    }

    /// The oldest two become one, which at worst keeps an ancient leg that could have gone.
    fn add_gap(&mut self, after: Epoch, before: Epoch) {
        let legs = self.in_sync().collect();
        self.gaps.push(Gap {
            after,
            before,
            legs,
        });
        if self.gaps.len() > MAX_GAPS {
            let oldest = self.gaps.remove(0);
            (self.gaps[0].after, self.gaps[0].legs) = (oldest.after, Vec::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, Member};

    const A: NodeId = NodeId(1);
    const B: NodeId = NodeId(2);

    /// Epoch 7, with both legs in sync, after these changes.
    fn after(changes: &[Change]) -> Record {
        let state = LegState::InSync;
        let leg = |node| Some(Member { node, state });
        let first = Record {
            epoch: Epoch(7),
            head: A,
            legs: [leg(A), leg(B), None, None],
            size: 100,
            snapshots: Vec::new(),
            gaps: Vec::new(),
        };
        let change = |it: Record, change: &Change| it.changed(it.epoch, *change).unwrap();
        changes.iter().fold(first, change)
    }

    fn leg(node: NodeId, stored: &Record, is_confirmed: bool) -> HostView {
        HostView {
            leg: Some((node, stored.clone())),
            is_confirmed,
            noted: None,
        }
    }

    fn witness(noted: &Record) -> HostView {
        HostView {
            noted: Some(noted.clone()),
            ..HostView::default()
        }
    }

    #[test]
    fn a_leg_that_has_restarted_needs_a_second_host_to_speak_for_it() {
        let (old, new) = (after(&[]), after(&[Change::Drop(B)]));
        let judge = |hosts: &[HostView]| old.freshness(hosts, false, |_| false);
        let restarted = || leg(B, &old, false);
        assert_eq!(judge(&[restarted()]), Freshness::Awaits(A));
        assert_eq!(judge(&[leg(B, &old, true)]), Freshness::Current);
        assert_eq!(judge(&[restarted(), witness(&old)]), Freshness::Current);
        assert_eq!(
            judge(&[restarted(), witness(&new)]),
            Freshness::Superseded(new)
        );
        assert_eq!(
            old.freshness(&[restarted()], false, |node| node == A),
            Freshness::Current
        );
    }

    #[test]
    fn the_last_leg_waits_for_one_that_may_have_joined() {
        let (out, hosts) = (after(&[Change::Drop(B)]), |it: &Record| [leg(A, it, false)]);
        assert_eq!(
            out.freshness(&hosts(&out), false, |_| false),
            Freshness::Current
        );
        let syncing = out.changed(out.epoch, Change::Resync(B)).unwrap();
        assert_eq!(
            syncing.freshness(&hosts(&syncing), false, |_| false),
            Freshness::Awaits(B)
        );
    }

    #[test]
    fn a_lost_history_wins_until_the_new_one_has_gone_on_without_its_leg() {
        let lost = after(&[Change::Drop(B)]);
        let mut promoted = after(&[Change::Promote(B)]);
        promoted.skip_to(Epoch(1000));
        let hosts = [leg(A, &lost, false), leg(B, &promoted, true)];
        let Freshness::Superseded(next) = promoted.freshness(&hosts, false, |_| false) else {
            panic!("the lost history is passed over");
        };
        assert_eq!((next.epoch, next.legs), (Epoch(1001), lost.legs));
        assert!(!next.is_outrun_by(A, &lost) && !next.is_outrun_by(B, &promoted));

        let late = [leg(B, &promoted, true), witness(&lost)];
        assert_eq!(
            promoted.freshness(&late, true, |_| false),
            Freshness::Awaits(A)
        );
        assert_eq!(
            promoted.freshness(&late, true, |it| it == A),
            Freshness::Current
        );
        let untold = [leg(A, &promoted, true), witness(&lost)];
        assert_eq!(
            promoted.freshness(&untold, false, |_| false),
            Freshness::Current
        );

        let alone = promoted.changed(promoted.epoch, Change::Drop(A)).unwrap();
        assert_eq!(
            alone.freshness(&hosts, false, |_| false),
            Freshness::Current
        );
        assert!(alone.is_outrun_by(A, &lost));
        assert!(!alone.is_outrun_by(A, &after(&[Change::Grow(200)])));
        assert!(!alone.is_outrun_by(A, &after(&[])) && !alone.is_outrun_by(B, &lost));
    }

    #[test]
    fn of_two_records_with_one_epoch_that_with_fewer_legs_in_sync_goes_on() {
        let (promoted, dropped) = (after(&[Change::Promote(B)]), after(&[Change::Drop(B)]));
        let next = Freshness::Superseded(Record {
            epoch: Epoch(9),
            ..dropped.clone()
        });
        let hosts = [leg(A, &dropped, true), leg(B, &promoted, true)];
        assert_eq!(promoted.freshness(&hosts, true, |_| false), next);
        assert_eq!(dropped.freshness(&hosts, true, |_| false), next);
    }

    #[test]
    fn a_leg_that_joins_after_the_gap_makes_no_older_one_diverge() {
        const C: NodeId = NodeId(3);
        let lost = after(&[Change::Promote(B), Change::Promote(A)]);
        let mut present = after(&[Change::Promote(B)]);
        present.skip_to(Epoch(1000));
        for change in [Change::Drop(A), Change::Add(C), Change::Join(C)] {
            present = present.changed(present.epoch, change).unwrap();
        }
        assert!(!present.is_outrun_by(A, &lost));
        assert!(present.is_outrun_by(A, &after(&[Change::Drop(B)])));
    }

    #[test]
    fn no_skipped_epoch_is_forgotten_past_the_limit_on_gaps() {
        let (mut record, lost) = (after(&[]), after(&[Change::Drop(B)]));
        for count in 1..=MAX_GAPS + 1 {
            record.epoch.0 += 1;
            record.skip_to(Epoch(1000 * count as u64));
            assert_eq!(record.gaps.len(), count.min(MAX_GAPS));
            assert!(record.is_outrun_by(A, &lost));
        }
        // The merged gap covers this history's own records too.
        let hosts = [leg(B, &record, true), witness(&lost)];
        assert_eq!(
            record.freshness(&hosts, false, |_| false),
            Freshness::Current
        );
    }
}
