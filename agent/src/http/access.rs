//! Who a caller is, and what that lets them do.

pub mod folders;
pub mod snode;
mod tokens;

use std::fmt;
use std::net::SocketAddr;

use axum::http::Method;
use davit_api::{Code, Problem};
use uuid::Uuid;

use snode::SnodeAcl;
pub use tokens::{TOKEN_FILES, TokenError, Tokens};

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
    /// That of the send session which the request names.
    Ticket,
    Wrong,
}

/// What a request requires of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    None,
    Read,
    Write,
    /// A volume's bytes: it takes the right to write, or this send session's ticket.
    SendSession(Uuid),
    /// simplyblock's protocol, in which even a `GET` may kill.
    Snode,
}

impl Permission {
    /// A route that is not named here is closed, whether or not it exists yet.
    pub fn of(method: &Method, path: &str) -> Self {
        match (method, path) {
            (&Method::GET | &Method::HEAD, "/healthz" | "/readyz") => Self::None,
            _ if path == "/" || path.starts_with("/snode/") => Self::Snode,
            _ if let Some(rest) = path.strip_prefix("/v1/shipments/") => {
                let id = rest.split('/').next().and_then(|id| id.parse().ok());
                id.map_or(Self::Write, Self::SendSession)
            }
            (&Method::GET | &Method::HEAD, _) => Self::Read,
            _ => Self::Write,
        }
    }
}

impl Caller {
    /// `owner` is the user that the agent runs as.
    pub fn admit(&self, permission: Permission, owner: u32, acl: &SnodeAcl) -> Result<(), Problem> {
        match (permission, self.peer, self.token) {
            (Permission::None, ..) | (Permission::SendSession(_), _, Some(Token::Ticket)) => Ok(()),
            (Permission::Snode, peer, None) if acl.lists(peer) => Ok(()),
            (Permission::Snode, ..) => {
                self.admit(Permission::Write, owner, acl)?;
                acl.is_open().then_some(()).ok_or_else(|| {
                    Code::Forbidden.because(
                        "simplyblock's protocol is off; set --snode-allow or `tls.clientCa`",
                    )
                })
            }
            (_, Peer::Socket { uid }, _) if uid == 0 || uid == owner => Ok(()),
            (_, Peer::Socket { .. }, _) => {
                Err(Code::Forbidden.because("the socket is only for root and the agent's user"))
            }
            (_, _, Some(Token::Full)) | (Permission::Read, _, Some(Token::ReadOnly)) => Ok(()),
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
            let admitted = [Permission::None, Permission::Read, Permission::Write]
                .map(|permission| caller.admit(permission, 7, &SnodeAcl::default()).is_ok());
            assert_eq!(admitted, [true, reads, writes], "{caller}");
            let permission = Permission::of(
                &Method::GET,
                &format!("/v1/shipments/{}/chunks", Uuid::nil()),
            );
            let fetches = caller.admit(permission, 7, &SnodeAcl::default()).is_ok();
            assert_eq!(fetches, writes, "{caller}");
        }
    }
}
