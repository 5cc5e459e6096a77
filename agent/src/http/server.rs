//! Connections: taking them, learning who is at the other end, and bounding what they cost.

mod slots;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Extensions;
use axum::serve::Listener;
use axum::{Extension, Router};
use davit_api::{MAX_BODY_SIZE, Size};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::time::timeout;
use tower_layer::Layer;

use super::access::Peer;
use super::metrics::ApiMetrics;
use slots::{SlotHandle, Slots};
pub use tls::{Tls, TlsError, TlsFiles};

const MAX_HEAD_SIZE: usize = 32 << 10;
/// How long a connection may be quiet before the kernel asks whether its client still exists.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

/// What a client may cost: the `limits` section of the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Limits {
    pub body_size: Size,
    /// Over TCP. The Unix socket has no share in this limit, so it cannot be crowded out.
    pub connections: NonZeroU16,
    client_timeout_seconds: NonZeroU16,
}

impl Limits {
    /// How long a client may take over a handshake, its headers, its body or reading an answer.
    pub fn client_timeout(&self) -> Duration {
        Duration::from_secs(self.client_timeout_seconds.get().into())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_size: Size(MAX_BODY_SIZE as u64),
            connections: const { NonZeroU16::new(128).unwrap() },
            client_timeout_seconds: const { NonZeroU16::new(10).unwrap() },
        }
    }
}

/// What all the agent's ports share.
pub struct Server {
    limits: Limits,
    tls: Option<Tls>,
    slots: Arc<Slots>,
}

/// Says that the caller of this request has shown credentials, so that no other takes its place.
pub fn keep_connection(request: &Extensions) {
    if let Some(Some(slot)) = request.get::<Option<SlotHandle>>() {
        slot.keep();
    }
}

impl Server {
    pub fn new(limits: Limits, tls: Option<Tls>, metrics: Arc<ApiMetrics>) -> Arc<Self> {
        let slots = Slots::new(limits.connections.get().into(), metrics);
        Arc::new(Self { limits, tls, slots })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub async fn serve_socket(self: Arc<Self>, mut listener: UnixListener, router: Router) {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            if let Ok(credentials) = stream.peer_cred() {
                let (server, router) = (self.clone(), router.clone());
                let peer = Peer::Socket {
                    uid: credentials.uid(),
                };
                tokio::spawn(
                    async move { server.serve_connection(stream, router, peer, None).await },
                );
            }
        }
    }

    pub async fn serve_tcp(self: Arc<Self>, mut listener: TcpListener, router: Router) {
        loop {
            let (stream, address) = Listener::accept(&mut listener).await;
            let address = SocketAddr::new(address.ip().to_canonical(), address.port());
            let Some(mut slot) = self.slots.take(address.ip()).await else {
                continue;
            };
            let (server, router) = (self.clone(), router.clone());
            tokio::spawn(async move {
                // A failure concerns only this client, and logging it would let anyone fill the log.
                tokio::select! {
                    _ = server.handshake(stream, address, router, slot.handle()) => {}
                    () = slot.evicted() => {}
                }
            });
        }
    }

    async fn handshake(
        &self,
        stream: TcpStream,
        address: SocketAddr,
        router: Router,
        slot: SlotHandle,
    ) -> io::Result<()> {
        let limit = self.limits.client_timeout();
        drop_when_stalled(&stream, limit)?;
        stream.set_nodelay(true)?;
        let peer = |certificate| Peer::Tcp {
            address,
            certificate,
        };
        match &self.tls {
            None => {
                self.serve_connection(stream, router, peer(None), Some(slot))
                    .await
            }
            Some(tls) => {
                let (stream, certificate) = timeout(limit, tls.accept(stream)).await??;
                if certificate.is_some() {
                    slot.keep();
                }
                self.serve_connection(stream, router, peer(certificate), Some(slot))
                    .await;
            }
        }
        Ok(())
    }

    async fn serve_connection(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        router: Router,
        peer: Peer,
        slot: Option<SlotHandle>,
    ) {
        let service = TowerToHyperService::new((Extension(peer), Extension(slot)).layer(router));
        // However a connection ends, nobody is left to tell.
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.limits.client_timeout())
            .max_buf_size(MAX_HEAD_SIZE)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }
}

/// Has the kernel end the connection of a client that stops reading or vanishes.
fn drop_when_stalled(stream: &TcpStream, limit: Duration) -> io::Result<()> {
    let milliseconds = u32::try_from(limit.as_millis()).unwrap_or(u32::MAX);
    sockopt::set_tcp_user_timeout(stream, milliseconds)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_AFTER)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}
