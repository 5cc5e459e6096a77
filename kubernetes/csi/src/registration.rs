//! Registering with kubelet. It asks for a worker's topology only then, so we register again
//! whenever that changes; else no volume of a pool that admitted the worker later could be made.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::mpsc;
use tonic::transport::Server;
use tonic::{Request, Response};

use crate::{DRIVER, Error, Reply, listen, serve, topology};
use wire::registration_server::{Registration, RegistrationServer};
use wire::{Empty, Outcome, PluginInfo};

mod wire {
    #![allow(unused_qualifications)]
    tonic::include_proto!("pluginregistration");
}

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

struct Service {
    endpoint: String,
    refusals: mpsc::Sender<()>,
}

/// kubelet sends this path, percent-encoded, as the HTTP/2 authority. Our server takes a `%` there
/// only before an `@`.
pub fn socket_in(registry: &Path) -> PathBuf {
    registry.join(format!("{DRIVER}@reg.sock"))
}

pub async fn keep(
    workers: Api<Node>,
    name: &str,
    registry: &Path,
    endpoint: &Path,
) -> Result<(), Error> {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut changes = pin!(watcher(workers, config).default_backoff().applied_objects());
    let mut next_topology = async |known| loop {
        match changes.next().await {
            Some(Ok(worker)) => {
                let topology = Some(topology::of_worker(&worker));
                if topology != known {
                    return topology;
                }
            }
            Some(Err(error)) => tracing::warn!(%error, "cannot watch this worker"),
            None => std::future::pending().await,
        }
    };
    let mut topology = next_topology(None).await;
    loop {
        let (refusals, mut refused) = mpsc::channel(1);
        let endpoint = endpoint.to_string_lossy().into_owned();
        let service = RegistrationServer::new(Service { endpoint, refusals });
        let listener = listen(&socket_in(registry))?;
        tokio::select! {
            end = serve(Server::builder().add_service(service), listener) => return end,
            next = next_topology(topology.clone()) => topology = next,
            _ = refused.recv() => tokio::time::sleep(PAUSE_AFTER_REFUSAL).await,
        }
    }
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(&self, _: Request<Empty>) -> Reply<PluginInfo> {
        Ok(Response::new(PluginInfo {
            kind: "CSIPlugin".to_owned(),
            name: DRIVER.to_owned(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(&self, outcome: Request<Outcome>) -> Reply<Empty> {
        match outcome.into_inner() {
            Outcome {
                registered: true, ..
            } => tracing::info!("registered with kubelet"),
            Outcome { error, .. } => {
                tracing::warn!(error, "kubelet has refused to register us");
                self.refusals.try_send(()).ok();
            }
        }
        Ok(Response::new(Empty {}))
    }
}
