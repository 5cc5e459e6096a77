//! What a node reports of its mirror to the agent, and through the agent to the controller.

use std::sync::Arc;
use std::time::Duration;

use davit_types::membership::Membership;
use davit_types::mirror::{Activity, ChangeRequest};
use uuid::Uuid;

use crate::{Change, Node, Timestamp};

/// How long a head that cannot serve holds requests. Then its clients must try other paths.
const HOLD_TIMEOUT: Duration = Duration::from_secs(3);
/// Heads renew leases and repeat requests twice in this time.
const EXPIRY: Duration = Duration::from_millis(1100);
/// Progress alone is reported no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    /// The stored membership that `activity` is about.
    pub membership: Arc<Membership>,
    pub activity: Activity,
}

#[derive(Default)]
pub struct Reporter {
    /// Until when this node holds requests as head.
    holds_until: Option<Timestamp>,
    became_head: Option<Timestamp>,
    last_renewal: Timestamp,
    requested: Option<(u64, ChangeRequest, Timestamp)>,
    pub retiring: Option<Uuid>,
    reported: Option<(u64, Activity)>,
    progress_due: Timestamp,
}

impl Reporter {
    pub fn new(now: Timestamp) -> Self {
        Self {
            last_renewal: now,
            progress_due: now,
            ..Self::default()
        }
    }

    /// Whether this node is a head that has held requests for too long.
    pub fn has_hold_expired(&self, now: Timestamp) -> bool {
        let first = self.became_head.map(|since| since + HOLD_TIMEOUT);
        self.holds_until.or(first).is_some_and(|until| now > until)
    }

    /// Call this when the node's leg sends [`ToHead::Renewed`](crate::ToHead::Renewed).
    pub fn note_renewal(&mut self, now: Timestamp) {
        self.last_renewal = now;
    }

    /// Call this for each [`Effect::RequestChange`](crate::Effect::RequestChange).
    pub fn request(&mut self, seen: u64, change: Change, now: Timestamp) {
        let request = match change {
            Change::Drop(node) => ChangeRequest::Drop(node),
            Change::Join(node) => ChangeRequest::Join(node),
            _ => return,
        };
        self.requested = Some((seen, request, now));
    }

    /// Returns a report if anything has changed. `copied` is what the leg has read for copies.
    pub fn next_report<D: Clone>(
        &mut self,
        rules: &Node<D>,
        copied: u64,
        now: Timestamp,
    ) -> Option<Report> {
        let (membership, head) = (rules.membership(), rules.head());
        self.became_head = head.map(|_| self.became_head.unwrap_or(now));
        let renewed = rules.is_serving(now).then(|| now + HOLD_TIMEOUT);
        self.holds_until = head.and(renewed.or(self.holds_until));
        let is_current = |(seen, _, at): &(u64, ChangeRequest, Timestamp)| {
            *seen == membership.epoch && now < *at + EXPIRY
        };
        let mut activity = Activity {
            serving: self.holds_until.is_some_and(|until| now <= until),
            headless: now > self.last_renewal + EXPIRY,
            unconfirmed: !rules.is_confirmed(),
            request: self
                .requested
                .filter(is_current)
                .map(|(_, request, _)| request),
            retiring: self.retiring,
            remaining: Default::default(),
            copied,
        };
        let summary = |it: &Activity| {
            let flags = [it.serving, it.headless, it.unconfirmed];
            (flags, it.request, it.retiring)
        };
        let is_old = |(epoch, reported): &(u64, Activity)| {
            *epoch == membership.epoch && summary(reported) == summary(&activity)
        };
        if now < self.progress_due && self.reported.as_ref().is_some_and(is_old) {
            return None;
        }
        self.progress_due = now + PROGRESS_INTERVAL;
        let backlog = head.into_iter().flat_map(|head| head.backlog());
        let lacking = backlog.filter(|(_, bytes)| *bytes > 0);
        activity.remaining = lacking.collect();
        let before = self.reported.replace((membership.epoch, activity.clone()));
        (before != self.reported).then(|| Report {
            membership: Arc::clone(membership),
            activity,
        })
    }
}
