//! Creating, growing and deleting volumes.

use davit_resources::{
    FOR_CLAIM, IGNORED_PARAMETERS, Reason, Snapshot, Source, StorageCluster, StoragePool, Volume,
    VolumeSpec, VolumeState, not_ready,
};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tonic::{Code, Result, Status};

use super::attachments;
use crate::capability::{Usage, size_in};
use crate::claim::Claim;
use crate::codes::{self, PENDING, refusal};
use crate::objects::{Objects, kube_error, metadata, not_ready_error, reconciled, status_of};
use crate::parameters::{Parameters, RESERVED};
use crate::wire::{self, content_source};
use crate::{Map, required, signed, topology};

pub async fn create(objects: &Objects, call: wire::CreateVolumeRequest) -> Result<wire::Volume> {
    required("name", &call.name)?;
    check_capabilities(&call.volume_capabilities)?;
    let class = Parameters(&call.parameters);
    let mut spec = class.spec(&Map::new())?;
    let (cluster, segments) =
        topology::select_cluster(class, &call.accessibility_requirements.unwrap_or_default())?;
    let namespace = namespace_of_pool(objects, &cluster, &spec.pool).await?;
    let mut desired = Volume {
        metadata: metadata(&call.name, Some(namespace.clone())),
        spec: VolumeSpec::default(),
        status: None,
    };
    let source = call
        .volume_content_source
        .as_ref()
        .and_then(|it| it.kind.as_ref());
    // A repeated call must succeed although the source has gone since.
    let earlier = Api::<Volume>::namespaced(objects.0.clone(), &namespace)
        .get_opt(&desired.name_any())
        .await
        .map_err(kube_error)?;
    let claim = Claim::find(objects, class).await?;
    // Nor may it fail for good over an annotation that has changed, which would leave the volume behind.
    if let Some(claim) = claim.as_ref().filter(|_| earlier.is_none()) {
        spec = class.spec(claim.annotations())?;
    }
    let least;
    (spec.from, least) = match (resolve(objects, source, &namespace).await, earlier) {
        (Err(gone), Some(earlier))
            if gone.code() == Code::NotFound && earlier.spec.from.is_some() =>
        {
            (earlier.spec.from.clone(), size_of(&earlier))
        }
        (resolved, _) => resolved?,
    };
    spec.size = size_in(call.capacity_range, least)?.into();
    desired.spec = spec;
    let ignored = class.ignored()?.join(", ");
    if !ignored.is_empty() {
        desired
            .annotations_mut()
            .insert(IGNORED_PARAMETERS.to_owned(), ignored);
    }
    let for_claim = (claim.iter()).map(|it| (FOR_CLAIM.to_owned(), it.full_name()));
    desired.annotations_mut().extend(for_claim);

    let volume = provision(objects, &desired, claim.as_ref()).await?;
    let has_hint = (volume.spec.placement.iter()).any(|it| it.preferred_node.is_some());
    if let Some(claim) = claim.filter(|_| has_hint) {
        claim.drop_hint().await;
    }
    let mut context = call.parameters.clone();
    context.retain(|key, _| !key.starts_with(RESERVED));
    let mut answer = describe(&volume);
    answer.volume_context.extend(context);
    answer.content_source = call.volume_content_source;
    answer
        .accessible_topology
        .extend((!segments.is_empty()).then_some(wire::Topology { segments }));
    Ok(answer)
}

async fn provision(objects: &Objects, desired: &Volume, claim: Option<&Claim>) -> Result<Volume> {
    let volume = objects.create(desired).await?;
    let identity = |spec: &VolumeSpec| {
        (
            spec.pool.clone(),
            spec.size.parse(),
            spec.from.clone(),
            spec.encryption,
        )
    };
    if identity(&volume.spec) != identity(&desired.spec) {
        return Err(Status::already_exists(format!(
            "volume {} exists with another size, pool, source or encryption",
            desired.name_any()
        )));
    }
    let volume = reconciled(objects, &volume).await?;
    let status = status_of(&volume);
    if status.uuid.is_some() && !status.awaits_legs() {
        return Ok(volume);
    }
    let cause = not_ready(&status.conditions);
    if let (Some((Reason::TooFewLegs, message)), Some(claim)) = (cause, claim) {
        claim.warn("TooFewLegs", message).await;
    }
    let refusal = match cause {
        Some(cause) if status.uuid.is_none() => refusal(cause),
        _ => Status::new(PENDING, not_ready_error(&volume).message()),
    };
    if refusal.code() != PENDING {
        // After any other error the provisioner takes it that nothing is left behind.
        let is_unmade = |now: &Volume| match status_of(now).uuid {
            None => Ok(()),
            Some(_) => Err(Status::aborted("the volume has been made after all")),
        };
        objects.delete(volume, is_unmade).await?;
    }
    Err(refusal)
}

pub async fn delete(objects: &Objects, call: wire::VolumeRequest) -> Result<()> {
    let Some(volume) = objects
        .find(required("volume_id", &call.volume_id)?)
        .await?
    else {
        return Ok(());
    };
    let volume = attachments::drop_stale(objects, volume, &call.volume_id, None).await?;
    let is_detached = |volume: &Volume| match volume.spec.attachments.keys().next() {
        None => Ok(()),
        Some(worker) => Err(Status::failed_precondition(format!(
            "the volume is published to {worker}"
        ))),
    };
    objects.delete(volume, is_detached).await
}

pub async fn expand(objects: &Objects, call: wire::ExpandRequest) -> Result<wire::Expansion> {
    required("volume_id", &call.volume_id)?;
    let range = call
        .capacity_range
        .ok_or_else(|| Status::invalid_argument("capacity_range is required"))?;
    let size = size_in(Some(range), 0)?;
    let resize = |at_least: u64| {
        move |volume: &Volume| {
            Ok(
                json!({"spec": {"size": davit_resources::Bytes::from(size_of(volume).max(at_least))}}),
            )
        }
    };
    let volume = objects
        .update(objects.get(&call.volume_id).await?, resize(size))
        .await?;
    let volume = reconciled(objects, &volume).await?;
    if size_of(&volume) >= size {
        let capacity_bytes = signed(size_of(&volume));
        return Ok(wire::Expansion {
            capacity_bytes,
            node_expansion_required: true,
        });
    }
    let refusal = codes::for_resizer(not_ready_error(&volume));
    if ![PENDING, Code::Aborted].contains(&refusal.code()) {
        // Else it would grow by surprise once the cause of the refusal is gone.
        objects.update(volume, resize(0)).await?;
    }
    Err(refusal)
}

pub async fn report(objects: &Objects, call: wire::VolumeRequest) -> Result<wire::VolumeReport> {
    let volume: Volume = objects.get(required("volume_id", &call.volume_id)?).await?;
    let status = status_of(&volume);
    let message =
        not_ready(&status.conditions).map_or("the volume is online", |(_, message)| message);
    let condition = wire::VolumeCondition {
        abnormal: status.state != Some(VolumeState::Online),
        message: message.to_owned(),
    };
    Ok(wire::VolumeReport {
        volume: Some(describe(&volume)),
        status: Some(wire::volume_report::Status {
            volume_condition: Some(condition),
        }),
    })
}

pub async fn validate(objects: &Objects, call: wire::ValidateRequest) -> Result<wire::Validation> {
    required("volume_id", &call.volume_id)?;
    let checked = check_capabilities(&call.volume_capabilities);
    if call.volume_capabilities.is_empty() {
        checked.clone()?;
    }
    objects.get::<Volume>(&call.volume_id).await?;
    let confirmed = wire::validation::Confirmed {
        volume_context: call.volume_context,
        volume_capabilities: call.volume_capabilities,
    };
    Ok(wire::Validation {
        confirmed: checked.is_ok().then_some(confirmed),
        message: checked
            .err()
            .map(|it| it.message().to_owned())
            .unwrap_or_default(),
    })
}

fn size_of(volume: &Volume) -> u64 {
    status_of(volume).size.unwrap_or_default()
}

fn check_capabilities(capabilities: &[wire::VolumeCapability]) -> Result<()> {
    Usage::of(capabilities.first())?;
    capabilities
        .iter()
        .try_for_each(|it| Usage::of(Some(it)).map(drop))
}

fn describe(volume: &Volume) -> wire::Volume {
    let status = status_of(volume);
    let paths = status
        .connections
        .iter()
        .map(|it| json!({"ip": it.ip, "port": it.port}));
    let context = [
        ("name", volume.name_any()),
        ("uuid", status.uuid.unwrap_or_default().to_string()),
        ("nqn", status.nqn.clone().unwrap_or_default()),
        ("nsId", "1".to_owned()),
        ("targetType", "tcp".to_owned()),
        ("connections", Value::from_iter(paths).to_string()),
    ];
    wire::Volume {
        capacity_bytes: signed(size_of(volume)),
        volume_id: status.handle.unwrap_or_default(),
        volume_context: context.map(|(key, value)| (key.to_owned(), value)).into(),
        ..wire::Volume::default()
    }
}

/// That of the cluster. A pool that is not there yet is for the controller to wait for.
async fn namespace_of_pool(objects: &Objects, id: &str, pool: &str) -> Result<String> {
    let clusters = Api::<StorageCluster>::all(objects.0.clone())
        .list(&Default::default())
        .await;
    let is_it = |cluster: &StorageCluster| {
        let uuid = cluster.status.as_ref().and_then(|it| it.uuid.as_ref());
        uuid.is_some_and(|uuid| uuid.eq_ignore_ascii_case(id))
    };
    let cluster = clusters.map_err(kube_error)?.into_iter().find(is_it);
    let cluster = cluster
        .ok_or_else(|| Status::invalid_argument(format!("no StorageCluster has the UUID {id}")))?;
    let (namespace, name) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
    let pools = Api::<StoragePool>::namespaced(objects.0.clone(), &namespace);
    let mut pools = pools
        .list(&Default::default())
        .await
        .map_err(kube_error)?
        .into_iter();
    if pools.any(|it| it.name_any() == pool && it.spec.cluster_name != name) {
        return Err(Status::invalid_argument(format!(
            "the pool {pool} belongs to another cluster than {name}"
        )));
    }
    Ok(namespace)
}

/// The object that a new volume starts from, and its size.
async fn resolve(
    objects: &Objects,
    source: Option<&content_source::Kind>,
    namespace: &str,
) -> Result<(Option<Source>, u64)> {
    let (source, home, size) = match source {
        None => return Ok((None, 0)),
        Some(content_source::Kind::Volume(it)) => {
            let volume: Volume = objects.get(&it.volume_id).await?;
            (
                Source::Volume(volume.name_any()),
                volume.namespace(),
                size_of(&volume),
            )
        }
        Some(content_source::Kind::Snapshot(it)) => {
            let snapshot: Snapshot = objects.get(&it.snapshot_id).await?;
            let size = snapshot.status.as_ref().and_then(|it| it.size);
            (
                Source::Snapshot(snapshot.name_any()),
                snapshot.namespace(),
                size.unwrap_or_default(),
            )
        }
    };
    if home.as_deref() != Some(namespace) {
        return Err(Status::invalid_argument("the source is in another cluster"));
    }
    Ok((Some(source), size))
}
