//! What the node, and through it the controller, is told of a mirror.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Change, Epoch, Moment, Node, NodeId};
use davit_types::mirror::{Activity, Ask};
use uuid::Uuid;

use super::Report;
use super::payload::Payload;

/// How long a head that cannot serve holds requests. Then its clients are to try other paths.
const LONGEST_HOLD: Duration = Duration::from_secs(3);
/// Heads renew leases and repeat requests twice in this time.
const LAPSE: Duration = Duration::from_millis(1100);
/// Progress alone is news no more often than this.
const PROGRESS: Duration = Duration::from_secs(1);

pub struct Reporter {
    /// Until when this node holds requests as head.
    holds_until: Option<Moment>,
    became_head: Option<Moment>,
    leased: Moment,
    asked: Option<(Epoch, Ask, Moment)>,
    retiring: Option<NodeId>,
    told: Option<(Epoch, Activity)>,
    progress_due: Moment,
}

impl Reporter {
    pub fn new(now: Moment) -> Self {
        Self {
            holds_until: None,
            became_head: None,
            leased: now,
            asked: None,
            retiring: None,
            told: None,
            progress_due: now,
        }
    }

    pub fn has_given_up(&self, now: Moment) -> bool {
        let first = self.became_head.map(|since| since + LONGEST_HOLD);
        self.holds_until.or(first).is_some_and(|until| now > until)
    }

    pub fn note_lease(&mut self, now: Moment) {
        self.leased = now;
    }

    pub fn ask(&mut self, seen: Epoch, change: Change, now: Moment) {
        let ask = match change {
            Change::Drop(node) => Ask::Drop(uuid(node)),
            Change::Join(node) => Ask::Join(uuid(node)),
            _ => return,
        };
        self.asked = Some((seen, ask, now));
    }

    pub fn retire(&mut self, node: Option<NodeId>) {
        self.retiring = node;
    }

    pub fn retiring(&self) -> Option<NodeId> {
        self.retiring
    }

    /// Gives a report if there is news.
    pub fn review(&mut self, rules: &Node<Payload>, copied: u64, now: Moment) -> Option<Report> {
        let (record, head) = (rules.record(), rules.head());
        self.became_head = head.map(|_| self.became_head.unwrap_or(now));
        let renewed = rules.is_serving(now).then(|| now + LONGEST_HOLD);
        self.holds_until = head.and(renewed.or(self.holds_until));
        let is_current =
            |(seen, _, at): &(Epoch, Ask, Moment)| *seen == record.epoch && now < *at + LAPSE;
        let mut activity = Activity {
            serving: self.holds_until.is_some_and(|until| now <= until),
            headless: now > self.leased + LAPSE,
            unconfirmed: !rules.is_confirmed(),
            request: self.asked.filter(is_current).map(|(_, ask, _)| ask),
            retiring: self.retiring.map(uuid),
            remaining: Default::default(),
            copied,
        };
        let gist = |it: &Activity| {
            let flags = [it.serving, it.headless, it.unconfirmed];
            (flags, it.request, it.retiring)
        };
        let is_old = |(epoch, told): &(Epoch, Activity)| {
            *epoch == record.epoch && gist(told) == gist(&activity)
        };
        if now < self.progress_due && self.told.as_ref().is_some_and(is_old) {
            return None;
        }
        self.progress_due = now + PROGRESS;
        let backlog = head.into_iter().flat_map(|head| head.backlog());
        let lacking = backlog.filter(|(_, bytes)| *bytes > 0);
        activity.remaining = lacking.map(|(node, bytes)| (uuid(node), bytes)).collect();
        let before = self.told.replace((record.epoch, activity.clone()));
        (before != self.told).then(|| Report {
            record: Arc::clone(record),
            activity,
        })
    }
}

fn uuid(node: NodeId) -> Uuid {
    Uuid::from_u128(node.0)
}
