//! The node service.

pub mod connections;
mod publishing;
mod secrets;
mod staging;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use davit_attach::Error;
use tonic::{Code, Request, Response, Result, Status};

use crate::objects::Objects;
use crate::wire::node_server::Node;
use crate::wire::*;
use crate::{Reply, codes, required, topology};

pub struct Service {
    objects: Objects,
    name: String,
    busy: Arc<Mutex<HashSet<String>>>,
}

impl Service {
    pub fn new(objects: Objects, name: &str) -> Self {
        Self {
            objects,
            name: name.to_owned(),
            busy: Arc::default(),
        }
    }

    /// One call at a time works on a volume, and to its end even if kubelet has given up on it.
    async fn exclusively<T: Send + 'static>(
        &self,
        volume: String,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Reply<T> {
        required("volume_id", &volume)?;
        let busy = self.busy.clone();
        if !busy
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(volume.clone())
        {
            return Err(Status::aborted(
                "an earlier call on this volume is still at work",
            ));
        }
        let done = tokio::spawn(async move {
            let outcome = work.await;
            busy.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .remove(&volume);
            outcome.inspect_err(|status| tracing::warn!(volume, "{}", status.message()))
        });
        Ok(done.await.map_err(crashed)??.into())
    }
}

#[tonic::async_trait]
impl Node for Service {
    async fn node_get_capabilities(&self, _: Request<Empty>) -> Reply<NodeCapabilities> {
        use node_feature::Kind::*;
        let features = [
            StageUnstageVolume,
            GetVolumeStats,
            ExpandVolume,
            VolumeCondition,
            SingleNodeMultiWriter,
        ];
        let capabilities = features
            .map(|kind| NodeCapability {
                rpc: Some(NodeFeature { kind: kind.into() }),
            })
            .into();
        Ok(Response::new(NodeCapabilities { capabilities }))
    }

    async fn node_get_info(&self, _: Request<Empty>) -> Reply<NodeInfo> {
        let segments = topology::of_worker(&self.objects.worker(&self.name).await?);
        Ok(Response::new(NodeInfo {
            node_id: self.name.clone(),
            accessible_topology: Some(Topology { segments }),
        }))
    }

    async fn node_stage_volume(&self, call: Request<StageRequest>) -> Reply<Empty> {
        let call = call.into_inner();
        let (objects, worker) = (self.objects.clone(), self.name.clone());
        self.exclusively(
            call.volume_id.clone(),
            staging::stage(objects, worker, call),
        )
        .await
    }

    async fn node_unstage_volume(&self, call: Request<PathRequest>) -> Reply<Empty> {
        let call = call.into_inner();
        self.exclusively(call.volume_id.clone(), blocking(|| staging::unstage(call)))
            .await
    }

    async fn node_publish_volume(&self, call: Request<PublishRequest>) -> Reply<Empty> {
        let call = call.into_inner();
        self.exclusively(
            call.volume_id.clone(),
            blocking(|| publishing::publish(call)),
        )
        .await
    }

    async fn node_unpublish_volume(&self, call: Request<PathRequest>) -> Reply<Empty> {
        let call = call.into_inner();
        self.exclusively(
            call.volume_id.clone(),
            blocking(|| publishing::unpublish(call)),
        )
        .await
    }

    async fn node_get_volume_stats(&self, call: Request<PathRequest>) -> Reply<VolumeStats> {
        Ok(blocking(|| publishing::stats(call.into_inner()))
            .await?
            .into())
    }

    async fn node_expand_volume(&self, call: Request<NodeExpandRequest>) -> Reply<NodeExpansion> {
        let call = call.into_inner();
        self.exclusively(
            call.volume_id.clone(),
            blocking(|| publishing::expand(call).map_err(codes::for_node_expansion)),
        )
        .await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(crashed)?
}

fn crashed(error: tokio::task::JoinError) -> Status {
    Status::internal(error.to_string())
}

/// After `Unavailable`, kubelet knows that a mount may be left, and unstages before it detaches.
fn attach_error(error: Error) -> Status {
    let code = match error {
        Error::Connect(..) | Error::NoDevice | Error::Tool(..) | Error::Io(..) => Code::Unavailable,
        Error::Occupied(_) | Error::LostDevice(_) => Code::AlreadyExists,
        _ => Code::FailedPrecondition,
    };
    Status::new(code, error.to_string())
}
