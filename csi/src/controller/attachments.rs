//! Which workers a volume admits. A worker that it no longer admits is cut off by its node.

use davit_resources::{Volume, host_nqn};
use kube::ResourceExt;
use serde_json::json;
use tonic::Status;

use super::volumes::{settled, status_of, why_not};
use crate::capability::Usage;
use crate::objects::Objects;
use crate::{HOST_NQN, required, wire};

pub async fn admit(objects: &Objects, call: wire::AdmitRequest) -> Result<wire::Admission, Status> {
    required("volume_id", &call.volume_id)?;
    let worker = required("node_id", &call.node_id)?;
    let usage = Usage::of(call.volume_capability.as_ref())?;
    let volume = objects.get(&call.volume_id).await?;
    let nqn = host_nqn(&objects.worker(worker).await?.uid().unwrap_or_default());
    let attach = |volume: &Volume| {
        let other = volume.spec.attachments.keys().find(|it| *it != worker);
        match other.filter(|_| !usage.is_shared()) {
            None => Ok(json!({"spec": {"attachments": {worker: nqn}}})),
            Some(other) => Err(Status::failed_precondition(format!(
                "the volume is published to {other}"
            ))),
        }
    };
    let volume = settled(objects, &objects.amend(volume, attach).await?).await?;
    if !admits_only_its_own(&volume, &nqn) {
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
    let detach = |_: &Volume| Ok(json!({"spec": {"attachments": attachments}}));
    objects.amend(volume, detach).await.map(drop)
}

fn admits_only_its_own(volume: &Volume, newcomer: &String) -> bool {
    let (spec, admitted) = (&volume.spec, status_of(volume).allowed_hosts);
    let is_wished = |host: &String| {
        let mut wished = spec.allowed_hosts.iter().chain(spec.attachments.values());
        wished.any(|it| it.trim() == host)
    };
    admitted.contains(newcomer) && admitted.iter().all(is_wished)
}
