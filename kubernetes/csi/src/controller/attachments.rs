//! Which workers a volume admits. A worker that it no longer admits is cut off by its node.

use std::collections::BTreeSet;

use davit_api::Authentication;
use davit_resources::{Volume, host_nqn};
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::{Api, ResourceExt};
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value, json};
use tonic::{Result, Status};
use uuid::Uuid;

use crate::capability::Usage;
use crate::objects::{Objects, kube_error, not_ready_error, reconciled, status_of};
use crate::parameters::Parameters;
use crate::{DRIVER, HOST_NQN, id_of, required, wire};

pub async fn publish(
    objects: &Objects,
    call: wire::ControllerPublishRequest,
) -> Result<wire::ControllerPublishResponse> {
    required("volume_id", &call.volume_id)?;
    let worker = required("node_id", &call.node_id)?;
    let usage = Usage::of(call.volume_capability.as_ref())?;
    let authenticate = Parameters(&call.volume_context).authenticate()?;
    let volume = objects.get(&call.volume_id).await?;
    let volume = drop_stale(objects, volume, &call.volume_id, Some(worker)).await?;
    let nqn = host_nqn(&objects.worker(worker).await?.uid().unwrap_or_default());
    let attach = |volume: &Volume| {
        let other = volume.spec.attachments.keys().find(|it| *it != worker);
        match other.filter(|_| !usage.is_shared()) {
            None => Ok(attachment(volume, worker, &nqn, authenticate)),
            Some(other) => Err(Status::failed_precondition(format!(
                "the volume is published to {other}"
            ))),
        }
    };
    let volume = reconciled(objects, &objects.update(volume, attach).await?).await?;
    if !admits_only_its_own(&volume, &nqn) || lacks_its_secrets(&volume) {
        return Err(not_ready_error(&volume));
    }
    let publish_context = [(HOST_NQN.to_owned(), nqn)].into();
    Ok(wire::ControllerPublishResponse { publish_context })
}

/// It does not wait for the volume's node, which may be down with the worker. The next `publish` does.
pub async fn unpublish(objects: &Objects, call: wire::ControllerUnpublishRequest) -> Result<()> {
    let Some(volume) = objects
        .find::<Volume>(required("volume_id", &call.volume_id)?)
        .await?
    else {
        return Ok(());
    };
    let is_going = |worker: &str| call.node_id.is_empty() || worker == call.node_id;
    let detach = |volume: &Volume| Ok(detachment(volume, is_going));
    objects.update(volume, detach).await.map(drop)
}

/// Detaches the workers whose VolumeAttachment is gone, as after one was removed by force, or was
/// not restored with the Volume. `new_worker` is the worker that is to be admitted next.
pub async fn drop_stale(
    objects: &Objects,
    volume: Volume,
    handle: &str,
    new_worker: Option<&str>,
) -> Result<Volume> {
    let mut candidates = BTreeSet::new();
    for worker in volume.spec.attachments.keys() {
        if Some(worker.as_str()) != new_worker && !is_attached_as(objects, handle, worker).await? {
            candidates.insert(worker.clone());
        }
    }
    if candidates.is_empty() {
        return Ok(volume);
    }
    let attached = attached_workers(objects, &volume).await?;
    let Some(attached) = attached.filter(|all| new_worker.is_none_or(|it| all.contains(it))) else {
        return Ok(volume);
    };
    let is_stale = |worker: &str| candidates.contains(worker) && !attached.contains(worker);
    (objects.update(volume, |it| Ok(detachment(it, is_stale)))).await
}

async fn is_attached_as(objects: &Objects, handle: &str, worker: &str) -> Result<bool> {
    let hash = digest(&SHA256, format!("{handle}{DRIVER}{worker}").as_bytes());
    let all = Api::<VolumeAttachment>::all(objects.0.clone());
    let found = all.get_opt(&format!("csi-{}", hex::encode(hash))).await;
    Ok(found.map_err(kube_error)?.is_some())
}

/// Under any form of its handle. `None` if it has no PersistentVolume, so the caller is not Kubernetes.
async fn attached_workers(objects: &Objects, volume: &Volume) -> Result<Option<BTreeSet<String>>> {
    let uuid = status_of(volume).uuid;
    let names = objects.scan(|pv: PersistentVolume| {
        let csi = pv.spec?.csi.filter(|it| it.driver == DRIVER)?;
        (pv.metadata.name).filter(|_| id_of(&csi.volume_handle) == uuid)
    });
    let names = names.await?;
    if names.is_empty() {
        return Ok(None);
    }
    let workers = objects.scan(|it: VolumeAttachment| {
        let name = it.spec.source.persistent_volume_name?;
        names.contains(&name).then_some(it.spec.node_name)
    });
    Ok(Some(workers.await?.into_iter().collect()))
}

fn detachment(volume: &Volume, is_going: impl Fn(&str) -> bool) -> Value {
    let spec = &volume.spec;
    let workers = spec.attachments.keys().chain(spec.secret_requests.keys());
    let going = workers.filter(|it| is_going(it));
    let going = Map::from_iter(going.map(|it| (it.clone(), Value::Null)));
    if going.is_empty() {
        return Value::Null;
    }
    let is_last = spec.attachments.keys().all(|it| is_going(it));
    let secret_id = spec.secret_id.filter(|_| !is_last);
    json!({"spec": {"attachments": going, "secretRequests": going, "secretId": secret_id}})
}

/// The first worker gets new secrets, so that no earlier one knows them. A further one gets the
/// volume as it is, since a change would cut the others off.
fn attachment(volume: &Volume, worker: &str, nqn: &str, authenticate: bool) -> Value {
    let spec = &volume.spec;
    if spec.attachments.get(worker).is_some_and(|it| it == nqn) {
        return Value::Null;
    }
    let others: Vec<_> = (spec.attachments.keys().filter(|it| *it != worker)).collect();
    let secret_id = if others.is_empty() {
        // Clients outside Kubernetes could not get these secrets.
        (authenticate && spec.allowed_hosts.is_empty()).then(Uuid::new_v4)
    } else {
        let none_can = others.iter().all(|it| spec.cannot_authenticate(it));
        spec.secret_id.filter(|_| !(none_can && is_plain(volume)))
    };
    json!({"spec": {"attachments": {worker: nqn}, "secretRequests": {worker: null}, "secretId": secret_id}})
}

fn is_plain(volume: &Volume) -> bool {
    status_of(volume).authentication == Some(Authentication::None)
}

/// Its node has yet to hear of them, and would cut off a worker that had connected without.
fn lacks_its_secrets(volume: &Volume) -> bool {
    let spec = &volume.spec;
    let some_can = (spec.attachments.keys()).any(|it| !spec.cannot_authenticate(it));
    spec.secret_id.is_some() && some_can && is_plain(volume)
}

fn admits_only_its_own(volume: &Volume, new_worker: &String) -> bool {
    let (spec, admitted) = (&volume.spec, status_of(volume).allowed_hosts);
    let is_desired = |host: &String| {
        let mut desired = spec.allowed_hosts.iter().chain(spec.attachments.values());
        desired.any(|it| it.trim() == host)
    };
    admitted.contains(new_worker) && admitted.iter().all(is_desired)
}
