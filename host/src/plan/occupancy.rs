//! Who else has a claim on a drive.

use davit_api::host_plan::{Driver, PlannedPath, SkipCause};
use davit_api::inventory::{Controller, DriveContent, Inventory, Namespace};

use super::Inputs;

/// The other node that has any part of the controller.
pub(super) fn owner(inputs: Inputs, controller: &Controller) -> Option<String> {
    let planned = inputs.others().find(|(_, plan)| {
        plan.held()
            .any(|drive| controller.serial.as_ref() == Some(&drive.serial))
            || plan.paths.iter().any(|drive| serves(controller, drive))
    });
    planned.map(|(name, _)| name.clone())
}

/// Whether `drive` is one of the controller's namespaces, or a partition of one.
pub fn serves(controller: &Controller, drive: &PlannedPath) -> bool {
    let name = drive.device.as_deref();
    let disk = name.and_then(|name| name.split('p').next());
    disk.is_some()
        && controller
            .namespaces
            .iter()
            .any(|namespace| namespace.device.as_deref() == disk)
}

pub(super) fn ambiguous(host: &Inventory, controller: &Controller) -> bool {
    let ours = &controller.namespaces;
    let is_ours = |theirs: &Namespace| ours.iter().any(|it| it.wwid == theirs.wwid);
    let shares_wwid = |other: &Controller| other.namespaces.iter().any(is_ours);
    let mut others = host
        .controllers
        .iter()
        .filter(|other| other.address != controller.address);
    controller.serial.is_none()
        || others.any(|other| other.serial == controller.serial || shares_wwid(other))
}

/// Why the controller cannot be taken from the kernel. That removes all of its namespaces, so all
/// must be free.
pub(crate) fn unavailable(host: &Inventory, controller: &Controller) -> Option<SkipCause> {
    if let Some(node) = &controller.bound_for {
        return Some(SkipCause::Bound { node: node.clone() });
    }
    if let Some(driver) = &controller.driver
        && driver != Driver::Kernel.module()
    {
        return Some(SkipCause::OtherDriver {
            driver: driver.clone(),
        });
    }
    if let Some(user) = controller.user() {
        return Some(SkipCause::InUse { user });
    }
    if controller.locked {
        return Some(SkipCause::Locked);
    }
    if controller.namespaces.is_empty() {
        return Some(SkipCause::NoNamespace);
    }
    ambiguous(host, controller).then_some(SkipCause::AmbiguousIdentity)
}

/// A new node adopts drives that bear its name, and with `any_name` those of any node.
pub(super) fn others_data(inputs: Inputs, namespace: &Namespace, any_name: bool) -> Option<String> {
    let request = inputs.request;
    match &namespace.content {
        DriveContent::Foreign { signature } => Some(signature.clone()),
        DriveContent::Davit {
            node, node_name, ..
        } => {
            let ours = request
                .uuid
                .map_or(any_name || *node_name == request.name, |uuid| uuid == *node);
            (!ours).then(|| format!("the volumes of node {node_name} ({node})"))
        }
        DriveContent::Blank | DriveContent::Unrecognised | DriveContent::Unknown { .. } => None,
    }
}
