//! What the head knows of its legs: which count, which is the source, and where they may differ.

use std::sync::Arc;

use davit_types::membership::{Leg, LegState, MAX_LEGS, Membership, SnapshotId};
use uuid::Uuid;

use super::link::{Link, Session};
use crate::{Context, Guard, LossId, PersistedState, Region, RegionSet, Timestamp, Token, View};

pub const SLOTS: usize = MAX_LEGS as usize;

/// A leg's place in the membership.
pub type Slot = usize;

pub struct LegSet {
    own: Uuid,
    pub membership: Arc<Membership>,
    /// The legs of `membership`, which each request looks up.
    slots: [Option<Leg>; SLOTS],
    /// The controller may have this leg as in sync already, so it counts as such until the epoch
    /// changes.
    pub joining: Option<Uuid>,
    /// Legs that are out have no link.
    links: [Option<Link>; SLOTS],
    /// The leg that the others are made equal to. There is one while no required leg is down.
    source: Option<Slot>,
    /// Rises whenever what a repair has learnt of the legs may no longer hold.
    pub doubts: u64,
    /// The loss that every required leg must have stored. It is settled with the first source.
    pub loss: Option<LossId>,
    /// What the head's node has stored. That node has clients even while its leg is out.
    pub own_loss: LossId,
    /// The union of the legs' bitmaps, and of the bits that queued writes will set.
    pub dirty: RegionSet,
    /// Dirty regions that nothing has written since they were picked for clearing.
    pub idle: RegionSet,
}

impl LegSet {
    pub fn new<D>(own: Uuid, state: &PersistedState, cx: &Context<D>) -> Self {
        let mut set = Self {
            own,
            membership: Arc::clone(&state.membership),
            slots: Default::default(),
            joining: None,
            links: Default::default(),
            source: None,
            doubts: 0,
            loss: None,
            own_loss: state.loss,
            dirty: RegionSet::default(),
            idle: RegionSet::default(),
        };
        set.follow(state, cx);
        set
    }

    pub fn follow<D>(&mut self, state: &PersistedState, cx: &Context<D>) {
        (self.membership, self.joining) = (Arc::clone(&state.membership), state.joining);
        self.slots = self.membership.slots();
        for (slot, leg) in self.slots.into_iter().enumerate() {
            let node = leg.filter(|it| it.state != LegState::Out).map(|it| it.node);
            let outdated = |session: &Session| {
                !self.is_required(slot) && session.missed != session.missed_from(&self.membership)
            };
            if self.node(slot) != node || self.session(slot).is_some_and(outdated) {
                self.links[slot] = node.map(|node| Link::new(node, cx));
            }
        }
        self.update_source();
    }

    pub fn node(&self, slot: Slot) -> Option<Uuid> {
        self.links[slot].as_ref().map(|link| link.node)
    }

    pub fn slot(&self, node: Uuid) -> Option<Slot> {
        (0..SLOTS).find(|slot| self.node(*slot) == Some(node))
    }

    pub fn session(&self, slot: Slot) -> Option<&Session> {
        self.links[slot].as_ref()?.session()
    }

    pub fn session_mut(&mut self, slot: Slot) -> Option<&mut Session> {
        self.links[slot].as_mut()?.session_mut()
    }

    pub fn sessions(&self) -> impl Iterator<Item = (Slot, &Session)> {
        (0..SLOTS).filter_map(|slot| Some((slot, self.session(slot)?)))
    }

    pub fn required_sessions(&self) -> impl Iterator<Item = (Slot, &Session)> {
        self.sessions().filter(|(slot, _)| self.is_required(*slot))
    }

    pub fn is_current(&self, slot: Slot, token: Token) -> bool {
        self.session(slot).is_some_and(|it| it.token == token)
    }

    pub fn is_own(&self, slot: Slot) -> bool {
        self.node(slot) == Some(self.own)
    }

    fn is_in_sync(&self, slot: Slot) -> bool {
        self.slots[slot].is_some_and(|leg| leg.state == LegState::InSync)
    }

    /// Whether I/O must wait for this leg.
    pub fn is_required(&self, slot: Slot) -> bool {
        let is_joining = self.slots[slot].is_some_and(|leg| Some(leg.node) == self.joining);
        self.is_in_sync(slot) || Guard::RequireJoiningLeg.applies(is_joining)
    }

    pub fn is_overdue(&self, slot: Slot, now: Timestamp) -> bool {
        self.links[slot]
            .as_ref()
            .is_some_and(|it| it.is_overdue(now))
    }

    /// A leg that lost power cannot tell what it lost, so a leg that may have it must stay.
    pub fn can_drop(&self, dropped: Slot) -> bool {
        let keeps_all = |(slot, session): (Slot, &Session)| {
            slot != dropped && self.is_in_sync(slot) && Guard::KeepCleanLeg.allows(session.clean)
        };
        !self.is_required(dropped) || Guard::KeepLastLeg.allows(self.sessions().any(keeps_all))
    }

    pub fn source(&self) -> Option<Slot> {
        self.source
    }

    pub fn is_serving(&self, now: Timestamp) -> bool {
        let holds = |slot| match self.session(slot) {
            Some(session) => {
                Guard::HoldLeases.allows(session.is_leased(now))
                    && Guard::StoreLossFirst.allows(self.loss == Some(session.stored.loss))
            }
            None => Guard::LeaveThroughMembership.is_off() && self.is_overdue(slot, now),
        };
        self.source.is_some()
            && Guard::StoreLossFirst.allows(self.loss == Some(self.own_loss))
            && (0..SLOTS).filter(|it| self.is_required(*it)).all(holds)
    }

    pub fn required_legs_are_equal(&self) -> bool {
        self.required_sessions().all(|(_, it)| it.stale.is_empty())
    }

    /// Whether every leg of the membership is in sync, connected, and equal to the others.
    pub fn is_fully_synced(&self) -> bool {
        let is_there = |slot: Slot| match self.slots[slot] {
            Some(leg) if leg.state == LegState::Out => Guard::KeepBitsForOutLegs.is_off(),
            Some(_) => self.is_in_sync(slot) && self.session(slot).is_some(),
            None => true,
        };
        (0..SLOTS).all(is_there) && self.required_legs_are_equal()
    }

    pub fn poll<D>(&mut self, cx: &mut Context<D>) {
        for slot in 0..SLOTS {
            if self.links[slot]
                .as_ref()
                .is_some_and(|it| it.is_unresponsive(cx))
            {
                self.close(slot, cx);
            }
            let (size, loss) = (self.membership.size, self.loss);
            if self
                .session_mut(slot)
                .is_some_and(|it| it.fails_to_store(size, loss, cx))
            {
                self.time_out(slot, cx);
            }
            if let Some(link) = &mut self.links[slot] {
                link.poll(&self.membership, loss, cx);
            }
        }
    }

    pub fn open(&mut self, slot: Slot, attempt: Token, mut session: Session, bitmap: &RegionSet) {
        if !self.is_required(slot) {
            session.clean = false;
            session.missed = session.missed_from(&self.membership);
        }
        let is_exempt = self.is_required(slot) && Guard::CopyAfterReconnecting.is_off();
        let is_counted = Guard::MergeBitmaps.is_on() || self.is_own(slot);
        let Some(link) = self.links[slot].as_mut().filter(|it| it.awaits(attempt)) else {
            return;
        };
        if is_counted {
            self.dirty.add(bitmap);
        }
        if !is_exempt {
            session.stale = self.dirty.clone();
        }
        link.open(session);
        self.update_source();
    }

    pub fn close<D>(&mut self, slot: Slot, cx: &Context<D>) {
        self.links[slot] = self.node(slot).map(|node| Link::new(node, cx));
        self.update_source();
    }

    pub fn fail<D>(&mut self, slot: Slot, cx: &Context<D>) {
        self.links[slot].iter_mut().for_each(|it| it.fail(cx));
        self.update_source();
    }

    /// A leg that connects and then never finishes must not hold I/O for ever.
    pub fn time_out<D>(&mut self, slot: Slot, cx: &Context<D>) {
        if self.can_drop(slot) {
            self.fail(slot, cx);
        } else {
            self.close(slot, cx);
        }
    }

    pub fn mark_dirty(&mut self, region: Region) {
        self.dirty.insert(region);
        if Guard::KeepBitsOfNewWrites.is_on() {
            self.idle.remove(region);
        }
    }

    /// Notes that the legs may differ in these regions.
    pub fn mark_stale(&mut self, regions: &RegionSet) {
        let source = self.source;
        self.doubts += 1;
        for slot in (0..SLOTS).filter(|slot| Some(*slot) != source) {
            self.session_mut(slot)
                .into_iter()
                .for_each(|it| it.stale.add(regions));
        }
    }

    fn update_source(&mut self) {
        self.idle = RegionSet::default();
        let is_eligible = |slot: &Slot| self.is_required(*slot) && self.session(*slot).is_some();
        self.source = self.source.filter(is_eligible);
        let is_down = |slot| self.is_required(slot) && self.session(slot).is_none();
        if self.source.is_none() && !(0..SLOTS).any(is_down) {
            self.elect();
        }
    }

    fn elect(&mut self) {
        let rank = |(slot, session): &(Slot, &Session)| {
            let clean = Guard::PreferCleanSource.allows(session.clean);
            (clean, session.stale.is_empty(), self.is_own(*slot))
        };
        self.source = self.required_sessions().max_by_key(rank).map(|it| it.0);
        self.doubts += 1;
        self.settle_loss();
        let winner = self.source.and_then(|slot| self.session_mut(slot));
        let uncertain = winner.map(|it| std::mem::take(&mut it.stale));
        if let Some(regions) = uncertain.filter(|_| Guard::CopyWhatSourceMayLack.is_on()) {
            self.mark_stale(&regions);
        }
    }

    /// In-sync legs that differ in their loss were cut off while a head told them of one.
    fn settle_loss(&mut self) {
        let Some(source) = self.source.and_then(|slot| self.session(slot)) else {
            return;
        };
        let known = self.loss.unwrap_or(source.stored.loss);
        let differs =
            |(slot, it): (Slot, &Session)| self.is_in_sync(slot) && it.stored.loss != known;
        let is_unfinished = self.loss.is_none() && self.sessions().any(differs);
        self.loss = Some(
            match Guard::ReportLoss.applies(!source.clean) || is_unfinished {
                true => source.token.into(),
                false => known,
            },
        );
    }

    /// The newest snapshot that every leg has which is being made equal to this view.
    pub fn base_of(&self, view: View) -> Option<SnapshotId> {
        let snapshots = &self.membership.snapshots;
        let earlier = match view {
            View::Live => snapshots.len(),
            View::Snapshot(id) => snapshots.iter().position(|it| *it == id)?,
        };
        snapshots[..earlier].last().copied()
    }
}
