//! Connections: taking them, learning who is at the other end, and bounding what they cost.

mod tls;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::time::timeout;
use tower_layer::Layer;

use crate::access::Peer;
use crate::config::Limits;
use crate::metrics::ApiMeters;
pub use tls::{Tls, TlsError};

const MAX_HEAD_SIZE: usize = 32 << 10;
/// How long a connection may be quiet before the kernel asks whether its client still exists.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub struct Server {
    pub router: Router,
    pub limits: Limits,
    pub tls: Option<Tls>,
    pub meters: Arc<ApiMeters>,
}

impl Server {
    pub async fn serve_socket(self: Arc<Self>, mut listener: UnixListener) {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            if let Ok(credentials) = stream.peer_cred() {
                let (server, uid) = (self.clone(), credentials.uid());
                tokio::spawn(async move { server.converse(stream, Peer::Socket { uid }).await });
            }
        }
    }

    pub async fn serve_tcp(self: Arc<Self>, mut listener: TcpListener) {
        loop {
            let (stream, address) = Listener::accept(&mut listener).await;
            if self.meters.connections.get() >= self.limits.connections.get().into() {
                self.meters.refused_connections.inc();
                continue;
            }
            self.meters.connections.inc();
            let server = self.clone();
            tokio::spawn(async move {
                // A failure concerns only this client, and logging it would let anyone fill the log.
                let _ = server.greet(stream, address).await;
                server.meters.connections.dec();
            });
        }
    }

    async fn greet(&self, stream: TcpStream, address: SocketAddr) -> io::Result<()> {
        let patience = self.limits.client_timeout();
        drop_when_stalled(&stream, patience)?;
        stream.set_nodelay(true)?;
        let peer = |certificate| Peer::Tcp {
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            certificate,
        };
        match &self.tls {
            None => self.converse(stream, peer(None)).await,
            Some(tls) => {
                let (stream, certificate) = timeout(patience, tls.accept(stream)).await??;
                self.converse(stream, peer(certificate)).await;
            }
        }
        Ok(())
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin + 'static, peer: Peer) {
        let service = TowerToHyperService::new(Extension(peer).layer(self.router.clone()));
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
fn drop_when_stalled(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    let milliseconds = u32::try_from(patience.as_millis()).unwrap_or(u32::MAX);
    sockopt::set_tcp_user_timeout(stream, milliseconds)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_AFTER)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}
