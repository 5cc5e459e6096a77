//! Questions about any object's metadata.

use kube::Resource;

/// Whether `name`, as a field of `from`, means `to`.
pub fn refers(from: &impl Resource, name: &str, to: &impl Resource) -> bool {
    to.meta().name.as_deref() == Some(name) && to.meta().namespace == from.meta().namespace
}

pub fn is_deleted(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}
