//! Stored formats: a capture of the test VM, and a binding record.

#![cfg(test)]

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};

use davit_api::host_plan::{Driver, SkipCause};
use davit_api::inventory::{DriveContent, DriveUser};
use davit_host::drive::{DriveError, kernel};
use davit_host::nvme::read_inventory;
use davit_host::nvme::{Binding, NvmeError, UnusedController};
use davit_host::plan::{Applied, Request, plan};
use davit_host::{HostError, capture};
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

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
    let host = read_inventory(unpack(VM).path(), &[]).unwrap();
    let mut request = Request::default();
    request.spec.erase_serials = vec!["DAVIT2".into()];
    request.spec.pcie_model = Some("qemu nvme ctrl".into());
    let plan = plan(&host, &request, &Applied::new()).unwrap();
    assert_eq!((&plan.cpus[..], plan.hugepages[0].numa_node), (&[2][..], 1));
    assert_eq!(
        (plan.drives[0].size, plan.drives[0].driver),
        (8 << 30, Driver::VfioPci)
    );
    assert!(matches!(
        plan.skipped[0].cause,
        SkipCause::InUse {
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
        read_inventory(unpack(&archive).path(), &[]).unwrap(),
        read_inventory(original.path(), &[]).unwrap()
    );
}

#[test]
fn a_folder_that_is_no_sysroot_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    assert!(matches!(
        read_inventory(empty.path(), &[]),
        Err(HostError::Missing(_))
    ));
}

#[test]
fn a_binding_names_a_drive_only_in_its_own_boot() {
    let root = unpack(VM);
    fs::remove_file(root.path().join("sys/bus/pci/devices/0000:81:00.0/driver")).unwrap();
    let owner = |record: &Value| {
        let binding: Binding = serde_json::from_value(record.clone()).unwrap();
        assert_eq!(&serde_json::to_value(&binding).unwrap(), record);
        read_inventory(root.path(), &[binding]).unwrap().controllers[2]
            .bound_for
            .clone()
    };
    let mut record: Value = serde_json::from_str(include_str!("fixtures/binding-v1.json")).unwrap();
    assert_eq!(owner(&record), None);
    record["bootId"] = json!(read_inventory(root.path(), &[]).unwrap().boot_id);
    assert_eq!(owner(&record).as_deref(), Some("n1"));
    record["version"] = json!("2");
    assert!(serde_json::from_value::<Binding>(record).is_err());
}

/// The VM, with a file of zeros that is read as drive 2.
fn with_stand_in() -> (TempDir, File) {
    let root = unpack(VM);
    let path = root.path().join("davit-capture.json");
    let mut capture: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let answers = capture["answers"].as_object_mut().unwrap();
    answers.retain(|question, _| !question.ends_with("nvme2n1"));
    fs::write(path, capture.to_string()).unwrap();
    put(&root, "dev/nvme2n1", "");
    let disk = File::create(root.path().join("dev/nvme2n1")).unwrap();
    disk.set_len(32 << 20).unwrap();
    (root, disk)
}

fn put(root: &TempDir, file: &str, text: &str) {
    let path = root.path().join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn vacancy(root: &TempDir) -> Result<UnusedController, NvmeError> {
    UnusedController::check(root.path(), "0000:81:00.0".parse().unwrap(), "DAVIT2")
}

fn is_in_use(root: &TempDir) -> bool {
    matches!(
        vacancy(root),
        Err(NvmeError::Unusable {
            cause: SkipCause::InUse { .. },
            ..
        })
    )
}

#[test]
fn a_loop_device_is_a_user() {
    for backing in ["/dev/nvme2n1\n", "/dev/nvme2n1p1\n"] {
        let (root, _) = with_stand_in();
        put(&root, "sys/class/block/nvme2n1p1/partition", "1");
        assert!(!is_in_use(&root));
        put(&root, "sys/class/block/loop7/loop/backing_file", backing);
        assert!(is_in_use(&root));
        for name in ["nvme2n1", "nvme2n1p1"] {
            let error = kernel::ensure_no_user(root.path(), name).unwrap_err();
            assert!(error.to_string().contains("loop7"), "{error}");
        }
    }
}

#[test]
fn a_locked_disk_is_not_vacant() {
    let (root, disk) = with_stand_in();
    disk.lock().unwrap();
    assert!(is_in_use(&root));
}

#[test]
fn a_disk_that_a_process_has_open_is_not_vacant() {
    let (root, _) = with_stand_in();
    put(&root, "proc/77/comm", "backup\n");
    fs::create_dir(root.path().join("proc/77/fd")).unwrap();
    symlink(
        root.path().join("dev/nvme2n1"),
        root.path().join("proc/77/fd/3"),
    )
    .unwrap();
    let error = vacancy(&root).unwrap_err().to_string();
    assert!(error.contains("process 77 (backup)"), "{error}");
}

#[test]
fn a_format_with_metadata_is_seen_and_never_bound() {
    let (root, _) = with_stand_in();
    vacancy(&root).unwrap().check_format(1).unwrap();
    put(&root, "sys/class/block/nvme2n1/metadata_bytes", "8\n");
    let error = vacancy(&root).unwrap().check_format(1).unwrap_err();
    assert!(error.to_string().contains("512+8"), "{error}");
}

#[test]
fn only_zeros_are_blank() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random: Vec<_> = (0..8192).map(|_| rng.u8(..)).collect();
    for (offset, bytes, expected) in [
        (0, vec![0], DriveContent::Blank),
        (0, random, DriveContent::Unrecognised),
        (0, vec![b' '; 8192], DriveContent::Unrecognised),
        (0, vec![0xff; 8192], DriveContent::Unrecognised),
        (31 << 20, vec![1], DriveContent::Unrecognised),
        (17 << 20 | 12_345, vec![1], DriveContent::Unrecognised),
    ] {
        let (root, disk) = with_stand_in();
        disk.write_all_at(&bytes, offset).unwrap();
        let host = read_inventory(root.path(), &[]).unwrap();
        assert_eq!(host.controllers[2].namespaces[0].content, expected);
    }
}

#[test]
fn a_disk_on_a_fabric_is_refused_with_all_that_is_built_on_it() {
    let root = unpack(VM);
    put(&root, "sys/class/block/nvme8n1/device/transport", "tcp");
    put(
        &root,
        "sys/class/block/nvme9n1/device/nvme9/transport",
        "tcp",
    );
    put(&root, "sys/class/block/dm-0/slaves/nvme8n1", "");
    for name in ["nvme8n1", "nvme9n1", "dm-0"] {
        let outcome = kernel::ensure_local(root.path(), name);
        assert!(matches!(outcome, Err(DriveError::Fabric(_))), "{name}");
    }
    for name in ["nvme2n1", "sda"] {
        kernel::ensure_local(root.path(), name).unwrap();
    }
}

#[test]
fn a_binding_confirms_only_the_labels_that_it_saw() {
    let (ours, other) = (Uuid::from_u128(1), Uuid::from_u128(2));
    let mut record: Value = serde_json::from_str(include_str!("fixtures/binding-v1.json")).unwrap();
    let read = |record: &Value| serde_json::from_value::<Binding>(record.clone()).unwrap();
    assert!(read(&record).had_label(1, ours));
    let mut second = record["namespaces"][0].clone();
    second["nsid"] = json!(2);
    record["namespaces"][0]["drive"] = json!(ours);
    record["namespaces"].as_array_mut().unwrap().push(second);
    let binding = read(&record);
    assert!(binding.had_label(1, ours));
    assert!(!binding.had_label(1, other) && !binding.had_label(2, other));
}
