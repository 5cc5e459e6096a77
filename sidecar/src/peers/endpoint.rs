//! What the transport needs from the mirror that it serves, and what it tells the mirror.

use std::io;
use std::net::{Ipv6Addr, TcpStream};

use uuid::Uuid;

use super::cipher::{Cipher, Secret};
use super::frame::Frame;

pub trait Endpoint: Send + Sync + 'static {
    fn volume(&self) -> Uuid;
    /// Without a secret, the mirror neither calls its peers nor answers them.
    fn secret(&self) -> Option<Secret>;
    fn is_serving(&self) -> bool;
    fn deliver(&self, event: PeerEvent);
}

pub enum PeerEvent {
    /// A node has called from this host, and has proved that it knows this secret.
    Accepted(Uuid, Ipv6Addr, Secret, Box<SecureStream>),
    /// This event and the next two carry the id of a connection.
    Connected(u64),
    Received(u64, Frame),
    Lost(u64, io::Error),
}

/// A stream whose two sides have proved themselves.
pub struct SecureStream {
    pub stream: TcpStream,
    pub cipher: Cipher,
}
