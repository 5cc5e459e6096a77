//! The Volumes of a slot, as its progress asks for them.

use davit_policy::replication::{Replica, ReplicationAction, SlotProgress};
use davit_resources::{CLAIMED, Content, SLOT_LABEL, Volume, VolumeSpec};
use kube::ResourceExt;

pub fn primary(progress: &SlotProgress, label: &str, present: &Volume) -> Volume {
    let mut volume = labelled(present, label);
    volume.spec.standby = progress.is_frozen().then_some(true);
    volume.spec.counterpart = progress.standby.as_ref().map(path);
    volume.spec.term = progress.term;
    volume
}

pub fn unreplicated(present: &Volume) -> Volume {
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
    let is_in_use = |it: &Volume| it.is_claimed() || !it.spec.allowed_hosts.is_empty();
    let mut volume = present.clone();
    if is_in_use(former) && !is_in_use(present) {
        let spec = &mut volume.spec;
        spec.content = (spec.content).max(former.spec.content);
        spec.max_size.clone_from(&former.spec.max_size);
        spec.allowed_hosts.clone_from(&former.spec.allowed_hosts);
        (volume.finalizers_mut()).extend(former.is_claimed().then(|| CLAIMED.to_owned()));
    }
    volume
}

/// A standby admits no one until a switch.
pub fn standby(
    progress: &SlotProgress,
    label: &str,
    present: &Volume,
    primary: Option<&Volume>,
) -> Volume {
    let mut volume = without_clients(&labelled(present, label));
    let spec = &mut volume.spec;
    (spec.standby, spec.counterpart) = (Some(true), Some(path(&progress.primary)));
    spec.term = progress.term;
    if let Some(primary) = primary {
        let size = primary.status.as_ref().and_then(|it| it.size);
        if let Some(size) = size.filter(|size| spec.size.parse().is_ok_and(|own| own.0 < *size)) {
            spec.size = size.into();
        }
        spec.qos.clone_from(&primary.spec.qos);
        spec.max_size = None;
    }
    let Some(switch) = progress.takeover() else {
        return volume;
    };
    let content = progress.base.as_ref().map(|it| it.content);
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
    if primary.is_none_or(Volume::is_claimed) {
        volume.finalizers_mut().push(CLAIMED.to_owned());
    }
    volume
}

/// Clients would keep the Volume from being deleted.
pub fn without_clients(present: &Volume) -> Volume {
    let mut volume = present.clone();
    volume.finalizers_mut().retain(|it| it != CLAIMED);
    volume.spec.allowed_hosts.clear();
    volume.spec.attachments.clear();
    volume.spec.secret_requests.clear();
    volume.spec.secret_id = None;
    volume
}

pub fn new_standby(progress: &SlotProgress, label: &str, primary: &Volume) -> Option<Volume> {
    let at = progress.standby.as_ref()?;
    let spec = VolumeSpec {
        pool: at.pool.clone(),
        uuid: Some(progress.uuid),
        encryption: primary.status.as_ref()?.encryption,
        spare_ids: Some(primary.spec.spare_ids != Some(true)),
        ..VolumeSpec::default()
    };
    let mut blank = Volume::new(&at.name, spec);
    blank.metadata.namespace = Some(at.namespace.clone());
    Some(standby(progress, label, &blank, Some(primary)))
}

fn labelled(present: &Volume, label: &str) -> Volume {
    let mut volume = present.clone();
    (volume.labels_mut()).insert(SLOT_LABEL.to_owned(), label.to_owned());
    volume
}

fn path(replica: &Replica) -> String {
    format!("{}/{}", replica.namespace, replica.name)
}
