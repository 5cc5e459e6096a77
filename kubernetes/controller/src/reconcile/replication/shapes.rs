//! The Volumes of a slot, as its record wants them. Nothing here looks beyond its arguments.

use davit_resources::{
    CLAIMED, Content, Replica, ReplicationAction, Shipping, SwitchStage, Volume, VolumeSpec,
};
use kube::ResourceExt;

use super::SLOT_LABEL;

pub fn primary(shipping: &Shipping, slot: &str, present: &Volume) -> Volume {
    let frozen = SwitchStage::Freezing..=SwitchStage::Promoting;
    let is_frozen = (shipping.switch.as_ref()).is_some_and(|it| frozen.contains(&it.stage));
    let mut volume = labelled(present, slot);
    volume.spec.standby = is_frozen.then_some(true);
    volume.spec.counterpart = shipping.standby.as_ref().map(path);
    volume.spec.term = shipping.term;
    volume
}

/// A volume that is replicated no more.
pub fn alone(present: &Volume) -> Volume {
    let mut volume = unlabelled(present);
    (volume.spec.standby, volume.spec.counterpart) = (None, None);
    volume
}

pub fn unlabelled(present: &Volume) -> Volume {
    let mut volume = present.clone();
    volume.labels_mut().remove(SLOT_LABEL);
    volume
}

/// A primary that has learnt its role from its legs gets what a failover would have given it.
pub fn promoted(present: &Volume, former: &Volume) -> Volume {
    let is_claimed = |it: &Volume| it.finalizers().iter().any(|it| it == CLAIMED);
    let is_in_use = |it: &Volume| is_claimed(it) || !it.spec.allowed_hosts.is_empty();
    let mut volume = present.clone();
    if is_in_use(former) && !is_in_use(present) {
        let spec = &mut volume.spec;
        spec.content = (spec.content).max(former.spec.content);
        spec.max_size.clone_from(&former.spec.max_size);
        spec.allowed_hosts.clone_from(&former.spec.allowed_hosts);
        (volume.finalizers_mut()).extend(is_claimed(former).then(|| CLAIMED.to_owned()));
    }
    volume
}

/// Until a switch it admits no one.
pub fn standby(
    shipping: &Shipping,
    slot: &str,
    present: &Volume,
    primary: Option<&Volume>,
) -> Volume {
    let mut volume = unused(&labelled(present, slot));
    let spec = &mut volume.spec;
    (spec.standby, spec.counterpart) = (Some(true), Some(path(&shipping.primary)));
    spec.term = shipping.term;
    if let Some(primary) = primary {
        let size = primary
            .status
            .as_ref()
            .and_then(|it| it.size)
            .unwrap_or_default();
        if spec.size.parse().is_ok_and(|own| own.0 < size) {
            spec.size = size.into();
        }
        spec.qos.clone_from(&primary.spec.qos);
        spec.max_size = None;
    }
    let taking_over = SwitchStage::Connecting..=SwitchStage::Promoting;
    let Some(switch) = (shipping.switch.as_ref()).filter(|it| taking_over.contains(&it.stage))
    else {
        return volume;
    };
    let content = shipping.base.as_ref().map(|it| it.content);
    spec.content = spec.content.max(content.filter(|it| *it != Content::New));
    if let Some(primary) = primary {
        spec.max_size.clone_from(&primary.spec.max_size);
        spec.allowed_hosts.clone_from(&primary.spec.allowed_hosts);
        // A mount would be corrupted by data that is older than its caches.
        if switch.action != ReplicationAction::Failover {
            spec.attachments.clone_from(&primary.spec.attachments);
            spec.secret_requests
                .clone_from(&primary.spec.secret_requests);
            spec.secret_id = primary.spec.secret_id;
        }
    }
    if primary.is_none_or(|it| it.finalizers().iter().any(|it| it == CLAIMED)) {
        volume.finalizers_mut().push(CLAIMED.to_owned());
    }
    volume
}

/// Without what would keep it from being erased.
pub fn unused(present: &Volume) -> Volume {
    let mut volume = present.clone();
    volume.finalizers_mut().retain(|it| it != CLAIMED);
    volume.spec.allowed_hosts.clear();
    volume.spec.attachments.clear();
    volume.spec.secret_requests.clear();
    volume.spec.secret_id = None;
    volume
}

pub fn new_standby(shipping: &Shipping, slot: &str, primary: &Volume) -> Option<Volume> {
    let at = shipping.standby.as_ref()?;
    let spec = VolumeSpec {
        pool: at.pool.clone(),
        uuid: Some(shipping.uuid),
        encryption: primary.status.as_ref()?.encryption,
        spare_ids: Some(primary.spec.spare_ids != Some(true)),
        ..VolumeSpec::default()
    };
    let mut blank = Volume::new(&at.name, spec);
    blank.metadata.namespace = Some(at.namespace.clone());
    Some(standby(shipping, slot, &blank, Some(primary)))
}

fn labelled(present: &Volume, slot: &str) -> Volume {
    let mut volume = present.clone();
    (volume.labels_mut()).insert(SLOT_LABEL.to_owned(), slot.to_owned());
    volume
}

fn path(replica: &Replica) -> String {
    format!("{}/{}", replica.namespace, replica.name)
}
