//! The claim that a new volume is for.

use k8s_openapi::api::core::v1::{Event, EventSource, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, Patch};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tonic::Result;

use crate::objects::{Objects, kube_error};
use crate::parameters::{Parameters, RESERVED};
use crate::{DRIVER, Map};

pub struct Claim {
    client: Client,
    object: PersistentVolumeClaim,
}

impl Claim {
    /// The provisioner finishes a call whose claim has gone, to learn what it must delete.
    pub async fn find(objects: &Objects, class: Parameters<'_>) -> Result<Option<Self>> {
        let part = |name| class.text(&format!("{RESERVED}pvc/{name}"));
        let Some((namespace, name)) = part("namespace").zip(part("name")) else {
            return Ok(None);
        };
        let client = objects.0.clone();
        let found = Api::namespaced(client.clone(), namespace)
            .get_opt(name)
            .await;
        Ok(found
            .map_err(kube_error)?
            .map(|object| Self { client, object }))
    }

    pub fn annotations(&self) -> &Map {
        self.object.annotations()
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.object.name_any())
    }

    /// A hint says where a volume starts, and would mislead once it has moved.
    pub async fn drop_hint(&self) {
        let hints = json!({"simplyblock.io/placement-hint": null, "simplybk/placement-hint": null});
        let patch = Patch::Merge(json!({"metadata": {"annotations": hints}}));
        let claims =
            Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), self.namespace());
        let name = self.object.name_any();
        if let Err(error) = claims.patch(&name, &Default::default(), &patch).await {
            tracing::warn!(claim = name, "its placement-hint stays: {error}");
        }
    }

    /// There is one Event for each reason, until Kubernetes lets it expire.
    pub async fn warn(&self, reason: &str, message: &str) {
        let (uid, now) = (
            self.object.uid().unwrap_or_default(),
            Time(Timestamp::now()),
        );
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{uid}.{}", reason.to_lowercase())),
                ..ObjectMeta::default()
            },
            involved_object: self.object.object_ref(&()),
            type_: Some("Warning".to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()),
            source: Some(EventSource {
                component: Some(DRIVER.to_owned()),
                host: None,
            }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            ..Event::default()
        };
        let events = Api::namespaced(self.client.clone(), self.namespace());
        match events.create(&Default::default(), &event).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            Err(error) => tracing::warn!(claim = self.object.name_any(), "no Event: {error}"),
            Ok(_) => {}
        }
    }

    fn namespace(&self) -> &str {
        (self.object.metadata.namespace.as_deref()).unwrap_or_default()
    }
}
