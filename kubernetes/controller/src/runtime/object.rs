//! Questions about any object's metadata.

use kube::{Resource, ResourceExt};

/// Whether `name`, as a field of `from`, means `to`.
pub fn refers(from: &impl Resource, name: &str, to: &impl Resource) -> bool {
    to.meta().name.as_deref() == Some(name) && to.meta().namespace == from.meta().namespace
}

pub fn is_deleted(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn uid(object: &impl Resource) -> String {
    object.meta().uid.clone().unwrap_or_default()
}

pub fn is_annotated(object: &impl Resource, key: &str, value: &str) -> bool {
    object.annotations().get(key).is_some_and(|it| it == value)
}

pub fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    let mut owners = object.owner_references().iter();
    owners.any(|it| Some(&it.uid) == owner.meta().uid.as_ref())
}
