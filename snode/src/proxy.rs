//! SPDK's JSON-RPC over HTTP. Whoever gets through here is as good as root.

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
use davit_api::Problem;
use serde::Deserialize;
use serde::de::IgnoredAny;
use subtle::ConstantTimeEq;
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::Snode;
use crate::process::Process;
use crate::record::Instance;

pub const MAX_RELAYS: usize = 16;
/// A large cluster's map comes in one call.
const MAX_CALL_SIZE: usize = 16 << 20;
const START_POLL: Duration = Duration::from_millis(50);
const GREETING: &[u8] = br#"{"id":1,"method":"spdk_get_version"}"#;

#[derive(Deserialize)]
struct Call {
    id: Option<IgnoredAny>,
}

/// Takes the port, but refuses connections for now: those are all that the control plane retries.
pub fn bind(address: SocketAddr) -> Result<TcpSocket, Problem> {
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
        address: SocketAddr,
    ) -> Result<JoinHandle<()>, Problem> {
        self.check_address(address)?;
        Ok(self.serve_proxy(bind(address)?))
    }

    pub(crate) fn serve_proxy(self: &Arc<Self>, socket: TcpSocket) -> JoinHandle<()> {
        let router = Router::new().route("/", post(answer));
        let router = router.with_state(self.clone());
        let (server, folder) = (self.server.clone(), self.folder.clone());
        tokio::spawn(async move {
            let serve = async {
                while exchange(&folder, GREETING, true).await.is_err() {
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
        })
    }

    /// The credentials are looked up for each call, since a connection may outlast them.
    fn admit_to_proxy(&self, peer: Peer, headers: &HeaderMap) -> Option<Instance> {
        let caller = Caller { peer, token: None };
        caller.admit(Permission::Snode, 0, &self.door).ok()?;
        let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let shown = digest(&BASE64_STANDARD.decode(encoded.trim()).ok()?);
        let instance = self.record()?.instance?;
        let matches = bool::from(shown.ct_eq(&instance.credentials));
        (scheme.eq_ignore_ascii_case("basic") && matches).then_some(instance)
    }
}

async fn answer(
    State(snode): State<Arc<Snode>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let Some(instance) = snode.admit_to_proxy(peer, &head.headers) else {
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic")]).into_response();
    };
    server::keep_connection(&head.extensions);
    let relay = async {
        let call = axum::body::to_bytes(body, MAX_CALL_SIZE).await;
        let call = call.map_err(io::Error::other)?;
        let Call { id } = serde_json::from_slice(&call)?;
        let _relay = snode.relays.acquire().await;
        exchange(&snode.folder, &call, id.is_some()).await
    };
    let outcome = timeout(deadline(&instance, &head.headers), relay).await;
    match outcome.unwrap_or_else(|late| Err(late.into())) {
        Ok(Some(reply)) => ([(CONTENT_TYPE, "application/json")], reply).into_response(),
        Ok(None) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn deadline(instance: &Instance, headers: &HeaderMap) -> Duration {
    let most = Duration::from_secs(instance.timeout_seconds.into());
    let wished = || {
        let seconds: f64 = headers.get("x-rpc-timeout")?.to_str().ok()?.parse().ok()?;
        let wished = Duration::try_from_secs_f64(2.0 * seconds).ok();
        wished.filter(|wished| !wished.is_zero())
    };
    wished().map_or(most, |wished| wished.min(most))
}
