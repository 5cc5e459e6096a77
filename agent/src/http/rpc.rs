//! Each node's `rpcPort`: SPDK's JSON-RPC over HTTP, for whoever may read the API.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use davit_api::{Code, Name, Problem};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::access::{Caller, Peer, Permission};
use super::server::{self, Server};
use super::{Api, ApiResult, guard};
use crate::changes;
use crate::listen::{Settings, TcpError};
use crate::sidecar::spdk_rpc::exchange;
use crate::sidecar::workdir::Workdir;

/// Other calls would change what the sidecar takes for its own, open files, or show keys.
const METHODS: &[&str] = &[
    "bdev_get_iostat",
    "framework_get_reactors",
    "framework_get_scheduler",
    "iobuf_get_stats",
    "nvmf_get_stats",
    "spdk_get_version",
    "thread_get_io_channels",
    "thread_get_pollers",
    "thread_get_stats",
];
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets a burst of changes be read as one.
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Relay {
    api: Api,
    workdir: Workdir,
    /// A reactor answers each call, and has clients to serve too.
    calling: Arc<Mutex<()>>,
}

/// Only what has been checked is passed on.
#[derive(Serialize, Deserialize)]
struct Call {
    id: Value,
    method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<Value>,
}

/// On the address of the API, or else on loopback. A port that is taken does not keep a node down.
pub async fn keep_open(api: Api, server: Arc<Server>, listen: Option<SocketAddr>) {
    let ip = listen.map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip());
    let mut changes = changes::listen();
    let mut open = HashMap::<(Name, u16), JoinHandle<()>>::new();
    let mut refused = Vec::new();
    loop {
        let (nodes, logged) = (api.agent.registry.nodes(), std::mem::take(&mut refused));
        let desired = |node: &Arc<crate::node::Node>| {
            Some((node.name.clone(), node.state().record.config.spec.rpc_port?))
        };
        let wanted: Vec<_> = nodes.iter().filter_map(desired).collect();
        for (_, server) in Vec::from_iter(open.extract_if(|key, _| !wanted.contains(key))) {
            server.abort();
            let _port_is_free = server.await;
        }
        for node in nodes {
            if let Some(key) = desired(&node).filter(|key| !open.contains_key(key)) {
                match serve(&api, &server, node.workdir.clone(), (ip, key.1).into()).await {
                    Ok(server) => drop(open.insert(key, server)),
                    Err(error) => {
                        if !logged.contains(&key) {
                            tracing::warn!(node = %node.name, %error, "the node's `rpcPort` is closed");
                        }
                        refused.push(key);
                    }
                }
            }
            let port = desired(&node)
                .filter(|key| open.contains_key(key))
                .map(|key| key.1);
            if node.state().rpc_port != port {
                node.state().rpc_port = port;
            }
        }
        tokio::select! {
            _ = changes.changed() => sleep(PAUSE).await,
            () = sleep(RETRY), if !refused.is_empty() => {}
        }
    }
}

async fn serve(
    api: &Api,
    server: &Arc<Server>,
    workdir: Workdir,
    address: SocketAddr,
) -> Result<JoinHandle<()>, TcpError> {
    let settings = Settings {
        ip: "--listen",
        port: "`rpcPort`",
    };
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| TcpError::new(address, error, settings))?;
    let relay = Relay {
        api: api.clone(),
        workdir,
        calling: Arc::default(),
    };
    let router = Router::new().route("/", post(answer)).with_state(relay);
    Ok(tokio::spawn(server.clone().serve_tcp(listener, router)))
}

async fn answer(
    State(relay): State<Relay>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> ApiResult<impl IntoResponse> {
    let api = &relay.api;
    let header = request.headers().get(AUTHORIZATION);
    let token = header.map(|header| api.tokens.recognise(header.as_bytes()));
    let owner = rustix::process::geteuid().as_raw();
    Caller { peer, token }.admit(Permission::Read, owner, &api.snode_acl)?;
    server::keep_connection(request.extensions());
    let call = checked(&guard::read_body(request.into_body(), &api.limits).await?)?;
    let relayed = async {
        let _calling = relay.calling.lock().await;
        exchange(relay.workdir.current(), call.to_string().as_bytes(), true).await
    };
    let reply = timeout(CALL_TIMEOUT, relayed).await;
    let reply = reply.unwrap_or_else(|late| Err(late.into()));
    let offline = |error| format!("the node's sidecar does not answer: {error}");
    let reply = reply.map_err(|error| Code::NodeOffline.because(offline(error)))?;
    let media_type = [(CONTENT_TYPE, "application/json")];
    Ok((media_type, reply.unwrap_or_default()))
}

fn checked(body: &[u8]) -> Result<Value, Problem> {
    let call: Call =
        serde_json::from_slice(body).map_err(|it| Code::MalformedRequest.because(it))?;
    if !(call.id.is_number() || call.id.is_string()) {
        return Err(Code::MalformedRequest.because("`id` must be a number or text"));
    }
    if !METHODS.contains(&call.method.as_str()) {
        let served = METHODS.join(", ");
        return Err(Code::Forbidden.because(format!("this port answers only {served}")));
    }
    let mut call = serde_json::json!(call);
    call["jsonrpc"] = "2.0".into();
    Ok(call)
}
