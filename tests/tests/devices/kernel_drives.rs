//! Block devices, and files whose file system fills up.

use std::path::PathBuf;
use std::process::Command;

use davit_tests::spdk_tools::Client;
use davit_tests::{
    BLOCK, CAPACITY_EXCEEDED, Host, Initiator, LoopDevice, MIB, assert_same, noise, run,
};
use serde_json::{Value, json};

#[test]
fn block_devices_of_both_sector_sizes_get_a_sound_table_and_keep_data() {
    for sector_size in [512, 4096] {
        let host = Host::start();
        let device = LoopDevice::new(&host.path("backing"), 100 * MIB, sector_size);
        host.must(
            "PUT /v1/nodes/n1",
            &json!({"blockDevices": [device.0], "hugepages": "off", "nvmfPort": host.port}),
        );
        let report = run(Command::new("sgdisk").arg("-v").arg(&device.0));
        assert!(
            report.contains("No problems found") && !report.contains("Caution"),
            "{report}"
        );

        let volume = host.create("v", "8Mi");
        let mut expected = noise(1, 4 * MIB);
        Client::new(&volume).write(0, &expected);
        Initiator::connect(&volume)
            .trim(&[(BLOCK, 2 * MIB)])
            .unwrap();
        expected[BLOCK..][..2 * MIB].fill(0);
        host.crash_sidecar();
        assert_same(&Client::new(&volume).read(0, 4 * MIB), &expected);
    }
}

#[test]
fn a_block_device_with_a_file_system_is_refused_untouched() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 64 * MIB, 512);
    run(Command::new("mkfs.ext4").arg("-q").arg(&device.0));
    let before = std::fs::read(&device.0).unwrap();
    let (status, problem) = host.call("PUT /v1/nodes/n1", &json!({"blockDevices": [device.0]}));
    assert_eq!(status, 422);
    assert!(
        problem["detail"].as_str().unwrap().contains("ext4"),
        "{problem}"
    );
    assert_same(&std::fs::read(&device.0).unwrap(), &before);
}

struct SmallMount(PathBuf);

impl Drop for SmallMount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_sparse_file_on_a_full_file_system_acts_like_a_full_drive() {
    let host = Host::start();
    std::fs::create_dir(host.path("small")).unwrap();
    run(Command::new("mount")
        .args(["-t", "tmpfs", "-o", "size=24m", "small"])
        .arg(host.path("small")));
    let _mount = SmallMount(host.path("small"));
    host.add_node(&[("small/a.img", "1Gi")]);
    let [mut kept, mut greedy] =
        ["kept", "greedy"].map(|name| Initiator::connect(&host.create(name, "1Gi")));
    kept.write(0, &noise(1, MIB)).unwrap();

    assert_eq!(greedy.write(0, &noise(2, 32 * MIB)), Err(CAPACITY_EXCEEDED));
    assert_eq!(
        kept.write(600 * MIB, &noise(3, MIB)),
        Err(CAPACITY_EXCEEDED)
    );
    kept.write_durably(0, &noise(4, MIB)).unwrap();
    host.must("DELETE /v1/volumes/greedy", &Value::Null);
    kept.write(600 * MIB, &noise(3, MIB)).unwrap();
    assert_same(&kept.read(0, MIB).unwrap(), &noise(4, MIB));
}

#[test]
fn an_archive_on_a_block_device_is_left_alone() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 64 * MIB, 512);
    std::fs::write(host.path("notes"), "mine").unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-cf").arg(&device.0).arg("notes");
    run(tar.current_dir(host.path("")));
    let spec = json!({"blockDevices": [device.0]});
    assert_eq!(host.refused("POST /v1/plan", &spec), "foreignData");
}
