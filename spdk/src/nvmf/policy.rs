//! What the owner of a subsystem decides about its clients and their requests.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use super::peer;
use crate::Result;
use crate::disk::Direction;

/// Its methods run on the reactor of the queue that they are about, and must not block.
pub trait Policy: Send + Sync {
    fn judge(&self, login: &Login) -> Verdict;

    /// Follows an `Admit`, if the node has room for the client.
    fn connected(&self, login: &Login);

    /// Follows `connected`, for an admin queue. `shut_down` says that the host ended it in order.
    fn disconnected(&self, login: &Login, shut_down: bool);

    /// How many of the largest requests may pass in a second, if that is limited.
    fn requests_per_second(&self) -> Option<u64>;

    /// Counts a read or write against the limits, unless it would have to wait.
    fn try_pass(&self, direction: Direction, bytes: u64) -> bool;

    /// Waits until the limits let a read or write pass, but not beyond `deadline`.
    fn pace(
        self: Arc<Self>,
        direction: Direction,
        bytes: u64,
        deadline: Instant,
    ) -> Pin<Box<dyn Future<Output = ()>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `with_secret` is kept in the [`Login`]. It is the subsystem that asks for the secret.
    Admit {
        with_secret: bool,
    },
    TryLater,
    DoNotRetry,
}

/// A queue's Connect command.
#[derive(Clone, Debug)]
pub struct Login {
    /// Later ones have higher ids.
    pub id: u64,
    /// The NQN that the host claims.
    pub host: String,
    pub is_admin: bool,
    pub with_secret: bool,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Login {
    /// Whether the peer's socket belongs to root or to this process's user. It fails unless the
    /// socket is open, and on this host.
    pub fn is_from_own_user(&self) -> Result<bool> {
        let owner = peer::owner(self.peer, self.local)?;
        Ok(owner.is_root() || owner == nix::unistd::geteuid())
    }
}
