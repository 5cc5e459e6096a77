//! A mirror's connections. A head dials each leg, and the leg answers over the same line.

use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use davit_api::mirror::peer_address;
use davit_mirror::{Event, Message, Moment, NodeId, ToHead};
use uuid::Uuid;

use super::frame::Frame;
use super::line::Line;
use super::payload::Payload;
use super::{Mirror, Switchboard};

/// A new connection gets through sooner than TCP's next retry on an old one.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

pub struct Peers {
    pub addresses: BTreeMap<Uuid, SocketAddr>,
    mirror: Arc<Mirror>,
    switchboard: Arc<Switchboard>,
    lines: Vec<Line>,
    last_id: u64,
    /// Those whose trouble has been logged.
    troubled: Vec<NodeId>,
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

    pub fn send(&mut self, to: NodeId, frame: Frame) {
        self.send_over(to, frame.is_question(), frame);
    }

    /// Without a way to the node, the frame is lost.
    pub fn send_over(&mut self, to: NodeId, dialled: bool, frame: Frame) {
        let is_it = |line: &&Line| (line.node, line.is_dialled) == (to, dialled);
        if dialled
            && !self.lines.iter().any(|line| is_it(&line))
            && let Some(address) = self.addresses.get(&Uuid::from_u128(to.0))
            && let Some(host) = self.host_of(self.switchboard.node)
        {
            let stream = self
                .switchboard
                .dial(&self.mirror, host, to, peer_address(*address));
            self.add(to, true, stream);
        }
        if let Some(line) = self.lines.iter().find(is_it) {
            line.send(frame);
        }
    }

    /// A node keeps its UUID when it migrates, and its old self may still run with stale data. That
    /// one has never been told of its new host.
    pub fn accept(&mut self, from: NodeId, host: Ipv6Addr, stream: TcpStream) {
        if self.host_of(Uuid::from_u128(from.0)) != Some(host) {
            return;
        }
        self.lines
            .retain(|line| line.is_dialled || line.node != from);
        self.add(from, false, ready(Ok(stream)));
    }

    fn host_of(&self, node: Uuid) -> Option<Ipv6Addr> {
        self.addresses.get(&node).map(|it| match it.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        })
    }

    fn add(
        &mut self,
        node: NodeId,
        dialled: bool,
        stream: impl Future<Output = io::Result<TcpStream>> + 'static,
    ) {
        self.last_id += 1;
        let name = (self.last_id, node, dialled);
        self.lines
            .push(Line::open(name, stream, Arc::clone(&self.mirror)));
    }

    /// Says who sent a frame, unless its line has been given up.
    pub fn hear(&mut self, id: u64, frame: &Frame, now: Moment) -> Option<NodeId> {
        let line = self.lines.iter_mut().find(|line| line.id == id)?;
        line.heard = now;
        if let Frame::Rule(Message::ToHead(ToHead::Opened { session, .. })) = frame {
            line.session = Some(*session);
            self.troubled.retain(|node| *node != line.node);
        }
        Some(line.node)
    }

    /// Calls may have been lost with the line, so the head is told that its session has ended.
    pub fn lose(&mut self, id: u64, error: &io::Error) -> Option<Event<Payload>> {
        let line = self.lines.extract_if(.., |line| line.id == id).next()?;
        if line.is_dialled
            && !self.troubled.contains(&line.node)
            && self.mirror.report().activity.serving
        {
            self.troubled.push(line.node);
            let (volume, node) = (self.mirror.volume, Uuid::from_u128(line.node.0));
            tracing::warn!("volume {volume} cannot reach its leg on node {node}: {error}");
        }
        let session = line.session?;
        Some(Event::Received {
            from: line.node,
            message: Message::ToHead(ToHead::Closed { session }),
        })
    }

    pub fn lines(&self) -> Vec<u64> {
        self.lines.iter().map(|line| line.id).collect()
    }

    pub fn silent(&self, now: Moment) -> Vec<u64> {
        let is_silent = |line: &&Line| now > line.heard + LONGEST_SILENCE;
        self.lines
            .iter()
            .filter(is_silent)
            .map(|line| line.id)
            .collect()
    }
}
