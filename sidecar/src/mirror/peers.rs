//! A mirror's connections. A head dials each leg, and the leg answers over the same line.

use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Event, Message, Timestamp, ToHead};
use davit_types::mirror::peer_address;
use uuid::Uuid;

use super::frame::Frame;
use super::line::Line;
use super::payload::Payload;
use super::switchboard::Connection;
use super::{Mirror, Secret, Switchboard};

/// A new connection gets through sooner than TCP's next retry on an old one.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// How long a line outlives its secret. Legs get a new one at different moments, and a session
/// that ended meanwhile would make flushes wait for a copy of every marked region.
const OVERLAP: Duration = Duration::from_millis(1900);

pub struct Peers {
    pub addresses: BTreeMap<Uuid, SocketAddr>,
    mirror: Arc<Mirror>,
    switchboard: Arc<Switchboard>,
    lines: Vec<Line>,
    last_id: u64,
    /// Those whose trouble has been logged.
    troubled: Vec<Uuid>,
}

impl Peers {
    pub fn new(
        addresses: BTreeMap<Uuid, SocketAddr>,
        mirror: Arc<Mirror>,
        switchboard: Arc<Switchboard>,
    ) -> Self {
        Self {
            addresses,
            mirror,
            switchboard,
            lines: Vec::new(),
            last_id: 0,
            troubled: Vec::new(),
        }
    }

    pub fn send(&mut self, to: Uuid, frame: Frame) {
        self.send_over(to, frame.is_question(), frame);
    }

    /// Without a way to the node, the frame is lost.
    pub fn send_over(&mut self, to: Uuid, dialled: bool, frame: Frame) {
        if dialled && self.line_to(to, dialled).is_none() {
            self.dial(to);
        }
        if let Some(line) = self.line_to(to, dialled) {
            line.send(frame);
        }
    }

    /// There are two only while a secret is being replaced.
    fn line_to(&mut self, node: Uuid, dialled: bool) -> Option<&mut Line> {
        let lines = self.lines.iter_mut();
        lines
            .filter(|line| (line.node, line.is_dialled) == (node, dialled))
            .max_by_key(|line| (line.is_connected, line.id))
    }

    fn dial(&mut self, to: Uuid) {
        if let Some(address) = self.addresses.get(&to)
            && let Some(host) = self.host_of(self.switchboard.node)
            && let Some(secret) = self.mirror.secret()
        {
            let (volume, address) = (self.mirror.volume, peer_address(*address));
            let connection = self.switchboard.dial((volume, secret), host, to, address);
            self.add(to, true, secret, connection);
        }
    }

    /// A node keeps its UUID when it migrates, and its old self may still run with stale data. That
    /// one has never been told of its new host.
    pub fn accept(&mut self, from: Uuid, host: Ipv6Addr, secret: Secret, connection: Connection) {
        if self.host_of(from) != Some(host) || self.mirror.secret() != Some(secret) {
            return;
        }
        self.lines
            .retain(|line| line.is_dialled || line.node != from || line.secret != secret);
        self.add(from, false, secret, ready(Ok(connection)));
    }

    /// Sets an end to the lines of a former secret, and dials again for each until then.
    pub fn follow_secret(&mut self, now: Timestamp) {
        let (secret, mut outdated) = (self.mirror.secret(), Vec::new());
        for line in self.lines.iter_mut().filter(|it| Some(it.secret) != secret) {
            line.ends.get_or_insert(now + OVERLAP);
            outdated.extend(line.is_dialled.then_some(line.node));
        }
        for node in outdated {
            let is_current = |it: &Line| it.is_dialled && it.node == node && it.ends.is_none();
            if !self.lines.iter().any(is_current) {
                self.dial(node);
            }
        }
    }

    /// The session goes on over the new line, while the old one brings the answers that it owes.
    pub fn switch_to(&mut self, id: u64) {
        let Some(new) = self.lines.iter().find(|it| it.id == id && it.is_dialled) else {
            return;
        };
        let (node, mut session) = (new.node, None);
        // They are in the order of their ids.
        for line in (self.lines.iter_mut()).filter(|it| it.is_dialled && it.node == node) {
            if line.id == id {
                (line.is_connected, line.session) = (true, session);
                return;
            }
            session = line.session.take().or(session);
        }
    }

    fn host_of(&self, node: Uuid) -> Option<Ipv6Addr> {
        self.addresses.get(&node).map(|it| match it.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        })
    }

    fn add(
        &mut self,
        node: Uuid,
        dialled: bool,
        secret: Secret,
        connection: impl Future<Output = io::Result<Connection>> + 'static,
    ) {
        self.last_id += 1;
        let name = (self.last_id, node, dialled);
        let line = Line::open(name, secret, connection, Arc::clone(&self.mirror));
        self.lines.push(line);
    }

    /// Says who sent a frame, unless its line has been given up.
    pub fn hear(&mut self, id: u64, frame: &Frame, now: Timestamp) -> Option<Uuid> {
        let line = self.lines.iter_mut().find(|line| line.id == id)?;
        line.heard = now;
        let (node, dialled) = (line.node, line.is_dialled);
        if let Frame::Rule(Message::ToHead(ToHead::Opened { session, .. })) = frame {
            self.line_to(node, dialled)?.session = Some(*session);
            self.troubled.retain(|it| *it != node);
        }
        Some(node)
    }

    /// Calls may have been lost with the line, so the head is told that its session has ended.
    pub fn lose(&mut self, id: u64, error: &io::Error) -> Option<Event<Payload>> {
        let line = self.lines.extract_if(.., |line| line.id == id).next()?;
        if line.is_dialled
            && self.line_to(line.node, true).is_none()
            && !self.troubled.contains(&line.node)
            && self.mirror.report().activity.serving
        {
            self.troubled.push(line.node);
            let (volume, node) = (self.mirror.volume, line.node);
            tracing::warn!("volume {volume} cannot reach its leg on node {node}: {error}");
        }
        let session = line.session?;
        Some(Event::Received {
            from: line.node,
            message: Message::ToHead(ToHead::Closed { session }),
        })
    }

    pub fn expired(&self, now: Timestamp) -> Vec<u64> {
        let is_over = |line: &&Line| {
            now > line.heard + LONGEST_SILENCE || line.ends.is_some_and(|end| now >= end)
        };
        self.lines
            .iter()
            .filter(is_over)
            .map(|line| line.id)
            .collect()
    }
}
