//! What the owner of a subsystem decides about its clients and their requests.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use super::socket_owner;
use crate::Result;
use crate::disk::Direction;

/// The methods run on the reactor of the queue that they are about, and must not block.
pub trait Policy: Send + Sync {
    fn check_connect(&self, client: &ClientQueue) -> ConnectDecision;

    /// Follows an `Accept`, if the node has room for the client.
    fn connected(&self, client: &ClientQueue);

    /// Follows `connected`, for an admin queue. `shut_down` says that the host shut down cleanly.
    fn disconnected(&self, client: &ClientQueue, shut_down: bool);

    /// How many of the largest requests may pass in a second, if that is limited.
    fn requests_per_second(&self) -> Option<u64>;

    /// Counts a read or write against the limits, unless it would have to wait.
    fn try_charge(&self, direction: Direction, bytes: u64) -> bool;

    /// Waits until the limits let a read or write pass, but not beyond `deadline`.
    fn throttle(
        self: Arc<Self>,
        direction: Direction,
        bytes: u64,
        deadline: Instant,
    ) -> Pin<Box<dyn Future<Output = ()>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectDecision {
    /// `with_secret` is kept in the [`ClientQueue`]. The subsystem asks for the secret.
    Accept {
        with_secret: bool,
    },
    TryLater,
    DoNotRetry,
}

/// A client's queue, as its Connect command describes it.
#[derive(Clone, Debug)]
pub struct ClientQueue {
    /// Later queues have higher ids.
    pub id: u64,
    /// The NQN that the host claims.
    pub host: String,
    pub is_admin: bool,
    pub with_secret: bool,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl ClientQueue {
    /// Whether the peer's socket belongs to root or to this process's user. Fails unless the socket
    /// is open, and on this host.
    pub fn is_from_own_user(&self) -> Result<bool> {
        let owner = socket_owner::owner(self.peer, self.local)?;
        Ok(owner.is_root() || owner == nix::unistd::geteuid())
    }
}
