//! The identity service.

use tonic::{Request, Response};

use crate::wire::identity_server::Identity;
use crate::wire::plugin_capability::Kind;
use crate::wire::*;
use crate::{DRIVER, Reply};

pub struct Service;

#[tonic::async_trait]
impl Identity for Service {
    async fn get_plugin_info(&self, _: Request<Empty>) -> Reply<PluginInfo> {
        Ok(Response::new(PluginInfo {
            name: DRIVER.to_owned(),
            vendor_version: env!("CARGO_PKG_VERSION").to_owned(),
        }))
    }

    async fn get_plugin_capabilities(&self, _: Request<Empty>) -> Reply<PluginCapabilities> {
        let service =
            |kind: plugin_service::Kind| Kind::Service(PluginService { kind: kind.into() });
        let kinds = [
            service(plugin_service::Kind::Controller),
            service(plugin_service::Kind::Topology),
            Kind::VolumeExpansion(PluginExpansion {
                kind: plugin_expansion::Kind::Online.into(),
            }),
        ];
        let capabilities = kinds
            .map(|kind| PluginCapability { kind: Some(kind) })
            .into();
        Ok(Response::new(PluginCapabilities { capabilities }))
    }

    async fn probe(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }
}
