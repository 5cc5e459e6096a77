//! Which PCIe drives a node gets.

use davit_api::host_plan::{
    DriveAction, DriveName, DriveRole, Driver, PlannedDrive, SkipCause, Skipped,
};
use davit_api::inventory::{Controller, DriveContent, Inventory, Namespace};
use davit_format::{MAX_DRIVE_SIZE, MIN_DRIVE_SIZE};

use super::occupancy::{ambiguous, others_data, owner, serves, unavailable};
use super::{Blocker, Draft, Given};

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

pub(super) fn select(given: Given, draft: &mut Draft) {
    let all = candidates(given.host);
    let held: Vec<_> = given.own().iter().flat_map(|plan| plan.held()).collect();
    for drive in &held {
        keep(given, &all, drive, draft);
    }

    if given.request.same_drives {
        return;
    }

    // A name that chose a drive once is spent: after a reboot it may point at a stranger.
    let mut names = given.request.selector.names();
    let by_name = !names.is_empty() || !given.request.selector.has_filter();
    names.retain(|name| !held.iter().any(|drive| drive.named_as.contains(name)));
    let blockers_before = draft.blockers.len();
    for name in names
        .iter()
        .filter(|name| !all.iter().any(|candidate| candidate.answers_to(name)))
    {
        draft.block(Blocker::DriveNotFound(name.clone()));
    }

    for &candidate in &all {
        let named_as: Vec<_> = names
            .iter()
            .filter(|name| candidate.answers_to(name))
            .cloned()
            .collect();
        let mut kept = draft.plan.drives.iter_mut().chain(&mut draft.plan.missing);
        if let Some(drive) =
            kept.find(|drive| drive.action == DriveAction::Keep && candidate.is(drive))
        {
            drive.named_as.extend(named_as);
            continue;
        }
        let passed_over = (by_name && named_as.is_empty())
            .then_some(SkipCause::NotNamed)
            .or_else(|| filtered_out(given, candidate))
            .or_else(|| dealt_elsewhere(given, &all, candidate.controller));
        if let Some(cause) = passed_over {
            draft.plan.skipped.push(candidate.skipped(cause));
            continue;
        }
        match take(given, candidate, named_as) {
            Ok(drive) => {
                refuse_second_route(given, candidate.controller, draft);
                draft.plan.drives.push(drive);
            }
            Err(cause) if by_name => draft.block(Blocker::DriveUnfit {
                address: candidate.controller.address,
                cause,
            }),
            Err(cause) => draft.plan.skipped.push(candidate.skipped(cause)),
        }
    }

    if by_name {
        let_unnamed_go(&given.request.selector.names(), draft);
    }
    let none = draft.plan.held().next().is_none() && given.request.paths.is_empty();
    if none && draft.blockers.len() == blockers_before {
        draft.block(Blocker::NoDrives {
            skipped: draft.plan.skipped.clone(),
        });
    }
}

fn let_unnamed_go(names: &[DriveName], draft: &mut Draft) {
    for drives in [&mut draft.plan.drives, &mut draft.plan.missing] {
        drives.retain_mut(|drive| {
            drive.named_as.retain(|name| names.contains(name));
            !drive.named_as.is_empty()
        });
    }
}

/// Finds a drive of the node wherever it is now. The node does without one that it cannot have.
fn keep(given: Given, all: &[Candidate], drive: &PlannedDrive, draft: &mut Draft) {
    let kept = PlannedDrive {
        action: DriveAction::Keep,
        format_4k: false,
        ..drive.clone()
    };
    let found = all.iter().find(|candidate| candidate.is(drive));
    let Some((controller, namespace)) =
        found.and_then(|found| Some((found.controller, found.namespace?)))
    else {
        draft.explain(format!("Drive {} is missing.", drive.serial));
        return draft.plan.missing.push(kept);
    };
    let mut users = controller
        .namespaces
        .iter()
        .flat_map(|namespace| &namespace.users);
    let cause = if let Some(user) = users.next() {
        Some(SkipCause::InUse { user: user.clone() })
    } else if ambiguous(given.host, controller) {
        Some(SkipCause::AmbiguousIdentity)
    } else {
        others_data(given, namespace, false).map(|data| SkipCause::HoldsData {
            data,
            serial: drive.serial.clone(),
        })
    };
    if let Some(cause) = cause {
        draft.explain(format!(
            "The node does without drive {}: {cause}.",
            drive.serial
        ));
        return draft.plan.missing.push(kept);
    }
    draft.plan.drives.push(PlannedDrive {
        address: controller.address,
        numa_node: controller.numa_node,
        wwid: namespace.wwid.clone(),
        block_size: namespace.block_size,
        ..kept
    });
}

fn filtered_out(
    given: Given,
    Candidate {
        controller,
        namespace,
    }: Candidate,
) -> Option<SkipCause> {
    let selector = &given.request.selector;
    // A drive that was denied stays so at a new address.
    let earlier = given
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
        .find(|entry| selector.pcie_deny_list.contains(entry))
    {
        return Some(SkipCause::Denied { entry });
    }
    // A controller that shows nothing is never taken, and `take` names the better cause.
    let shows_nothing = namespace.is_none() && controller.model.is_none();
    let model = controller.model.as_deref().unwrap_or_default();
    if let Some(wanted) = selector.model().filter(|_| !shows_nothing)
        && !wanted.eq_ignore_ascii_case(model)
    {
        return Some(SkipCause::OtherModel {
            model: model.to_owned(),
        });
    }
    if let Some((range, namespace)) = selector.drive_size_range.zip(namespace)
        && !range.contains(namespace.size)
    {
        return Some(SkipCause::OutsideSizeRange {
            size: namespace.size,
        });
    }
    let sockets = &given.request.sockets_to_use;
    let is_other = |socket: u32| !sockets.is_empty() && !sockets.contains(&socket);
    let Some(socket) = controller.numa_node else {
        // A host with one NUMA node often reports none for its drives.
        let may_be_other = given.host.numa_nodes.iter().any(|node| is_other(node.id));
        return (may_be_other && selector.names().is_empty()).then_some(SkipCause::UnknownSocket);
    };
    is_other(socket).then_some(SkipCause::OtherSocket { socket })
}

/// Nodes that share one spec take its controllers in turn, in the order of their addresses.
fn dealt_elsewhere(given: Given, all: &[Candidate], controller: &Controller) -> Option<SkipCause> {
    let request = given.request;
    let shares_spec = request.nodes_per_socket > 1
        || (controller.numa_node.is_none() && !request.sockets_to_use.is_empty());
    if let Some(node) = owner(given, controller).filter(|_| shares_spec) {
        return Some(SkipCause::OtherNode { node });
    }
    if request.nodes_per_socket <= 1 {
        return None;
    }
    let names = request.selector.names();
    // A drive that a node has taken may have lost its kernel name, but still counts.
    let is_named = |candidate: Candidate, name| {
        let mut taken = given.applied.values().flat_map(|plan| &plan.drives);
        candidate.answers_to(name)
            || taken.any(|drive| candidate.is(drive) && drive.named_as.contains(name))
    };
    let mut earlier: Vec<_> = all
        .iter()
        .filter(|other| {
            other.controller.address < controller.address && filtered_out(given, **other).is_none()
        })
        .filter(|other| names.is_empty() || names.iter().any(|name| is_named(**other, name)))
        .map(|other| other.controller.address)
        .collect();
    earlier.dedup();
    let index = u32::try_from(earlier.len()).unwrap_or(0) % request.nodes_per_socket;
    (index != request.node_index).then_some(SkipCause::OtherShare { index })
}

fn refuse_second_route(given: Given, controller: &Controller, draft: &mut Draft) {
    for drive in given
        .request
        .paths
        .iter()
        .filter(|drive| serves(controller, drive))
    {
        draft.block(Blocker::DriveChosenTwice {
            address: controller.address,
            path: drive.path.clone(),
        });
    }
}

fn take(
    given: Given,
    candidate: Candidate,
    named_as: Vec<DriveName>,
) -> Result<PlannedDrive, SkipCause> {
    let Given { host, request, .. } = given;
    let controller = candidate.controller;
    if let Some(node) = owner(given, controller) {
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
    let may_erase = request
        .erase_serials
        .iter()
        .any(|wish| wish.trim() == serial);
    let (action, role) = match (
        others_data(given, namespace, !named_as.is_empty() && !may_erase),
        &namespace.content,
    ) {
        (Some(_), _) if may_erase => (DriveAction::Erase, DriveRole::DataOnly),
        (Some(data), _) => return Err(SkipCause::HoldsData { data, serial }),
        (None, DriveContent::Unknown { cause }) => {
            return Err(SkipCause::Unreadable {
                cause: cause.clone(),
            });
        }
        (None, DriveContent::Unrecognised) if may_erase => {
            (DriveAction::Erase, DriveRole::DataOnly)
        }
        (None, DriveContent::Unrecognised) => return Err(SkipCause::Unrecognised),
        (None, DriveContent::Davit { data: false, .. }) => {
            (DriveAction::Adopt, DriveRole::JournalOnly)
        }
        (None, DriveContent::Davit { journal: false, .. }) => {
            (DriveAction::Adopt, DriveRole::DataOnly)
        }
        (None, DriveContent::Davit { .. }) => (
            DriveAction::Adopt,
            DriveRole::DataAndJournal {
                percent: request.journal_percent,
            },
        ),
        (None, _) => (DriveAction::Format, DriveRole::DataOnly),
    };
    let format_4k =
        request.force_format_4k && action != DriveAction::Adopt && !namespace.has_plain_4k_blocks();
    // The kernel fills in a block's metadata by itself.
    let kernel_copes = request.driver == Some(Driver::Kernel) && namespace.block_size <= 4096;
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
