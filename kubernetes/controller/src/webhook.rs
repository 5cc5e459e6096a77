//! The rules of admission that the schemas cannot hold. Most look other objects up.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use davit_policy::replication::interval;
use davit_resources::{ReplicationPair, ReplicationPolicy, ReplicationSlot, StorageNode};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DynamicObject, ListParams};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::runtime::Kind;
use crate::state::unknown_fields;

type Review = AdmissionReview<DynamicObject>;
type Request = AdmissionRequest<DynamicObject>;

enum Admission {
    Admit,
    /// What is missing may yet come, as when manifests are applied in any order.
    Warn(String),
    Refuse(String),
}

pub async fn validate(State(client): State<Client>, Json(review): Json<Review>) -> Json<Review> {
    let request: Request = match review.try_into() {
        Ok(request) => request,
        Err(error) => return Json(AdmissionResponse::invalid(error).into_review()),
    };
    let mut response = AdmissionResponse::from(&request);
    match review_object(client, &request).await {
        Ok(Admission::Admit) => {}
        Ok(Admission::Warn(text)) => response.warnings = Some(vec![text]),
        Ok(Admission::Refuse(text)) => response = response.deny(text),
        Err(error) => response.warnings = Some(vec![format!("Davit cannot check this: {error}")]),
    }
    Json(response.into_review())
}

async fn review_object(client: Client, request: &Request) -> kube::Result<Admission> {
    let (Some(new), old) = (&request.object, request.old_object.as_ref()) else {
        return Ok(Admission::Admit);
    };
    let (spec, namespace) = (&new.data["spec"], request.namespace.as_deref());
    let beside = Beside(client.clone(), namespace.unwrap_or_default());
    let added = |field| {
        let before = old.map(|old| names(&old.data["spec"][field]));
        &names(&spec[field]) - &before.unwrap_or_default()
    };
    let kind = request.kind.kind.as_str();
    if ["StorageNodeSet", "StorageNode"].contains(&kind) {
        // Those that were admitted earlier must not hold up other edits, or a deletion.
        let before = old.map(|old| unknown_fields::unknown_keys(kind, &old.data));
        let mut keys = unknown_fields::unknown_keys(kind, &new.data);
        keys.retain(|key| !before.iter().flatten().any(|it| it == key));
        if let Some(complaint) = unknown_fields::complaint(kind, &keys) {
            return Ok(Admission::Refuse(complaint));
        }
    }
    match (kind, old) {
        ("PersistentVolumeClaim", _) => match pin(new) {
            Some(uuid) if old.and_then(pin).as_ref() != Some(&uuid) => pinned(client, &uuid).await,
            _ => Ok(Admission::Admit),
        },
        ("StorageNodeSet", _) => workers(client, added("workerNodes")).await,
        ("StorageNode", _) => workers(client, added("workerNode")).await,
        ("StoragePool", _) => workers(client, added("allowedNodes")).await,
        ("StorageNodeOps", None) => {
            (beside.require::<StorageNode>(&spec["storageNodeRef"], Admission::Warn)).await
        }
        ("ReplicationPolicy", _) => {
            let mut errors = added("interval")
                .into_iter()
                .filter_map(|it| interval(&it).err());
            Ok((errors.next()).map_or(Admission::Admit, |it| Admission::Refuse(it.message)))
        }
        ("ReplicationOps", None) if !crate::runtime::one_time::is_restored(new) => {
            let (name, refuse) = (&spec["ref"], Admission::Refuse);
            match spec["scope"].as_str() {
                Some("target") => beside.require::<ReplicationPair>(name, refuse).await,
                Some("policy") => beside.require::<ReplicationPolicy>(name, refuse).await,
                Some("volume") => beside.require::<ReplicationSlot>(name, refuse).await,
                _ => Ok(Admission::Admit),
            }
        }
        _ => Ok(Admission::Admit),
    }
}

/// Of a field that holds one or a list.
fn names(field: &Value) -> BTreeSet<String> {
    let all = field
        .as_array()
        .map_or(std::slice::from_ref(field), |it| it);
    let texts = all.iter().filter_map(Value::as_str);
    texts.map(|text| text.trim().to_owned()).collect()
}

fn pin(claim: &DynamicObject) -> Option<String> {
    davit_policy::pin::of(claim.annotations())
}

async fn pinned(client: Client, uuid: &str) -> kube::Result<Admission> {
    let nodes = Api::<StorageNode>::all(client);
    let nodes = nodes.list(&ListParams::default()).await?;
    let is_it = |node: &StorageNode| node.uuid() == Some(uuid) && !node.is_removed();
    Ok(match nodes.iter().any(is_it) {
        true => Admission::Admit,
        false => Admission::Refuse(format!(
            "no storage node has the UUID {uuid:?}; `kubectl get storagenodes -A` lists them"
        )),
    })
}

async fn workers(client: Client, mut unknown: BTreeSet<String>) -> kube::Result<Admission> {
    if !unknown.is_empty() {
        let workers = Api::<Node>::all(client);
        for worker in workers.list_metadata(&ListParams::default()).await? {
            unknown.remove(&worker.name_any());
        }
    }
    Ok(match unknown.is_empty() {
        true => Admission::Admit,
        false => Admission::Warn(format!("no Node is named {:?}", Vec::from_iter(unknown))),
    })
}

/// The namespace of the object under review.
struct Beside<'a>(Client, &'a str);

impl Beside<'_> {
    async fn require<K: Kind<Scope = NamespaceResourceScope>>(
        self,
        name: &Value,
        otherwise: fn(String) -> Admission,
    ) -> kube::Result<Admission> {
        let (Self(client, namespace), name) = (self, name.as_str().unwrap_or_default());
        // Listed, since the name is a user's text and must not become part of a path.
        let api = Api::<K>::namespaced(client, namespace);
        let all = api.list_metadata(&ListParams::default()).await?;
        Ok(match all.iter().any(|it| it.name_any() == name) {
            true => Admission::Admit,
            false => otherwise(format!("{namespace} has no {} {name:?}", K::kind(&()))),
        })
    }
}
