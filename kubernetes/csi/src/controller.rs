//! The controller service.

mod attachments;
mod snapshots;
mod volumes;

use tonic::{Request, Response};

use crate::objects::Objects;
use crate::wire::controller_server::Controller;
use crate::wire::*;
use crate::{Reply, codes};

pub struct Service(pub Objects);

#[tonic::async_trait]
impl Controller for Service {
    async fn controller_get_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Reply<ControllerCapabilities> {
        use controller_feature::Kind::*;
        let features = [
            CreateDeleteVolume,
            PublishUnpublishVolume,
            CreateDeleteSnapshot,
            ListSnapshots,
            CloneVolume,
            ExpandVolume,
            VolumeCondition,
            GetVolume,
            SingleNodeMultiWriter,
        ];
        let capabilities = features
            .map(|kind| ControllerCapability {
                rpc: Some(ControllerFeature { kind: kind.into() }),
            })
            .into();
        Ok(Response::new(ControllerCapabilities { capabilities }))
    }

    async fn create_volume(&self, call: Request<CreateVolumeRequest>) -> Reply<CreatedVolume> {
        let volume = Some(volumes::create(&self.0, call.into_inner()).await?);
        Ok(Response::new(CreatedVolume { volume }))
    }

    async fn delete_volume(&self, call: Request<VolumeRequest>) -> Reply<Empty> {
        volumes::delete(&self.0, call.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn controller_get_volume(&self, call: Request<VolumeRequest>) -> Reply<VolumeReport> {
        Ok(volumes::report(&self.0, call.into_inner()).await?.into())
    }

    async fn validate_volume_capabilities(
        &self,
        call: Request<ValidateRequest>,
    ) -> Reply<Validation> {
        Ok(volumes::validate(&self.0, call.into_inner()).await?.into())
    }

    async fn controller_expand_volume(&self, call: Request<ExpandRequest>) -> Reply<Expansion> {
        let expansion = volumes::expand(&self.0, call.into_inner()).await;
        Ok(expansion.map_err(codes::for_resizer)?.into())
    }

    async fn controller_publish_volume(
        &self,
        call: Request<ControllerPublishRequest>,
    ) -> Reply<ControllerPublishResponse> {
        Ok(attachments::publish(&self.0, call.into_inner())
            .await?
            .into())
    }

    async fn controller_unpublish_volume(
        &self,
        call: Request<ControllerUnpublishRequest>,
    ) -> Reply<Empty> {
        attachments::unpublish(&self.0, call.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn create_snapshot(&self, call: Request<CreateSnapshotRequest>) -> Reply<SnapshotEntry> {
        let snapshot = snapshots::create(&self.0, call.into_inner()).await;
        Ok(snapshot.map_err(codes::for_snapshotter)?.into())
    }

    async fn delete_snapshot(&self, call: Request<SnapshotRequest>) -> Reply<Empty> {
        snapshots::delete(&self.0, call.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_snapshots(&self, call: Request<ListSnapshotsRequest>) -> Reply<SnapshotPage> {
        Ok(snapshots::list(&self.0, call.into_inner()).await?.into())
    }
}
