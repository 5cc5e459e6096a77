//! Carries a mirror's messages between nodes.
//!
//! The node's one [`PeerTransport`] listens, dials and runs the handshake of the `cipher`. Each mirror
//! is an [`Endpoint`] with its own [`Connections`], over which [`Frame`]s travel in encrypted records.

mod buffer;
mod cipher;
mod connection;
mod connections;
mod endpoint;
mod frame;
mod payload;
mod transport;
mod x25519;

pub use cipher::Secret;
pub use connections::Connections;
pub use endpoint::{Endpoint, PeerEvent};
pub use frame::{Frame, RegionDigest};
pub use payload::Payload;
pub use transport::{PeerTransport, peer_protocol};
