//! Stored formats: a capture of the test VM, and a binding record.

#![cfg(test)]

use davit_api::host_plan::{Driver, Unfit};
use davit_api::inventory::DriveUser;
use davit_host::nvme::Binding;
use davit_host::plan::{Applied, Request, plan};
use davit_host::{HostError, capture, inventory};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Drive 0 is mounted, drive 1 is an LVM member and drive 2 has a GPT.
const VM: &[u8] = include_bytes!("fixtures/vm-v1.tar.gz");

fn unpack(archive: &[u8]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(archive))
        .unpack(&folder)
        .unwrap();
    folder
}

#[test]
fn a_capture_plans_as_its_host_did() {
    let host = inventory::read(unpack(VM).path(), &[]).unwrap();
    let mut request = Request {
        erase_serials: vec!["DAVIT2".into()],
        ..Request::default()
    };
    request.selector.pcie_model = Some("qemu nvme ctrl".into());
    let plan = plan(&host, &request, &Applied::new()).unwrap();
    assert_eq!((&plan.cpus[..], plan.hugepages[0].numa_node), (&[2][..], 1));
    assert_eq!(
        (plan.drives[0].size, plan.drives[0].driver),
        (8 << 30, Driver::VfioPci)
    );
    assert!(matches!(
        plan.skipped[0].cause,
        Unfit::InUse {
            user: DriveUser::Mount { .. }
        }
    ));
    assert!(plan.skipped[1].reason.contains("LVM2_member"));
}

#[test]
fn a_capture_of_a_capture_is_the_same_host() {
    let original = unpack(VM);
    let mut archive = Vec::new();
    capture(original.path(), &mut archive).unwrap();
    assert_eq!(
        inventory::read(unpack(&archive).path(), &[]).unwrap(),
        inventory::read(original.path(), &[]).unwrap()
    );
}

#[test]
fn a_folder_that_is_no_sysroot_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    assert!(matches!(
        inventory::read(empty.path(), &[]),
        Err(HostError::Missing(_))
    ));
}

#[test]
fn a_binding_names_a_drive_only_in_its_own_boot() {
    let root = unpack(VM);
    std::fs::remove_file(root.path().join("sys/bus/pci/devices/0000:81:00.0/driver")).unwrap();
    let owner = |record: &Value| {
        let binding: Binding = serde_json::from_value(record.clone()).unwrap();
        assert_eq!(&serde_json::to_value(&binding).unwrap(), record);
        inventory::read(root.path(), &[binding])
            .unwrap()
            .controllers[2]
            .bound_for
            .clone()
    };
    let mut record: Value = serde_json::from_str(include_str!("fixtures/binding-v1.json")).unwrap();
    assert_eq!(owner(&record), None);
    record["bootId"] = json!(inventory::read(root.path(), &[]).unwrap().boot_id);
    assert_eq!(owner(&record).as_deref(), Some("n1"));
    record["version"] = json!("2");
    assert!(serde_json::from_value::<Binding>(record).is_err());
}
