//! What the head knows of its legs: which count, which is the source, and where they may differ.

use std::sync::Arc;

use super::link::{Link, Session};
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{LegState, MAX_LEGS, Moment, NodeId, Record, Region, Regions, Standing, Token};

/// A leg's place in the record.
pub type Seat = usize;

pub struct Roster {
    own: NodeId,
    pub record: Arc<Record>,
    /// The record may have it as in sync already, so it counts as such until the epoch changes.
    pub joining: Option<NodeId>,
    /// Legs that are out have none.
    links: [Option<Link>; MAX_LEGS],
    /// The leg that the others are made equal to. There is one while no required leg is away.
    source: Option<Seat>,
    pub elections: u64,
    /// The union of the legs' marks, and of those that queued writes will make.
    pub marked: Regions,
    /// Marked regions that nothing has touched since they were picked for unmarking.
    pub idle: Regions,
}

impl Roster {
    pub fn new<D>(own: NodeId, standing: &Standing, turn: &Turn<D>) -> Self {
        let mut roster = Self {
            own,
            record: Arc::clone(&standing.record),
            joining: None,
            links: Default::default(),
            source: None,
            elections: 0,
            marked: Regions::default(),
            idle: Regions::default(),
        };
        roster.follow(standing, turn);
        roster
    }

    pub fn follow<D>(&mut self, standing: &Standing, turn: &Turn<D>) {
        (self.record, self.joining) = (Arc::clone(&standing.record), standing.joining);
        for (seat, member) in self.record.legs.into_iter().enumerate() {
            let node = member
                .filter(|it| it.state != LegState::Out)
                .map(|it| it.node);
            let outdated = |session: &Session| {
                !self.is_required(seat) && session.missed != session.missed_from(&self.record)
            };
            if self.node(seat) != node || self.session(seat).is_some_and(outdated) {
                self.links[seat] = node.map(|node| Link::new(node, turn));
            }
        }
        self.reconsider();
    }

    pub fn node(&self, seat: Seat) -> Option<NodeId> {
        self.links[seat].as_ref().map(|link| link.node)
    }

    pub fn seat(&self, node: NodeId) -> Option<Seat> {
        (0..MAX_LEGS).find(|seat| self.node(*seat) == Some(node))
    }

    pub fn session(&self, seat: Seat) -> Option<&Session> {
        self.links[seat].as_ref()?.session()
    }

    pub fn session_mut(&mut self, seat: Seat) -> Option<&mut Session> {
        self.links[seat].as_mut()?.session_mut()
    }

    pub fn sessions(&self) -> impl Iterator<Item = (Seat, &Session)> {
        (0..MAX_LEGS).filter_map(|seat| Some((seat, self.session(seat)?)))
    }

    pub fn required_sessions(&self) -> impl Iterator<Item = (Seat, &Session)> {
        self.sessions().filter(|(seat, _)| self.is_required(*seat))
    }

    pub fn is_current(&self, seat: Seat, token: Token) -> bool {
        self.session(seat).is_some_and(|it| it.token == token)
    }

    pub fn is_own(&self, seat: Seat) -> bool {
        self.node(seat) == Some(self.own)
    }

    fn is_in_sync(&self, seat: Seat) -> bool {
        self.record.legs[seat].is_some_and(|leg| leg.state == LegState::InSync)
    }

    /// Whether I/O must wait for this leg.
    pub fn is_required(&self, seat: Seat) -> bool {
        let is_joining = self.record.legs[seat].is_some_and(|leg| Some(leg.node) == self.joining);
        self.is_in_sync(seat) || Guard::BindBeforeJoining.objects(is_joining)
    }

    pub fn is_overdue(&self, seat: Seat, now: Moment) -> bool {
        self.links[seat]
            .as_ref()
            .is_some_and(|it| it.is_overdue(now))
    }

    /// A leg that lost power cannot tell what it lost, so it must not outlast one that may have it.
    pub fn can_spare(&self, spared: Seat) -> bool {
        let keeps_all = |(seat, session): (Seat, &Session)| {
            seat != spared && self.is_in_sync(seat) && Guard::KeepWholeLeg.allows(session.whole)
        };
        !self.is_required(spared) || Guard::KeepLastLeg.allows(self.sessions().any(keeps_all))
    }

    pub fn source(&self) -> Option<Seat> {
        self.source
    }

    pub fn is_serving(&self, now: Moment) -> bool {
        let holds = |seat| match self.session(seat) {
            Some(session) => Guard::HoldLeases.allows(session.is_leased(now)),
            None => Guard::LeaveThroughRecord.is_off() && self.is_overdue(seat, now),
        };
        self.source.is_some() && (0..MAX_LEGS).filter(|it| self.is_required(*it)).all(holds)
    }

    pub fn required_legs_are_equal(&self) -> bool {
        self.required_sessions().all(|(_, it)| it.stale.is_empty())
    }

    /// Whether every leg of the record is in sync, connected, and equal to the others.
    pub fn is_complete(&self) -> bool {
        let is_there = |seat: Seat| match self.record.legs[seat] {
            Some(leg) if leg.state == LegState::Out => Guard::KeepMarksForOutLegs.is_off(),
            Some(_) => self.is_in_sync(seat) && self.session(seat).is_some(),
            None => true,
        };
        (0..MAX_LEGS).all(is_there) && self.required_legs_are_equal()
    }

    pub fn tend<D>(&mut self, turn: &mut Turn<D>) {
        for seat in 0..MAX_LEGS {
            if self.links[seat]
                .as_ref()
                .is_some_and(|it| it.is_silent(turn))
            {
                self.close(seat, turn);
            }
            let size = self.record.size;
            if self
                .session_mut(seat)
                .is_some_and(|it| it.fails_to_grow(size, turn))
            {
                self.time_out(seat, turn);
            }
            if let Some(link) = &mut self.links[seat] {
                link.tend(&self.record, turn);
            }
        }
    }

    pub fn open(&mut self, seat: Seat, attempt: Token, mut session: Session, marks: &Regions) {
        if !self.is_required(seat) {
            session.whole = false;
            session.missed = session.missed_from(&self.record);
        }
        let is_exempt = self.is_required(seat) && Guard::CopyAfterReconnecting.is_off();
        let is_counted = Guard::UniteMarks.is_on() || self.is_own(seat);
        let Some(link) = self.links[seat].as_mut().filter(|it| it.awaits(attempt)) else {
            return;
        };
        if is_counted {
            self.marked.add(marks);
        }
        if !is_exempt {
            session.stale = self.marked.clone();
        }
        link.open(session);
        self.reconsider();
    }

    pub fn close<D>(&mut self, seat: Seat, turn: &Turn<D>) {
        self.links[seat] = self.node(seat).map(|node| Link::new(node, turn));
        self.reconsider();
    }

    pub fn give_up<D>(&mut self, seat: Seat, turn: &Turn<D>) {
        self.links[seat].iter_mut().for_each(|it| it.give_up(turn));
        self.reconsider();
    }

    /// A leg that connects and then never finishes must not hold I/O for ever.
    pub fn time_out<D>(&mut self, seat: Seat, turn: &Turn<D>) {
        if self.can_spare(seat) {
            self.give_up(seat, turn);
        } else {
            self.close(seat, turn);
        }
    }

    pub fn touch(&mut self, region: Region) {
        self.marked.insert(region);
        if Guard::KeepMarksOfNewWrites.is_on() {
            self.idle.remove(region);
        }
    }

    /// Notes that the legs may differ in these regions.
    pub fn doubt(&mut self, regions: &Regions) {
        let source = self.source;
        for seat in (0..MAX_LEGS).filter(|seat| Some(*seat) != source) {
            self.session_mut(seat)
                .into_iter()
                .for_each(|it| it.stale.add(regions));
        }
    }

    fn reconsider(&mut self) {
        self.idle = Regions::default();
        let is_fit = |seat: &Seat| self.is_required(*seat) && self.session(*seat).is_some();
        self.source = self.source.filter(is_fit);
        let is_away = |seat| self.is_required(seat) && self.session(seat).is_none();
        if self.source.is_none() && !(0..MAX_LEGS).any(is_away) {
            self.elect();
        }
    }

    fn elect(&mut self) {
        let merit = |(seat, session): &(Seat, &Session)| {
            let whole = Guard::PreferWholeSource.allows(session.whole);
            (whole, session.stale.is_empty(), self.is_own(*seat))
        };
        self.source = self.required_sessions().max_by_key(merit).map(|it| it.0);
        self.elections += 1;
        let winner = self.source.and_then(|seat| self.session_mut(seat));
        let uncertain = winner.map(|it| std::mem::take(&mut it.stale));
        if let Some(regions) = uncertain.filter(|_| Guard::CopyWhatSourceMayLack.is_on()) {
            self.doubt(&regions);
        }
    }
}
