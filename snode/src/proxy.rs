//! SPDK's JSON-RPC over HTTP. A caller that is admitted here has the power of root.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use davit_agent::http::access::{Caller, Peer, Permission};
use davit_agent::http::server;
use davit_agent::listen::{Settings, TcpError};
use davit_agent::sidecar::log;
use davit_agent::sidecar::spdk_rpc::exchange;
use serde::Deserialize;
use serde::de::IgnoredAny;
use subtle::ConstantTimeEq;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::Snode;
use crate::error::Result;
use crate::process::Process;
use crate::record::Instance;

pub const MAX_RELAYS: usize = 16;
/// A large cluster's map comes in one call.
const MAX_CALL_SIZE: usize = 16 << 20;
const START_POLL: Duration = Duration::from_millis(50);
const VERSION_CALL: &[u8] = br#"{"id":1,"method":"spdk_get_version"}"#;

#[derive(Deserialize)]
struct Call {
    id: Option<IgnoredAny>,
}

/// The task that serves the proxy's port, while the port is open.
#[derive(Default)]
pub struct Proxy(Option<JoinHandle<()>>);

impl Proxy {
    /// Returns once the port is free.
    pub async fn close(&mut self) {
        if let Some(task) = self.0.take() {
            task.abort();
            let _cancelled = task.await;
        }
    }
}

/// Takes the port, but refuses connections for now: the control plane retries only refused ones.
pub fn bind(address: SocketAddr) -> Result<TcpSocket> {
    let bind = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address).map(|()| socket)
    };
    let settings = Settings {
        ip: "`server_ip`",
        port: "`rpc_port`",
    };
    bind().map_err(|error| TcpError::new(address, error, settings).into())
}

pub fn digest(credentials: &[u8]) -> Vec<u8> {
    let digest = ring::digest::digest(&ring::digest::SHA256, credentials);
    digest.as_ref().to_vec()
}

impl Snode {
    pub(crate) fn open_proxy(
        self: &Arc<Self>,
        proxy: &mut Proxy,
        address: SocketAddr,
    ) -> Result<()> {
        self.check_address(address)?;
        self.serve_proxy(proxy, bind(address)?);
        Ok(())
    }

    pub(crate) fn serve_proxy(self: &Arc<Self>, proxy: &mut Proxy, socket: TcpSocket) {
        let router = Router::new().route("/", post(handle));
        let router = router.with_state(self.clone());
        let (server, folder) = (self.server.clone(), self.folder.clone());
        proxy.0 = Some(tokio::spawn(async move {
            let serve = async {
                while exchange(&folder, VERSION_CALL, true).await.is_err() {
                    Process::find(&folder).ok_or_else(|| io::Error::other("SPDK has ended"))?;
                    sleep(START_POLL).await;
                }
                server.serve_tcp(socket.listen(128)?, router).await;
                io::Result::Ok(())
            };
            tokio::select! {
                Err(error) = serve => tracing::warn!(%error, "the JSON-RPC proxy is closed"),
                never = log::keep_rotated(&folder) => match never {},
            }
        }));
    }

    /// The credentials are looked up for each call, since a connection may outlast them.
    fn admit_to_proxy(&self, peer: Peer, headers: &HeaderMap) -> Option<Instance> {
        let caller = Caller { peer, token: None };
        caller.admit(Permission::Snode, 0, &self.acl).ok()?;
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let shown = digest(&BASE64_STANDARD.decode(encoded.trim()).ok()?);
        let instance = self.record()?.instance?;
        let matches = bool::from(shown.ct_eq(&instance.credentials));
        (scheme.eq_ignore_ascii_case("basic") && matches).then_some(instance)
    }
}

async fn handle(
    State(snode): State<Arc<Snode>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let (parts, body) = request.into_parts();
    let Some(instance) = snode.admit_to_proxy(peer, &parts.headers) else {
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic")]).into_response();
    };
    server::keep_connection(&parts.extensions);
    let relay = async {
        let call = axum::body::to_bytes(body, MAX_CALL_SIZE).await;
        let call = call.map_err(io::Error::other)?;
        let Call { id } = serde_json::from_slice(&call)?;
        let _relay = snode.relays.acquire().await;
        exchange(&snode.folder, &call, id.is_some()).await
    };
    let outcome = timeout(deadline(&instance, &parts.headers), relay).await;
    match outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(Some(reply)) => ([(CONTENT_TYPE, "application/json")], reply).into_response(),
        Ok(None) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn deadline(instance: &Instance, headers: &HeaderMap) -> Duration {
    let limit = Duration::from_secs(instance.timeout_seconds.into());
    let requested = || {
        let seconds: f64 = headers.get("x-rpc-timeout")?.to_str().ok()?.parse().ok()?;
        let requested = Duration::try_from_secs_f64(2.0 * seconds).ok();
        requested.filter(|requested| !requested.is_zero())
    };
    requested().map_or(limit, |requested| requested.min(limit))
}
