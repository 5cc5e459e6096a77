//! A mirror's connections. A head dials each leg, and the leg answers over the same connection.

use std::collections::BTreeMap;
use std::future::ready;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use davit_mirror::{Event, Message, Timestamp, ToHead};
use davit_types::mirror::peer_address;
use uuid::Uuid;

use super::cipher::Secret;
use super::connection::Connection;
use super::endpoint::{Endpoint, SecureStream};
use super::frame::Frame;
use super::payload::Payload;
use super::transport::PeerTransport;

/// A new connection gets through sooner than TCP's next retry on an old one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a connection outlives its secret. Legs get a new secret at different moments, and a
/// session that ended meanwhile would make flushes wait for a copy of every dirty region.
const SECRET_OVERLAP: Duration = Duration::from_millis(1900);

pub struct Connections<E> {
    pub addresses: BTreeMap<Uuid, SocketAddr>,
    mirror: Arc<E>,
    transport: Arc<PeerTransport<E>>,
    all: Vec<Connection>,
    last_id: u64,
    /// The nodes whose failure has been logged.
    warned: Vec<Uuid>,
}

impl<E: Endpoint> Connections<E> {
    pub fn new(
        addresses: BTreeMap<Uuid, SocketAddr>,
        mirror: Arc<E>,
        transport: Arc<PeerTransport<E>>,
    ) -> Self {
        Self {
            addresses,
            mirror,
            transport,
            all: Vec::new(),
            last_id: 0,
            warned: Vec::new(),
        }
    }

    pub fn send(&mut self, to: Uuid, frame: Frame) {
        self.send_over(to, frame.is_request(), frame);
    }

    /// Without a way to the node, the frame is lost.
    pub fn send_over(&mut self, to: Uuid, dialled: bool, frame: Frame) {
        if dialled && self.connection_to(to, dialled).is_none() {
            self.dial(to);
        }
        if let Some(connection) = self.connection_to(to, dialled) {
            connection.send(frame);
        }
    }

    /// There are two only while a secret is being replaced.
    fn connection_to(&mut self, node: Uuid, dialled: bool) -> Option<&mut Connection> {
        (self.all.iter_mut())
            .filter(|it| (it.node, it.is_dialled) == (node, dialled))
            .max_by_key(|it| (it.is_connected, it.id))
    }

    fn dial(&mut self, to: Uuid) {
        if let Some(address) = self.addresses.get(&to)
            && let Some(host) = self.host_of(self.transport.node)
            && let Some(secret) = self.mirror.secret()
        {
            let (volume, address) = (self.mirror.volume(), peer_address(*address));
            let stream = self.transport.dial((volume, secret), host, to, address);
            self.add(to, true, secret, stream);
        }
    }

    /// A node keeps its UUID when it migrates, and its old instance may still run with stale data.
    /// That instance has never been told of the new host.
    pub fn accept(&mut self, from: Uuid, host: Ipv6Addr, secret: Secret, stream: SecureStream) {
        if self.host_of(from) != Some(host) || self.mirror.secret() != Some(secret) {
            return;
        }
        self.all
            .retain(|it| it.is_dialled || it.node != from || it.secret != secret);
        self.add(from, false, secret, ready(Ok(stream)));
    }

    /// Sets a deadline for the connections of a former secret, and dials again for each until then.
    pub fn follow_secret(&mut self, now: Timestamp) {
        let (secret, mut outdated) = (self.mirror.secret(), Vec::new());
        for connection in self.all.iter_mut().filter(|it| Some(it.secret) != secret) {
            connection.ends.get_or_insert(now + SECRET_OVERLAP);
            outdated.extend(connection.is_dialled.then_some(connection.node));
        }
        for node in outdated {
            let is_current =
                |it: &Connection| it.is_dialled && it.node == node && it.ends.is_none();
            if !self.all.iter().any(is_current) {
                self.dial(node);
            }
        }
    }

    /// The session goes on over the new connection, while the old one brings the replies that it
    /// owes.
    pub fn switch_to(&mut self, id: u64) {
        let Some(new) = self.all.iter().find(|it| it.id == id && it.is_dialled) else {
            return;
        };
        let (node, mut session) = (new.node, None);
        // The connections are in the order of their ids.
        for connection in (self.all.iter_mut()).filter(|it| it.is_dialled && it.node == node) {
            if connection.id == id {
                (connection.is_connected, connection.session) = (true, session);
                return;
            }
            session = connection.session.take().or(session);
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
        stream: impl Future<Output = io::Result<SecureStream>> + 'static,
    ) {
        self.last_id += 1;
        let name = (self.last_id, node, dialled);
        let connection = Connection::open(name, secret, stream, Arc::clone(&self.mirror));
        self.all.push(connection);
    }

    /// Returns who sent a frame, unless its connection has been closed.
    pub fn note_received(&mut self, id: u64, frame: &Frame, now: Timestamp) -> Option<Uuid> {
        let connection = self.all.iter_mut().find(|it| it.id == id)?;
        connection.last_received = now;
        let (node, dialled) = (connection.node, connection.is_dialled);
        if let Frame::Message(Message::ToHead(ToHead::Opened { session, .. })) = frame {
            self.connection_to(node, dialled)?.session = Some(*session);
            self.warned.retain(|it| *it != node);
        }
        Some(node)
    }

    /// Calls may have been lost with the connection, so the head is told that its session has
    /// ended.
    pub fn lose(&mut self, id: u64, error: &io::Error) -> Option<Event<Payload>> {
        let connection = self.all.extract_if(.., |it| it.id == id).next()?;
        if connection.is_dialled
            && self.connection_to(connection.node, true).is_none()
            && !self.warned.contains(&connection.node)
            && self.mirror.is_serving()
        {
            self.warned.push(connection.node);
            let (volume, node) = (self.mirror.volume(), connection.node);
            tracing::warn!("volume {volume} cannot reach its leg on node {node}: {error}");
        }
        let session = connection.session?;
        Some(Event::Received {
            from: connection.node,
            message: Message::ToHead(ToHead::Closed { session }),
        })
    }

    pub fn expired(&self, now: Timestamp) -> Vec<u64> {
        let is_over = |it: &&Connection| {
            now > it.last_received + IDLE_TIMEOUT || it.ends.is_some_and(|end| now >= end)
        };
        let expired = self.all.iter().filter(is_over);
        expired.map(|it| it.id).collect()
    }
}
