//! The controller service.

mod attachments;
mod snapshots;
mod volumes;

use tonic::{Request, Response};

use crate::objects::Objects;
use crate::wire::controller_server::Controller;
use crate::wire::*;
use crate::{Answer, codes};

pub struct Service(pub Objects);

#[tonic::async_trait]
impl Controller for Service {
    async fn controller_get_capabilities(
        &self,
        _: Request<Empty>,
    ) -> Answer<ControllerCapabilities> {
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

    async fn create_volume(&self, call: Request<CreateVolumeRequest>) -> Answer<CreatedVolume> {
        let volume = Some(volumes::create(&self.0, call.into_inner()).await?);
        Ok(Response::new(CreatedVolume { volume }))
    }

    async fn delete_volume(&self, call: Request<VolumeRequest>) -> Answer<Empty> {
        volumes::delete(&self.0, call.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn controller_get_volume(&self, call: Request<VolumeRequest>) -> Answer<VolumeReport> {
        Ok(volumes::report(&self.0, call.into_inner()).await?.into())
    }

    async fn validate_volume_capabilities(
        &self,
        call: Request<ValidateRequest>,
    ) -> Answer<Validation> {
        Ok(volumes::validate(&self.0, call.into_inner()).await?.into())
    }

    async fn controller_expand_volume(&self, call: Request<ExpandRequest>) -> Answer<Expansion> {
        let expansion = volumes::expand(&self.0, call.into_inner()).await;
        Ok(expansion.map_err(codes::for_resizer)?.into())
    }

    async fn controller_publish_volume(&self, call: Request<AdmitRequest>) -> Answer<Admission> {
        Ok(attachments::admit(&self.0, call.into_inner()).await?.into())
    }

    async fn controller_unpublish_volume(&self, call: Request<DismissRequest>) -> Answer<Empty> {
        attachments::dismiss(&self.0, call.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn create_snapshot(&self, call: Request<CreateSnapshotRequest>) -> Answer<SnapshotEntry> {
        let snapshot = snapshots::create(&self.0, call.into_inner()).await;
        Ok(snapshot.map_err(codes::for_snapshotter)?.into())
    }

    async fn delete_snapshot(&self, call: Request<SnapshotRequest>) -> Answer<Empty> {
        snapshots::delete(&self.0, call.into_inner()).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_snapshots(&self, call: Request<ListSnapshotsRequest>) -> Answer<SnapshotPage> {
        Ok(snapshots::list(&self.0, call.into_inner()).await?.into())
    }
}
