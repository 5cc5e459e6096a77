//! Binding, erasing and hugepages against a real kernel. The guest runs this from a copy of
//! the test program.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use davit_api::host_plan::{Driver, HostPlan, SkipCause};
use davit_api::inventory::{DriveContent, DriveUser, Inventory};
use davit_host::nvme::{self, Binding, ErasableNamespace, NvmeError, UnusedController};
use davit_host::plan::{Applied, Blocker, Request, plan};
use davit_hugepages::{Claim, PageSize, PoolId, Reservations};

fn root() -> &'static Path {
    Path::new("/")
}

fn shell(script: &str) {
    assert!(
        Command::new("bash")
            .args(["-ec", script])
            .status()
            .unwrap()
            .success(),
        "{script}"
    );
}

fn observe(bindings: &[Binding]) -> Inventory {
    nvme::read_inventory(root(), bindings).unwrap()
}

fn request(serial: &str) -> Request {
    let mut request = Request {
        name: "n".into(),
        ..Request::default()
    };
    request.spec.serials.push(serial.into());
    request.spec.erase_serials.push(serial.into());
    request
}

#[test]
#[ignore = "changes drivers and page pools, so it runs only in tests/vm/boot"]
fn a_drive_is_taken_and_the_host_is_left_as_it_was() {
    assert_eq!(
        fs::read_to_string("/proc/sys/kernel/hostname").unwrap(),
        "davit-vm\n"
    );
    shell(
        "mkfs.ext4 -q $(drive path 0); mount $(drive path 0) /mnt; pvcreate -q $(drive path 1)
         echo label: gpt$'\\n', | sfdisk -q $(drive path 2)",
    );
    let host = observe(&[]);
    davit_host::capture(root(), File::create("/share/host.tar.gz").unwrap()).unwrap();
    a_mounted_drive_is_refused(&host);

    let request = request("DAVIT2");
    let plan = plan(&host, &request, &Applied::new()).unwrap();
    let drive = &plan.drives[0];
    let erasable = ErasableNamespace::check(root(), uuid::Uuid::nil(), drive).unwrap();
    erasable.erase().unwrap();
    erasable.format_4k().unwrap();
    let before = observe(&[]);
    let controller = before.controller(drive.address).unwrap();
    let namespace = &controller.namespaces[0];
    assert_eq!(
        (namespace.block_size, &namespace.content),
        (4096, &DriveContent::Blank)
    );
    let health = nvme::health(&Path::new("/dev").join(namespace.device.as_ref().unwrap())).unwrap();
    assert_eq!(health.temperature_celsius, Some(50));

    let expected = if controller.iommu_group.is_some() {
        Driver::VfioPci
    } else {
        Driver::UioPciGeneric
    };
    assert_eq!(drive.driver, expected);
    bind_and_restore(&request, &plan);
    let after = observe(&[]);
    assert_eq!(
        after.controller(drive.address).unwrap().serial,
        controller.serial
    );
    shell(&format!(
        "grep -x '(null)' /sys/bus/pci/devices/{}/driver_override",
        drive.address
    ));
    pages_come_and_go();
}

fn a_mounted_drive_is_refused(host: &Inventory) {
    let blockers = plan(host, &request("DAVIT0"), &Applied::new()).unwrap_err();
    let [
        Blocker::DriveUnusable {
            address,
            cause: SkipCause::InUse {
                user: DriveUser::Mount { .. },
            },
        },
    ] = blockers[..]
    else {
        panic!("{blockers:?}");
    };
    assert!(matches!(
        UnusedController::check(root(), address, "DAVIT0"),
        Err(NvmeError::Unusable { .. })
    ));
}

fn bind_and_restore(request: &Request, applied: &HostPlan) {
    let drive = &applied.drives[0];
    assert!(matches!(
        UnusedController::check(root(), drive.address, "DAVIT1"),
        Err(NvmeError::Replaced { .. })
    ));
    let record = |driver| {
        Binding::record(
            UnusedController::check(root(), drive.address, &drive.serial).unwrap(),
            "n",
            driver,
        )
        .unwrap()
    };
    if drive.driver != Driver::VfioPci {
        // Without an IOMMU vfio-pci declines the drive, which must come back to the kernel.
        assert!(matches!(
            record(Driver::VfioPci).apply(root()),
            Err(NvmeError::NotBound { .. })
        ));
    }
    let binding = record(drive.driver);
    binding.apply(root()).unwrap();
    binding.apply(root()).unwrap();
    let host = observe(std::slice::from_ref(&binding));
    let again = plan(&host, request, &[("n".into(), applied.clone())].into()).unwrap();
    assert_eq!(
        (again.drives[0].driver, &again.cpus),
        (drive.driver, &applied.cpus)
    );

    if let Some(group) = &host.controller(drive.address).unwrap().iommu_group {
        let _user = File::open(format!("/dev/vfio/{}", group.id)).unwrap();
        assert!(matches!(
            binding.restore(root()),
            Err(NvmeError::StillOpen(_))
        ));
    }
    // As a kill between unbinding and probing leaves it.
    shell(&format!(
        "echo {0} >/sys/bus/pci/devices/{0}/driver/unbind",
        drive.address
    ));
    binding.apply(root()).unwrap();
    binding.restore(root()).unwrap();
    binding.restore(root()).unwrap();
}

fn pages_come_and_go() {
    let pool = PoolId {
        numa_node: 1,
        page_size: PageSize::TwoMib,
    };
    let totals = || {
        davit_hugepages::pools(root())
            .unwrap()
            .iter()
            .map(|pool| pool.total)
            .collect::<Vec<_>>()
    };
    let reservations = Reservations::new(root(), "/run/davit");
    reservations
        .reserve("n", &[Claim { pool, pages: 100 }])
        .unwrap();
    let refused = reservations.reserve("m", &[Claim { pool, pages: 5000 }]);
    assert!(matches!(
        refused,
        Err(davit_hugepages::Error::Shortfall { .. })
    ));
    assert_eq!(totals(), [0, 0, 100, 0]);

    let place = Path::new("/run/davit/pages");
    for _ in 0..2 {
        davit_hugepages::ensure_mount(root(), pool.page_size, place).unwrap();
    }
    shell("taskset -c 2 fallocate -l 20M /run/davit/pages/nmap_0");
    assert_eq!(
        reservations.release("n").unwrap(),
        [Claim { pool, pages: 10 }]
    );
    davit_hugepages::remove_mount(place).unwrap();
    assert_eq!(totals(), [0; 4]);
}
