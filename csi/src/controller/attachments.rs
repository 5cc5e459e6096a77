//! Which workers a volume admits. A worker that it no longer admits is cut off by its node.

use davit_api::services::Authentication;
use davit_resources::{Volume, host_nqn};
use kube::ResourceExt;
use serde_json::{Value, json};
use tonic::Status;
use uuid::Uuid;

use super::volumes::why_not;
use crate::capability::Usage;
use crate::objects::{Objects, settled, status_of};
use crate::parameters::Parameters;
use crate::{HOST_NQN, required, wire};

pub async fn admit(objects: &Objects, call: wire::AdmitRequest) -> Result<wire::Admission, Status> {
    required("volume_id", &call.volume_id)?;
    let worker = required("node_id", &call.node_id)?;
    let usage = Usage::of(call.volume_capability.as_ref())?;
    let authenticate = Parameters(&call.volume_context).authenticate()?;
    let volume = objects.get(&call.volume_id).await?;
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
    let volume = settled(objects, &objects.amend(volume, attach).await?).await?;
    if !admits_only_its_own(&volume, &nqn) || lacks_its_secrets(&volume) {
        return Err(why_not(&volume));
    }
    let publish_context = [(HOST_NQN.to_owned(), nqn)].into();
    Ok(wire::Admission { publish_context })
}

/// It does not wait for the volume's node, which may be down with the worker. The next `admit` does.
pub async fn dismiss(objects: &Objects, call: wire::DismissRequest) -> Result<(), Status> {
    let Some(volume) = objects
        .find::<Volume>(required("volume_id", &call.volume_id)?)
        .await?
    else {
        return Ok(());
    };
    let attachments = match call.node_id.as_str() {
        "" => json!(null),
        worker => json!({worker: null}),
    };
    let detach = |volume: &Volume| {
        let is_going = |worker: &String| call.node_id.is_empty() || *worker == call.node_id;
        let is_last = volume.spec.attachments.keys().all(is_going);
        let secret_id = volume.spec.secret_id.filter(|_| !is_last);
        let spec = json!({"attachments": attachments, "secretRequests": attachments, "secretId": secret_id});
        Ok(json!({"spec": spec}))
    };
    objects.amend(volume, detach).await.map(drop)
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

fn admits_only_its_own(volume: &Volume, newcomer: &String) -> bool {
    let (spec, admitted) = (&volume.spec, status_of(volume).allowed_hosts);
    let is_wished = |host: &String| {
        let mut wished = spec.allowed_hosts.iter().chain(spec.attachments.values());
        wished.any(|it| it.trim() == host)
    };
    admitted.contains(newcomer) && admitted.iter().all(is_wished)
}
