//! Who a caller is, and what that lets them do.

pub mod folders;
pub mod snode;
mod tokens;

use std::fmt;
use std::net::SocketAddr;

use axum::http::Method;
use davit_api::{Code, Problem};
use uuid::Uuid;

use snode::SnodeDoor;
pub use tokens::{TOKEN_FILES, Ticket, TokenError, Tokens};

/// An extension of every request that reaches a handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub peer: Peer,
    pub token: Option<Token>,
}

/// What the connection proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Socket {
        uid: u32,
    },
    Tcp {
        address: SocketAddr,
        /// Present only if the client CA vouches for it.
        certificate: Option<Fingerprint>,
    },
}

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

/// Which token a request showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Full,
    ReadOnly,
    /// That of the shipment which the request names.
    Ticket,
    Wrong,
}

/// What a request asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Read,
    Write,
    /// A volume's bytes: it takes the right to write, or this shipment's ticket.
    Shipment(Uuid),
    /// simplyblock's protocol, in which even a `GET` may kill.
    Snode,
}

impl Need {
    /// A route that is not named here is closed, whether or not it exists yet.
    pub fn of(method: &Method, path: &str) -> Self {
        match (method, path) {
            (&Method::GET | &Method::HEAD, "/healthz" | "/readyz") => Self::Nothing,
            _ if path == "/" || path.starts_with("/snode/") => Self::Snode,
            _ if let Some(rest) = path.strip_prefix("/v1/shipments/") => {
                let id = rest.split('/').next().and_then(|id| id.parse().ok());
                id.map_or(Self::Write, Self::Shipment)
            }
            (&Method::GET | &Method::HEAD, _) => Self::Read,
            _ => Self::Write,
        }
    }
}

impl Caller {
    /// `owner` is the user that the agent runs as.
    pub fn admit(&self, need: Need, owner: u32, door: &SnodeDoor) -> Result<(), Problem> {
        match (need, self.peer, self.token) {
            (Need::Nothing, ..) | (Need::Shipment(_), _, Some(Token::Ticket)) => Ok(()),
            (Need::Snode, peer, None) if door.lists(peer) => Ok(()),
            (Need::Snode, ..) => {
                self.admit(Need::Write, owner, door)?;
                door.is_open().then_some(()).ok_or_else(|| {
                    Code::Forbidden.because(
                        "simplyblock's protocol is off; set --snode-allow or `tls.clientCa`",
                    )
                })
            }
            (_, Peer::Socket { uid }, _) if uid == 0 || uid == owner => Ok(()),
            (_, Peer::Socket { .. }, _) => {
                Err(Code::Forbidden.because("the socket is only for root and the agent's user"))
            }
            (_, _, Some(Token::Full)) | (Need::Read, _, Some(Token::ReadOnly)) => Ok(()),
            (_, _, Some(Token::ReadOnly)) => Err(Code::Forbidden
                .because("this token may only read; use the one in the agent's `token` file")),
            (_, _, Some(Token::Wrong | Token::Ticket)) => Err(Code::Unauthorized.because(
                "this is not the agent's token; send `Authorization: Bearer TOKEN` with the one \
                 in its `token` file",
            )),
            (_, Peer::Tcp { certificate, .. }, None) => certificate.map(drop).ok_or_else(|| {
                Code::Unauthorized
                    .because("send `Authorization: Bearer TOKEN`, or show a client certificate")
            }),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, certificate) = match self.peer {
            Peer::Socket { uid } => return write!(f, "uid {uid}"),
            Peer::Tcp {
                address,
                certificate,
            } => (address, certificate),
        };
        match (self.token, certificate) {
            (Some(Token::Full), _) => write!(f, "token"),
            (Some(Token::ReadOnly), _) => write!(f, "read-only token"),
            (Some(Token::Ticket), _) => write!(f, "ticket"),
            (Some(Token::Wrong), _) => write!(f, "wrong token"),
            (None, Some(Fingerprint(bytes))) => write!(f, "certificate {}", hex::encode(bytes)),
            (None, None) => write!(f, "anonymous"),
        }?;
        write!(f, " at {address}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_gets_what_it_has_proved_and_no_more() {
        let tcp = |certificate| Peer::Tcp {
            address: ([127, 0, 0, 1], 1).into(),
            certificate,
        };
        let certified = tcp(Some(Fingerprint([0; 32])));
        for (peer, token, reads, writes) in [
            (Peer::Socket { uid: 0 }, None, true, true),
            (Peer::Socket { uid: 7 }, None, true, true),
            (Peer::Socket { uid: 8 }, Some(Token::Full), false, false),
            (tcp(None), None, false, false),
            (tcp(None), Some(Token::Wrong), false, false),
            (tcp(None), Some(Token::ReadOnly), true, false),
            (tcp(None), Some(Token::Full), true, true),
            (certified, None, true, true),
            (certified, Some(Token::ReadOnly), true, false),
        ] {
            let caller = Caller { peer, token };
            let admitted = [Need::Nothing, Need::Read, Need::Write]
                .map(|need| caller.admit(need, 7, &SnodeDoor::default()).is_ok());
            assert_eq!(admitted, [true, reads, writes], "{caller}");
            let need = Need::of(
                &Method::GET,
                &format!("/v1/shipments/{}/chunks", Uuid::nil()),
            );
            let fetches = caller.admit(need, 7, &SnodeDoor::default()).is_ok();
            assert_eq!(fetches, writes, "{caller}");
        }
    }
}
