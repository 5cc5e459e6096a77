//! The CSI driver. It keeps no state: its controller service writes Volume and Snapshot objects and
//! waits for the controller, and its node service reads them and the kernel's tables.
//!
//! `identity`, `controller` and `node` are the three gRPC services, and `registration` announces the
//! node service to kubelet. They read a call with `capability`, `parameters`, `claim` and
//! `topology`, reach Kubernetes through `objects`, and choose gRPC codes with `codes`.

#![forbid(unsafe_code)]

mod capability;
mod claim;
mod codes;
mod controller;
mod identity;
mod node;
mod objects;
mod parameters;
mod registration;
mod topology;

pub mod wire {
    #![allow(unused_qualifications)]
    tonic::include_proto!("csi.v1");
}

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use davit_resources::Handle;
use tokio::net::UnixListener;
use tonic::transport::Server;
use tonic::transport::server::Router;
use tonic::{Response, Status};
use uuid::Uuid;

use wire::controller_server::ControllerServer;
use wire::identity_server::IdentityServer;
use wire::node_server::NodeServer;

pub const DRIVER: &str = "csi.simplyblock.io";
/// The key in the publish context.
const HOST_NQN: &str = "hostNqn";

type Map = BTreeMap<String, String>;
type Reply<T> = Result<Response<T>, Status>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kubernetes: {0}")]
    Kubernetes(#[from] kube::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(PathBuf, io::Error),
    #[error("cannot serve: {0}")]
    Serve(#[from] tonic::transport::Error),
}

pub async fn serve_controller(socket: &Path) -> Result<(), Error> {
    let service = controller::Service(objects::Objects::connect().await?);
    let router = with_identity().add_service(ControllerServer::new(service));
    serve(router, listen(socket)?).await
}

pub async fn serve_node(socket: &Path, name: &str, registry: Option<&Path>) -> Result<(), Error> {
    let objects = objects::Objects::connect().await?;
    let service = node::Service::new(objects.clone(), name);
    let router = with_identity().add_service(NodeServer::new(service));
    let serving = serve(router, listen(socket)?);
    tokio::spawn(node::connections::run(objects.clone(), name.to_owned()));
    match registry {
        None => serving.await,
        Some(registry) => tokio::select! {
            end = serving => end,
            end = registration::keep(objects.workers(), name, registry, socket) => end,
        },
    }
}

/// Tells kubelet that the node service is gone, and leaves nothing on the worker.
pub fn deregister(socket: &Path, registry: &Path) {
    std::fs::remove_file(registration::socket_in(registry)).ok();
    std::fs::remove_file(socket).ok();
    socket.parent().map(std::fs::remove_dir);
}

fn with_identity() -> Router {
    Server::builder().add_service(IdentityServer::new(identity::Service))
}

fn listen(socket: &Path) -> Result<UnixListener, Error> {
    use std::os::unix::fs::FileTypeExt;
    let bind = || {
        socket.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        if socket.metadata().is_ok_and(|it| it.file_type().is_socket()) {
            std::fs::remove_file(socket)?;
        }
        UnixListener::bind(socket)
    };
    bind().map_err(|error| Error::Listen(socket.to_owned(), error))
}

async fn serve(router: Router, listener: UnixListener) -> Result<(), Error> {
    let connections = futures_util::stream::poll_fn(move |context| {
        let accepted = listener.poll_accept(context);
        accepted.map(|it| Some(it.map(|(stream, _)| stream)))
    });
    Ok(router.serve_with_incoming(connections).await?)
}

fn required<'a>(field: &str, text: &'a str) -> Result<&'a str, Status> {
    if text.is_empty() {
        return Err(Status::invalid_argument(format!("{field} is required")));
    }
    Ok(text)
}

/// A handle that is not ours names nothing, which is no error to calls that delete.
fn id_of(handle: &str) -> Option<Uuid> {
    Some(handle.parse::<Handle>().ok()?.id)
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
