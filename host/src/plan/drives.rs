//! Which PCIe drives a node gets.

use davit_api::host_plan::{
    DriveAction, DriveName, DriveRole, Driver, PlannedDrive, SkipCause, Skipped,
};
use davit_api::inventory::{Controller, DriveContent, Inventory, Namespace};
use davit_format::{MAX_DRIVE_SIZE, MIN_DRIVE_SIZE};

use super::occupancy::{ambiguous, others_data, owner, serves, unavailable};
use super::{Blocker, Inputs, PlanBuilder, drive_names};

/// A namespace, or a controller that shows none.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    controller: &'a Controller,
    namespace: Option<&'a Namespace>,
}

impl Candidate<'_> {
    fn answers_to(self, name: &DriveName) -> bool {
        match name {
            DriveName::Address(address) => self.controller.address == *address,
            DriveName::Serial(serial) => self.controller.serial.as_ref() == Some(serial),
            DriveName::Device(device) => self
                .namespace
                .is_some_and(|ns| ns.device.as_ref() == Some(device)),
            DriveName::Wwid(wwid) => self
                .namespace
                .is_some_and(|ns| ns.wwid.eq_ignore_ascii_case(wwid)),
        }
    }

    /// By serial and NSID, since a format or a new kernel can change the WWID.
    fn is(self, drive: &PlannedDrive) -> bool {
        self.controller.serial.as_ref() == Some(&drive.serial)
            && self.namespace.is_some_and(|ns| ns.nsid == drive.nsid)
    }

    fn skipped(self, cause: SkipCause) -> Skipped {
        Skipped {
            address: self.controller.address,
            serial: self.controller.serial.clone(),
            nsid: self.namespace.map(|namespace| namespace.nsid),
            reason: cause.to_string(),
            cause,
        }
    }
}

fn candidates(host: &Inventory) -> Vec<Candidate<'_>> {
    let mut all = Vec::new();
    for controller in &host.controllers {
        let namespaces = controller.namespaces.iter().map(Some);
        let bare = controller.namespaces.is_empty().then_some(None);
        all.extend(namespaces.chain(bare).map(|namespace| Candidate {
            controller,
            namespace,
        }));
    }
    all
}

pub(super) fn select(inputs: Inputs, builder: &mut PlanBuilder) {
    let all = candidates(inputs.host);
    let held: Vec<_> = inputs.own().iter().flat_map(|plan| plan.held()).collect();
    for drive in &held {
        keep(inputs, &all, drive, builder);
    }

    if inputs.request.same_drives {
        return;
    }

    // A name that chose a drive once is spent: after a reboot it may point at a stranger.
    let mut names = drive_names(inputs.spec);
    let by_name = !names.is_empty() || !inputs.request.has_filter();
    names.retain(|name| !held.iter().any(|drive| drive.named_as.contains(name)));
    let blockers_before = builder.blockers.len();
    let is_unknown = |name: &&DriveName| !all.iter().any(|it| it.answers_to(name));
    for name in names.iter().filter(is_unknown) {
        builder.block(Blocker::DriveNotFound(name.clone()));
    }

    for &candidate in &all {
        let named_as: Vec<_> = names
            .iter()
            .filter(|name| candidate.answers_to(name))
            .cloned()
            .collect();
        let mut kept = builder
            .plan
            .drives
            .iter_mut()
            .chain(&mut builder.plan.missing);
        if let Some(drive) =
            kept.find(|drive| drive.action == DriveAction::Keep && candidate.is(drive))
        {
            drive.named_as.extend(named_as);
            continue;
        }
        let skip_cause = (by_name && named_as.is_empty())
            .then_some(SkipCause::NotNamed)
            .or_else(|| filtered_out(inputs, candidate))
            .or_else(|| assigned_to_other_node(inputs, &all, candidate.controller));
        if let Some(cause) = skip_cause {
            builder.plan.skipped.push(candidate.skipped(cause));
            continue;
        }
        match take(inputs, candidate, named_as) {
            Ok(drive) => {
                refuse_duplicate_path(inputs, candidate.controller, builder);
                builder.plan.drives.push(drive);
            }
            Err(cause) if by_name => builder.block(Blocker::DriveUnusable {
                address: candidate.controller.address,
                cause,
            }),
            Err(cause) => builder.plan.skipped.push(candidate.skipped(cause)),
        }
    }

    if by_name {
        drop_unnamed(&drive_names(inputs.spec), builder);
    }
    let none = builder.plan.held().next().is_none() && inputs.request.paths.is_empty();
    if none && builder.blockers.len() == blockers_before {
        builder.block(Blocker::NoDrives {
            skipped: builder.plan.skipped.clone(),
        });
    }
}

fn drop_unnamed(names: &[DriveName], builder: &mut PlanBuilder) {
    for drives in [&mut builder.plan.drives, &mut builder.plan.missing] {
        drives.retain_mut(|drive| {
            drive.named_as.retain(|name| names.contains(name));
            !drive.named_as.is_empty()
        });
    }
}

/// Finds a drive of the node wherever it is now. The node does without one that it cannot have.
fn keep(inputs: Inputs, all: &[Candidate], drive: &PlannedDrive, builder: &mut PlanBuilder) {
    let kept = PlannedDrive {
        action: DriveAction::Keep,
        format_4k: false,
        ..drive.clone()
    };
    let found = all.iter().find(|candidate| candidate.is(drive));
    let Some((controller, namespace)) =
        found.and_then(|found| Some((found.controller, found.namespace?)))
    else {
        builder.explain(format!("Drive {} is missing.", drive.serial));
        return builder.plan.missing.push(kept);
    };
    let cause = if let Some(user) = controller.user() {
        Some(SkipCause::InUse { user })
    } else if ambiguous(inputs.host, controller) {
        Some(SkipCause::AmbiguousIdentity)
    } else {
        others_data(inputs, namespace, false).map(|data| SkipCause::HoldsData {
            data,
            serial: drive.serial.clone(),
        })
    };
    if let Some(cause) = cause {
        builder.explain(format!(
            "The node does without drive {}: {cause}.",
            drive.serial
        ));
        return builder.plan.missing.push(kept);
    }
    builder.plan.drives.push(PlannedDrive {
        address: controller.address,
        numa_node: controller.numa_node,
        wwid: namespace.wwid.clone(),
        block_size: namespace.block_size,
        ..kept
    });
}

fn filtered_out(inputs: Inputs, candidate: Candidate) -> Option<SkipCause> {
    let (controller, namespace) = (candidate.controller, candidate.namespace);
    let spec = inputs.spec;
    // A drive that was denied stays so at a new address.
    let earlier = inputs
        .own()
        .into_iter()
        .flat_map(|plan| &plan.skipped)
        .filter_map(|skipped| match skipped.cause {
            SkipCause::Denied { entry }
                if skipped.serial.is_some() && skipped.serial == controller.serial =>
            {
                Some(entry)
            }
            _ => None,
        });
    if let Some(entry) = earlier
        .chain([controller.address])
        .find(|entry| spec.pcie_deny_list.contains(entry))
    {
        return Some(SkipCause::Denied { entry });
    }
    // A controller that shows nothing is never taken, and `take` names the better cause.
    let shows_nothing = namespace.is_none() && controller.model.is_none();
    let model = controller.model.as_deref().unwrap_or_default();
    if let Some(wanted) = inputs.request.model().filter(|_| !shows_nothing)
        && !wanted.eq_ignore_ascii_case(model)
    {
        return Some(SkipCause::OtherModel {
            model: model.to_owned(),
        });
    }
    if let Some((range, namespace)) = spec.drive_size_range.zip(namespace)
        && !range.contains(namespace.size)
    {
        return Some(SkipCause::OutsideSizeRange {
            size: namespace.size,
        });
    }
    let sockets = inputs.request.sockets();
    let is_other = |socket: u32| !sockets.is_empty() && !sockets.contains(&socket);
    let Some(socket) = controller.numa_node else {
        // A host with one NUMA node often reports none for its drives.
        let may_be_other = inputs.host.numa_nodes.iter().any(|node| is_other(node.id));
        return (may_be_other && drive_names(spec).is_empty()).then_some(SkipCause::UnknownSocket);
    };
    is_other(socket).then_some(SkipCause::OtherSocket { socket })
}

/// Nodes that share one spec take its controllers in turn, in the order of their addresses.
fn assigned_to_other_node(
    inputs: Inputs,
    all: &[Candidate],
    controller: &Controller,
) -> Option<SkipCause> {
    let Inputs { request, spec, .. } = inputs;
    let shares_spec = spec.nodes_per_socket > 1
        || (controller.numa_node.is_none() && !request.sockets().is_empty());
    if let Some(node) = owner(inputs, controller).filter(|_| shares_spec) {
        return Some(SkipCause::OtherNode { node });
    }
    if spec.nodes_per_socket <= 1 {
        return None;
    }
    let names = drive_names(spec);
    // A drive that a node has taken may have lost its kernel name, but still counts.
    let is_named = |candidate: Candidate, name| {
        let mut taken = inputs.applied.values().flat_map(|plan| &plan.drives);
        candidate.answers_to(name)
            || taken.any(|drive| candidate.is(drive) && drive.named_as.contains(name))
    };
    let mut earlier: Vec<_> = all
        .iter()
        .filter(|other| {
            other.controller.address < controller.address && filtered_out(inputs, **other).is_none()
        })
        .filter(|other| names.is_empty() || names.iter().any(|name| is_named(**other, name)))
        .map(|other| other.controller.address)
        .collect();
    earlier.dedup();
    let index = u32::try_from(earlier.len()).unwrap_or(0) % spec.nodes_per_socket;
    (index != spec.node_index).then_some(SkipCause::OtherShare { index })
}

fn refuse_duplicate_path(inputs: Inputs, controller: &Controller, builder: &mut PlanBuilder) {
    let paths = &inputs.request.paths;
    for drive in paths.iter().filter(|drive| serves(controller, drive)) {
        builder.block(Blocker::DriveChosenTwice {
            address: controller.address,
            path: drive.path.clone(),
        });
    }
}

fn take(
    inputs: Inputs,
    candidate: Candidate,
    named_as: Vec<DriveName>,
) -> Result<PlannedDrive, SkipCause> {
    let Inputs { host, spec, .. } = inputs;
    let controller = candidate.controller;
    if let Some(node) = owner(inputs, controller) {
        return Err(SkipCause::OtherNode { node });
    }
    unavailable(host, controller).map_or(Ok(()), Err)?;
    let namespace = candidate.namespace.ok_or(SkipCause::NoNamespace)?;
    let serial = controller
        .serial
        .clone()
        .ok_or(SkipCause::AmbiguousIdentity)?;
    if namespace.read_only {
        return Err(SkipCause::ReadOnly);
    }
    if !(MIN_DRIVE_SIZE..=MAX_DRIVE_SIZE).contains(&namespace.size) {
        return Err(SkipCause::UnusableSize {
            size: namespace.size,
        });
    }
    let may_erase = spec.erase_serials.iter().any(|it| it.trim() == serial);
    let adopts_any = !named_as.is_empty() && !may_erase;
    let data = others_data(inputs, namespace, adopts_any);
    let action = match (data, namespace.content.clone()) {
        (Some(_), _) | (None, DriveContent::Unrecognised) if may_erase => DriveAction::Erase,
        (Some(data), _) => return Err(SkipCause::HoldsData { data, serial }),
        (None, DriveContent::Unknown { cause }) => return Err(SkipCause::Unreadable { cause }),
        (None, DriveContent::Unrecognised) => return Err(SkipCause::Unrecognised),
        (None, DriveContent::Davit { .. }) => DriveAction::Adopt,
        (None, _) => DriveAction::Format,
    };
    let percent = spec.journal_manager.percent_per_device;
    let role = match namespace.content {
        _ if action != DriveAction::Adopt => DriveRole::DataOnly,
        DriveContent::Davit { data: false, .. } => DriveRole::JournalOnly,
        DriveContent::Davit { journal: false, .. } => DriveRole::DataOnly,
        _ => DriveRole::DataAndJournal { percent },
    };
    let format_4k =
        spec.force_format_4k && action != DriveAction::Adopt && !namespace.has_plain_4k_blocks();
    // The kernel fills in a block's metadata by itself.
    let kernel_copes = spec.driver == Some(Driver::Kernel) && namespace.block_size <= 4096;
    if !(format_4k || kernel_copes || namespace.has_usable_format()) {
        return Err(SkipCause::format_of(namespace));
    }
    Ok(PlannedDrive {
        address: controller.address,
        serial,
        nsid: namespace.nsid,
        wwid: namespace.wwid.clone(),
        size: namespace.size,
        block_size: namespace.block_size,
        numa_node: controller.numa_node,
        // Later stages choose the driver, and the role of a new drive.
        driver: Driver::Kernel,
        role,
        action,
        format_4k,
        named_as,
    })
}
