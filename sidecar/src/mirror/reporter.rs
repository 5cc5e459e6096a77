//! What the node, and through it the controller, is told of a mirror.

use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Change, Node, Timestamp};
use davit_types::mirror::{Activity, ChangeRequest};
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
    holds_until: Option<Timestamp>,
    became_head: Option<Timestamp>,
    leased: Timestamp,
    asked: Option<(u64, ChangeRequest, Timestamp)>,
    retiring: Option<Uuid>,
    told: Option<(u64, Activity)>,
    progress_due: Timestamp,
}

impl Reporter {
    pub fn new(now: Timestamp) -> Self {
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

    pub fn has_given_up(&self, now: Timestamp) -> bool {
        let first = self.became_head.map(|since| since + LONGEST_HOLD);
        self.holds_until.or(first).is_some_and(|until| now > until)
    }

    pub fn note_lease(&mut self, now: Timestamp) {
        self.leased = now;
    }

    pub fn ask(&mut self, seen: u64, change: Change, now: Timestamp) {
        let ask = match change {
            Change::Drop(node) => ChangeRequest::Drop(node),
            Change::Join(node) => ChangeRequest::Join(node),
            _ => return,
        };
        self.asked = Some((seen, ask, now));
    }

    pub fn retire(&mut self, node: Option<Uuid>) {
        self.retiring = node;
    }

    pub fn retiring(&self) -> Option<Uuid> {
        self.retiring
    }

    /// Gives a report if there is news.
    pub fn review(&mut self, rules: &Node<Payload>, copied: u64, now: Timestamp) -> Option<Report> {
        let (membership, head) = (rules.membership(), rules.head());
        self.became_head = head.map(|_| self.became_head.unwrap_or(now));
        let renewed = rules.is_serving(now).then(|| now + LONGEST_HOLD);
        self.holds_until = head.and(renewed.or(self.holds_until));
        let is_current = |(seen, _, at): &(u64, ChangeRequest, Timestamp)| {
            *seen == membership.epoch && now < *at + LAPSE
        };
        let mut activity = Activity {
            serving: self.holds_until.is_some_and(|until| now <= until),
            headless: now > self.leased + LAPSE,
            unconfirmed: !rules.is_confirmed(),
            request: self.asked.filter(is_current).map(|(_, ask, _)| ask),
            retiring: self.retiring,
            remaining: Default::default(),
            copied,
        };
        let gist = |it: &Activity| {
            let flags = [it.serving, it.headless, it.unconfirmed];
            (flags, it.request, it.retiring)
        };
        let is_old = |(epoch, told): &(u64, Activity)| {
            *epoch == membership.epoch && gist(told) == gist(&activity)
        };
        if now < self.progress_due && self.told.as_ref().is_some_and(is_old) {
            return None;
        }
        self.progress_due = now + PROGRESS;
        let backlog = head.into_iter().flat_map(|head| head.backlog());
        let lacking = backlog.filter(|(_, bytes)| *bytes > 0);
        activity.remaining = lacking.map(|(node, bytes)| (node, bytes)).collect();
        let before = self.told.replace((membership.epoch, activity.clone()));
        (before != self.told).then(|| Report {
            membership: Arc::clone(membership),
            activity,
        })
    }
}
