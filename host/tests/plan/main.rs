//! The planner and the doctor in particular situations.

mod generated;
mod properties;

use davit_api::host_plan::{DriveAction, DriveRole, Driver, HostPlan, PlannedPath, SkipCause};
use davit_api::inventory::{DriveContent, DriveUser, GroupMember, Inventory, IommuGroup};
use davit_api::{DmaAddressing, Hugepages, NodeSpec, Size, Socket};
use davit_host::doctor::{Facts, Severity, diagnose};
use davit_host::plan::{Applied, Blocker, Request, plan, remove_drive_names};
use generated::host;

fn naming(addresses: &[&str]) -> Request {
    let mut request = Request {
        name: "n".into(),
        ..Request::default()
    };
    request.spec.pcie_allow_list = addresses
        .iter()
        .flat_map(|address| address.parse())
        .collect();
    request
}

fn changed(mut request: Request, change: impl FnOnce(&mut NodeSpec)) -> Request {
    change(&mut request.spec);
    request
}

fn first(host: &Inventory, request: &Request) -> Result<HostPlan, Vec<Blocker>> {
    plan(host, request, &Applied::new())
}

#[test]
fn cores_and_pages_follow_the_drive_and_siblings_come_last() {
    let plan = first(
        &host(2, 2, 2, 2),
        &changed(naming(&["11:00.0"]), |spec| spec.vcpu_count = Some(3)),
    )
    .unwrap();
    assert_eq!(plan.cpus, [2, 3, 6]);
    assert_eq!(
        plan.hugepages
            .iter()
            .map(|share| share.numa_node)
            .collect::<Vec<_>>(),
        [1]
    );
    assert_eq!(plan.skipped[0].cause, SkipCause::NotNamed);
}

#[test]
fn every_blocker_is_named_at_once() {
    let mut host = host(1, 2, 1, 1);
    host.controllers[0].namespaces[0]
        .users
        .push(DriveUser::Swap {
            device: "nvme0n1".into(),
        });
    let request = changed(naming(&["10:00.0", "77:00.0"]), |spec| {
        spec.vcpu_count = Some(2);
        spec.max_huge_pages_size = Some(Size(u64::MAX));
        spec.mgmt_ifname = Some("eth9".into());
    });
    let blockers = first(&host, &request).unwrap_err();
    use Blocker::*;
    assert!(
        matches!(
            blockers[..],
            [
                DriveNotFound(_),
                DriveUnusable { .. },
                NoSuchInterface { .. },
                TooFewCpus { .. },
                TooLittleMemory { .. }
            ]
        ),
        "{blockers:?}"
    );
}

#[test]
fn a_stranger_at_the_old_address_is_left_alone() {
    let mut host = host(1, 4, 1, 2);
    let mut denying = naming(&[]);
    denying.spec.pcie_deny_list = vec![host.controllers[1].address];
    let requests = [naming(&["10:00.0"]), denying];
    let before = requests
        .clone()
        .map(|request| first(&host, &request).unwrap());
    (host.controllers[0].address, host.controllers[1].address) =
        (host.controllers[1].address, host.controllers[0].address);
    for (request, before) in requests.iter().zip(before) {
        let after = plan(&host, request, &[("n".into(), before)].into()).unwrap();
        let drives: Vec<_> = after
            .drives
            .iter()
            .map(|drive| (&*drive.serial, drive.address))
            .collect();
        assert_eq!(drives, [("S0", host.controllers[0].address)]);
    }
}

#[test]
fn a_pulled_drive_is_missing_and_blocks_nothing() {
    let (mut host, request) = (host(1, 4, 1, 2), naming(&["10:00.0", "11:00.0"]));
    let applied = [("n".into(), first(&host, &request).unwrap())].into();
    host.controllers.pop();
    assert_eq!(
        plan(&host, &request, &applied).unwrap().missing[0].serial,
        "S1"
    );
}

#[test]
fn foreign_data_goes_only_by_its_serial() {
    let mut host = host(1, 4, 1, 1);
    host.controllers[0].namespaces[0].content = DriveContent::Foreign {
        signature: "xfs".into(),
    };
    let erasing = |serial: &str| {
        first(
            &host,
            &changed(naming(&["10:00.0"]), |spec| {
                spec.erase_serials = vec![serial.into()]
            }),
        )
    };
    assert!(matches!(
        erasing("S1").unwrap_err()[..],
        [Blocker::DriveUnusable {
            cause: SkipCause::HoldsData { .. },
            ..
        }]
    ));
    assert_eq!(erasing("S0").unwrap().drives[0].action, DriveAction::Erase);
}

#[test]
fn the_driver_is_the_best_that_is_safe() {
    let neighbour = GroupMember {
        device: "0000:10:00.1".into(),
        driver: "igb".into(),
    };
    let group = |conflicts| {
        Some(IommuGroup {
            id: 0,
            translating: true,
            conflicts,
        })
    };
    for (group, bits, hugepages, expected) in [
        (
            group(vec![]),
            48,
            Hugepages::Off,
            (Driver::VfioPci, Some(DmaAddressing::Virtual)),
        ),
        (
            group(vec![]),
            39,
            Hugepages::Auto,
            (Driver::VfioPci, Some(DmaAddressing::Physical)),
        ),
        (
            group(vec![neighbour]),
            48,
            Hugepages::Auto,
            (Driver::Kernel, None),
        ),
        (
            None,
            48,
            Hugepages::Auto,
            (Driver::UioPciGeneric, Some(DmaAddressing::Physical)),
        ),
        (None, 48, Hugepages::Off, (Driver::Kernel, None)),
    ] {
        let mut host = host(1, 4, 1, 1);
        (
            host.controllers[0].iommu_group,
            host.passthrough.iommu_address_bits,
        ) = (group, Some(bits));
        let plan = first(
            &host,
            &changed(naming(&["10:00.0"]), |spec| spec.hugepages = hugepages),
        )
        .unwrap();
        assert_eq!((plan.drives[0].driver, plan.dma), expected);
    }
}

#[test]
fn the_smallest_drive_becomes_the_journal_device() {
    let request = changed(naming(&["11:00.0", "10:00.0"]), |spec| {
        spec.enable_journal_device = true
    });
    let roles: Vec<_> = first(&host(1, 4, 1, 2), &request)
        .unwrap()
        .drives
        .iter()
        .map(|drive| drive.role)
        .collect();
    assert_eq!(roles, [DriveRole::JournalOnly, DriveRole::DataOnly]);
}

#[test]
fn a_node_on_files_fits_a_host_of_one_core() {
    let request = Request {
        paths: vec![PlannedPath::default()],
        ..naming(&[])
    };
    let plan = first(&host(1, 1, 1, 1), &request).unwrap();
    assert_eq!(
        (&plan.cpus[..], plan.drives.len(), plan.hugepages.len()),
        (&[0][..], 0, 0)
    );
    assert!(
        plan.reasons
            .iter()
            .any(|reason| reason.contains("shares the system's"))
    );
}

#[test]
fn nodes_on_files_crowd_together_but_leave_a_pcie_nodes_core_alone() {
    let mut host = host(1, 2, 1, 1);
    host.numa_nodes[0].memory *= 2;
    let mut applied: Applied = [("n".into(), first(&host, &naming(&["10:00.0"])).unwrap())].into();
    for name in ["a", "b", "c"] {
        let request = Request {
            name: name.into(),
            paths: vec![PlannedPath::default()],
            ..Request::default()
        };
        let plan = plan(&host, &request, &applied).unwrap();
        assert_eq!(plan.cpus, [0]);
        applied.insert(name.into(), plan);
    }
    let listed = Request {
        paths: vec![PlannedPath::default()],
        ..changed(Request::default(), |spec| spec.cpus = "1".parse().ok())
    };
    let reasons = plan(&host, &listed, &applied).unwrap().reasons;
    assert!(reasons.contains(&"It shares CPUs 1 with node n.".to_owned()));
}

#[test]
fn a_drive_goes_with_the_name_that_chose_it() {
    let host = host(1, 4, 1, 2);
    let applied = [(
        "n".into(),
        first(&host, &naming(&["10:00.0", "11:00.0"])).unwrap(),
    )]
    .into();
    let kept = plan(&host, &naming(&["11:00.0"]), &applied).unwrap().drives;
    assert_eq!((kept.len(), &*kept[0].serial), (1, "S1"));
}

#[test]
fn the_doctor_names_each_fault_and_no_other() {
    let mut host = host(1, 4, 1, 1);
    assert_eq!(diagnose(&host, &Facts::default()), []);
    host.controllers[0].iommu_group = None;
    host.cpus.missing_flags.push("sse4_2".into());
    let findings = diagnose(
        &host,
        &Facts {
            memlock_limit: Some(8 << 20),
            ..Facts::default()
        },
    );
    let severities: Vec<_> = findings.iter().map(|finding| finding.severity).collect();
    assert_eq!(
        severities,
        [Severity::Blocker, Severity::Warning, Severity::Warning]
    );
    assert!(findings[2].remedy.contains("intel_iommu=on"));
}

fn filtering() -> Request {
    let mut request = naming(&[]);
    request.spec.pcie_model = Some("Model".into());
    request
}

#[test]
fn what_is_unknown_passes_no_filter() {
    let mut host = host(2, 4, 1, 4);
    host.controllers[1].model = None;
    host.controllers[2].numa_node = None;
    host.controllers[3].numa_node = Some(0);
    host.controllers[3].namespaces[0].content = DriveContent::Unrecognised;
    let request = changed(filtering(), |spec| spec.sockets_to_use = vec![Socket(0)]);
    let skipped = first(&host, &request).unwrap().skipped;
    let causes: Vec<_> = skipped.into_iter().map(|drive| drive.cause).collect();
    let model = String::new();
    assert_eq!(
        causes,
        [
            SkipCause::OtherModel { model },
            SkipCause::UnknownSocket,
            SkipCause::Unrecognised
        ]
    );
}

#[test]
fn unrecognised_data_is_overwritten_only_by_serial() {
    let mut host = host(1, 4, 1, 1);
    host.controllers[0].namespaces[0].content = DriveContent::Unrecognised;
    let erasing = changed(filtering(), |spec| spec.erase_serials = vec!["S0".into()]);
    let blockers = first(&host, &naming(&["10:00.0"])).unwrap_err();
    assert!(matches!(
        blockers[..],
        [Blocker::DriveUnusable {
            cause: SkipCause::Unrecognised,
            ..
        }]
    ));
    assert_eq!(
        first(&host, &erasing).unwrap().drives[0].action,
        DriveAction::Erase
    );
}

#[test]
fn an_unusable_format_is_refused_unless_it_is_to_be_replaced() {
    for (block, metadata) in [(4096, 8), (512, 8), (8192, 0)] {
        let mut host = host(1, 4, 1, 1);
        let namespace = &mut host.controllers[0].namespaces[0];
        (namespace.block_size, namespace.metadata_size) = (block, metadata);
        let mut request = changed(naming(&["10:00.0"]), |spec| {
            spec.erase_serials = vec!["S0".into()]
        });
        let (address, cause) = (
            host.controllers[0].address,
            SkipCause::UnusableFormat { block, metadata },
        );
        assert_eq!(
            first(&host, &request),
            Err(vec![Blocker::DriveUnusable { address, cause }])
        );
        request.spec.force_format_4k = true;
        assert!(first(&host, &request).unwrap().drives[0].format_4k);
    }
}

#[test]
fn the_filters_go_with_the_last_name() {
    let host = host(1, 4, 1, 3);
    let mut spec = NodeSpec {
        serials: vec!["S0".into()],
        pcie_deny_list: vec![host.controllers[1].address],
        pcie_model: Some("Model".into()),
        ..NodeSpec::default()
    };
    let mut rest = first(&host, &Request::new("n", &spec)).unwrap();
    let drive = rest.drives.remove(0);
    remove_drive_names(&mut spec, &drive, &rest);
    assert_eq!(spec, NodeSpec::default());
}

#[test]
fn the_last_data_drive_cannot_be_dropped() {
    let host = host(1, 4, 1, 2);
    let request = |addresses| changed(naming(addresses), |spec| spec.enable_journal_device = true);
    let both = first(&host, &request(&["10:00.0", "11:00.0"])).unwrap();
    let blockers = plan(&host, &request(&["10:00.0"]), &[("n".into(), both)].into());
    assert_eq!(blockers.unwrap_err(), [Blocker::NoDataDrive]);
}
