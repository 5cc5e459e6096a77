//! Block devices, and files whose file system fills up, stalls or hangs.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use davit_tests::spdk_tools::Client;
use davit_tests::{
    BLOCK, CAPACITY_EXCEEDED, Host, Initiator, LoopDevice, MIB, VolatileDrive, Volume, assert_same,
    noise, run, wait_until,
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
    let before = fs::read(&device.0).unwrap();
    let (status, problem) = host.call("PUT /v1/nodes/n1", &json!({"blockDevices": [device.0]}));
    assert_eq!(status, 422);
    assert!(
        problem["detail"].as_str().unwrap().contains("ext4"),
        "{problem}"
    );
    assert_same(&fs::read(&device.0).unwrap(), &before);
}

struct SmallMount(PathBuf);

impl SmallMount {
    fn new(host: &Host, mebibytes: usize) -> Self {
        fs::create_dir(host.path("small")).unwrap();
        run(Command::new("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={mebibytes}m"), "small"])
            .arg(host.path("small")));
        Self(host.path("small"))
    }
}

impl Drop for SmallMount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_sparse_file_on_a_full_file_system_acts_like_a_full_drive() {
    let host = Host::start();
    let _mount = SmallMount::new(&host, 24);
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
    host.must("DELETE /v1/volumes/greedy?force=true", &Value::Null);
    kept.write(600 * MIB, &noise(3, MIB)).unwrap();
    assert_same(&kept.read(0, MIB).unwrap(), &noise(4, MIB));
}

#[test]
fn an_archive_on_a_block_device_is_left_alone() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 64 * MIB, 512);
    fs::write(host.path("notes"), "mine").unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-cf").arg(&device.0).arg("notes");
    run(tar.current_dir(host.path("")));
    let spec = json!({"blockDevices": [device.0]});
    assert_eq!(host.refused("POST /v1/plan", &spec), "foreignData");
}

fn free_mebibytes(host: &Host) -> u64 {
    let drives = host.drives();
    let free = drives
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["free"].as_u64().unwrap());
    free.sum::<u64>() >> 20
}

#[test]
fn sparse_files_report_the_room_of_their_file_system_and_thresholds_follow() {
    let host = Host::start();
    let _mount = SmallMount::new(&host, 128);
    host.add_node(&[("small/a.img", "1Gi"), ("small/b.img", "1Gi")]);
    let at_first = free_mebibytes(&host);
    // Each drive takes about 20 MiB ahead, for the writes to come and their checkpoints.
    assert!((80..=90).contains(&at_first), "{at_first}");
    let critical = json!({"criticalThreshold": {"capacity": 90}});
    assert_eq!(
        host.must("PUT /v1/thresholds", &critical)["capacityLevel"],
        "normal"
    );
    let mut client = Initiator::connect(&host.create("v", "1Gi"));
    client.write(0, &noise(1, 8 * MIB)).unwrap();

    fs::write(host.path("small/other"), vec![1; 128 * MIB]).unwrap_err();
    wait_until("the drives to be full", || free_mebibytes(&host) == 0);
    assert_eq!(host.get("/v1/thresholds")["capacityLevel"], "critical");
    assert_eq!(
        host.refused("PUT /v1/volumes/w", &json!({"size": "1Mi"})),
        "thresholdReached"
    );
    host.crash_sidecar();
    let mut client = Initiator::connect(&Volume(host.volume("v")));
    client.write_durably(0, &noise(2, MIB)).unwrap();

    fs::remove_file(host.path("small/other")).unwrap();
    wait_until("the room to return", || {
        free_mebibytes(&host) >= at_first - 20
    });
    assert_eq!(
        client.write(8 * MIB, &noise(3, 128 * MIB)),
        Err(CAPACITY_EXCEEDED)
    );
    assert!(free_mebibytes(&host) > 0, "the threshold left no room");
}

#[test]
fn space_that_is_freed_on_a_block_device_is_discarded() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 64 * MIB, 512);
    let spec = json!({"blockDevices": [device.0], "hugepages": "off", "nvmfPort": host.port});
    host.must("PUT /v1/nodes/n1", &spec);
    let stat = PathBuf::from("/sys/block")
        .join(device.0.file_name().unwrap())
        .join("stat");
    let discarded = || {
        let stat = fs::read_to_string(&stat).unwrap();
        stat.split_whitespace()
            .nth(13)
            .unwrap()
            .parse::<usize>()
            .unwrap()
            * 512
    };
    let mut client = Initiator::connect(&host.create("v", "32Mi"));
    client.write(0, &noise(1, 32 * MIB)).unwrap();
    let before = discarded();
    client.trim(&[(0, 32 * MIB)]).unwrap();
    // The store keeps some for the next writes, and discards only whole runs of 256 KiB.
    wait_until("the discard", || discarded() >= before + 20 * MIB);
}

#[test]
fn blocks_over_4_kib_are_refused_before_anything_is_erased() {
    let host = Host::start();
    let data = noise(1, 32 * MIB);
    fs::write(host.path("backing"), &data).unwrap();
    let device = LoopDevice::over(&host.path("backing"), 8192);
    let spec = json!({"blockDevices": [device.0], "eraseDevices": [device.0]});
    assert_eq!(host.refused("POST /v1/plan", &spec), "driveUnusable");
    assert_eq!(host.refused("PUT /v1/nodes/n1", &spec), "driveUnusable");
    assert_same(&fs::read(host.path("backing")).unwrap(), &data);
}

#[test]
fn io_that_the_kernel_asks_to_repeat_is_repeated() {
    let drive = VolatileDrive::new(64 * MIB);
    let host = Host::start();
    host.must("PUT /v1/nodes/n1", &drive.spec(&host));
    let mut client = Initiator::connect(&host.create("v", "8Mi"));
    client.write(0, &noise(1, BLOCK)).unwrap();
    drive.ask_for_retries(10);
    client.write(0, &noise(2, BLOCK)).unwrap();
    drive.ask_for_retries(10);
    assert_same(&client.read(0, BLOCK).unwrap(), &noise(2, BLOCK));
}

#[test]
fn a_file_that_hangs_fails_what_waits_for_it_and_returns_when_it_answers() {
    let drive = VolatileDrive::new(64 * MIB);
    let host = Host::start();
    host.must("PUT /v1/nodes/n1", &drive.spec(&host));
    assert_survives_a_hang(&host, &drive);
}

#[test]
fn a_block_device_that_hangs_fails_what_waits_for_it_and_returns_when_it_answers() {
    let drive = VolatileDrive::new(64 * MIB);
    let device = LoopDevice::over(&drive.path(), 4096);
    let host = Host::start();
    let mut spec = host.spec(&[]);
    (spec["blockDevices"], spec["eraseDevices"]) = (json!([device.0]), json!([device.0]));
    host.must("PUT /v1/nodes/n1", &spec);
    assert_survives_a_hang(&host, &drive);
}

fn assert_survives_a_hang(host: &Host, drive: &VolatileDrive) {
    let volume = host.create("v", "8Mi");
    let [mut reader, mut writer, mut flusher] = [(); 3].map(|()| Initiator::connect(&volume));
    writer.write_durably(0, &noise(1, MIB)).unwrap();
    let sidecar = host.sidecar_pid();

    flusher.write_unflushed(2 * MIB, &noise(3, BLOCK));
    let hang = drive.hang();
    thread::scope(|scope| {
        scope.spawn(|| reader.read(0, MIB).unwrap_err());
        scope.spawn(|| writer.write(MIB - BLOCK, &noise(2, BLOCK)).unwrap_err());
        scope.spawn(|| flusher.flush().unwrap_err());
    });
    wait_until("the loss", || host.volume("v")["status"] == "lost");
    assert_eq!(host.drives()[0]["status"], "failed");

    drop(hang);
    wait_until("the volume", || host.volume("v")["status"] == "online");
    let found = Initiator::connect(&volume).read(0, MIB - BLOCK).unwrap();
    assert_same(&found, &noise(1, MIB - BLOCK));
    assert_eq!(host.sidecar_pid(), sidecar);
}
