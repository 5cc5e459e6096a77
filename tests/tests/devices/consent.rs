//! Drives that may hold data or have another user.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::thread;

use davit_tests::{
    BLOCK, Host, Initiator, LoopDevice, MIB, Volume, assert_same, noise, run, wait_until,
};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::{Value, json};

const ADD: &str = "PUT /v1/nodes/n1";
const DELETE: &str = "DELETE /v1/nodes/n1";

/// The spec of a node on one file or block device.
fn spec(host: &Host, drive: &Path) -> Value {
    let mut spec = host.spec(&[]);
    match drive.is_file() {
        true => spec["deviceFiles"] = json!([{"path": drive}]),
        false => spec["blockDevices"] = json!([drive]),
    }
    spec
}

fn erasing(host: &Host, drive: &Path) -> Value {
    let mut spec = spec(host, drive);
    spec["eraseDevices"] = json!([drive]);
    spec
}

#[track_caller]
fn assert_refused(host: &Host, request: &str, body: &Value, code: &str, words: &str) {
    let (_, problem) = host.call(request, body);
    assert_eq!(problem["code"], code, "{problem}");
    assert!(
        problem["detail"].as_str().unwrap().contains(words),
        "{problem}"
    );
}

fn action(host: &Host, spec: &Value) -> Value {
    host.must("POST /v1/plan", spec)["drives"][0]["action"].clone()
}

fn write_at(path: &Path, offset: usize, bytes: &[u8]) {
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(bytes, offset as u64).unwrap();
    file.sync_all().unwrap();
}

#[test]
fn unrecognised_bytes_are_overwritten_only_with_consent_for_that_path() {
    let host = Host::start();
    let (data, file) = (noise(1, 32 * MIB), host.path("file"));
    fs::write(&file, &data).unwrap();
    fs::write(host.path("backing"), &data).unwrap();
    let device = LoopDevice::over(&host.path("backing"), 512);
    for drive in [&device.0, &file] {
        let mut other = spec(&host, drive);
        other["eraseDevices"] = json!([host.path("other")]);
        assert_refused(&host, ADD, &other, "foreignData", "eraseDevices");
        assert_eq!(action(&host, &erasing(&host, drive)), "erase");
        assert_same(&fs::read(drive).unwrap(), &data);
        host.must(ADD, &erasing(&host, drive));
        host.must(DELETE, &Value::Null);
    }
}

#[test]
fn zeros_at_both_ends_do_not_make_a_drive_blank() {
    let host = Host::start();
    // One byte on the largest device that is read whole, and a 256th of a larger one.
    for (size, length) in [(256 * MIB, 1), (1024 * MIB, 4 * MIB)] {
        let device = LoopDevice::new(&host.path(&size.to_string()), size, 512);
        assert_eq!(action(&host, &spec(&host, &device.0)), "format");
        write_at(&device.0, 101 * MIB + 100_000, &vec![7; length]);
        assert_refused(
            &host,
            ADD,
            &spec(&host, &device.0),
            "foreignData",
            "unrecognised",
        );
    }
    let file = host.path("sparse");
    File::create(&file).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(action(&host, &spec(&host, &file)), "format");
    write_at(&file, 123_456_789_012, &[7]);
    assert_refused(
        &host,
        ADD,
        &spec(&host, &file),
        "foreignData",
        "unrecognised",
    );
}

#[test]
fn consent_erases_a_file_system_once_and_never_a_davit_drive() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 64 * MIB, 512);
    let make_ext4 = || run(Command::new("mkfs.ext4").arg("-qF").arg(&device.0));
    make_ext4();
    let consent = erasing(&host, &device.0);
    assert_eq!(
        host.must(ADD, &consent)["spec"]["eraseDevices"],
        Value::Null
    );
    host.create("v", "8Mi");
    host.must(ADD, &consent);
    host.must(DELETE, &Value::Null);
    host.must("PUT /v1/nodes/renamed", &consent);
    assert_eq!(host.volume("v")["status"], "online");

    host.must("POST /v1/nodes/renamed/shutdown", &Value::Null);
    make_ext4();
    let before = fs::read(&device.0).unwrap();
    host.must("PUT /v1/nodes/renamed", &consent);
    assert_same(&fs::read(&device.0).unwrap(), &before);
}

#[test]
fn a_drive_that_was_taken_out_empty_is_blank_again() {
    let host = Host::start();
    fs::write(host.path("used"), noise(1, 32 * MIB)).unwrap();
    let both = host.spec(&[("a.img", "32Mi"), ("used", "32Mi")]);
    let mut consent = both.clone();
    consent["eraseDevices"] = json!([host.path("used")]);
    host.must(ADD, &consent);
    host.add_node(&[("a.img", "32Mi")]);
    host.must(ADD, &both);
}

#[test]
fn a_drive_that_is_open_in_any_way_is_refused_with_its_process() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 64 * MIB, 512);
    let name = device.0.file_name().unwrap().to_str().unwrap();
    run(Command::new("addpart")
        .arg(&device.0)
        .args(["1", "2048", "81920"]));
    // The test may run where no udev makes the partition's node.
    let number = fs::read_to_string(format!("/sys/class/block/{name}p1/dev")).unwrap();
    let (major, minor) = number.trim().split_once(':').unwrap();
    let (partition, number) = (
        host.path("partition"),
        makedev(major.parse().unwrap(), minor.parse().unwrap()),
    );
    mknod(&partition, SFlag::S_IFBLK, Mode::S_IRWXU, number).unwrap();
    let file = host.path("file");
    File::create(&file).unwrap().set_len(32 << 20).unwrap();

    let process = format!("process {} (", std::process::id());
    for (open, named) in [
        (&device.0, &device.0),
        (&partition, &device.0),
        (&device.0, &partition),
        (&file, &file),
    ] {
        let _reader = File::open(open).unwrap();
        assert_refused(&host, ADD, &erasing(&host, named), "driveInUse", &process);
    }
    run(Command::new("delpart").arg(&device.0).arg("1"));
}

#[test]
fn a_process_that_only_probes_a_drive_is_waited_for() {
    let host = Host::start();
    let device = LoopDevice::new(&host.path("backing"), 32 * MIB, 512);
    let probing = File::open(&device.0).unwrap();
    let descriptors = format!("/proc/{}/fd", host.agent_process());
    thread::scope(|scope| {
        let plan = scope.spawn(|| action(&host, &spec(&host, &device.0)));
        // The agent has it open once to read it, and once more while it looks for other users.
        wait_until("the agent to look", || {
            let links = fs::read_dir(&descriptors).unwrap().flatten();
            links
                .filter(|it| fs::read_link(it.path()).is_ok_and(|to| to == device.0))
                .count()
                == 2
        });
        drop(probing);
        assert_eq!(plan.join().unwrap(), "format");
    });
}

/// Two hosts with a device each for one drive. The first serves a volume on it, holding noise 1.
fn shared_drive() -> ([Host; 2], [LoopDevice; 2], Volume) {
    let hosts = [Host::start(), Host::start()];
    let lun = hosts[0].path("lun");
    let devices = [
        LoopDevice::new(&lun, 64 * MIB, 512),
        LoopDevice::over(&lun, 512),
    ];
    let mut spec = spec(&hosts[0], &devices[0].0);
    spec["terminationPolicy"] = "WipeOut".into();
    hosts[0].must(ADD, &spec);
    let volume = hosts[0].create("v", "8Mi");
    Initiator::connect(&volume)
        .write_durably(0, &noise(1, BLOCK))
        .unwrap();
    (hosts, devices, volume)
}

fn first_block(host: &Host) -> Vec<u8> {
    Initiator::connect(&Volume(host.volume("v")))
        .read(0, BLOCK)
        .unwrap()
}

#[test]
fn a_shared_drive_is_neither_served_nor_wiped_while_another_host_serves_it() {
    let ([first, second], devices, _) = shared_drive();
    let adopt = spec(&second, &devices[1].0);
    assert_refused(&second, ADD, &adopt, "driveInUse", "serves it");
    assert_same(&first_block(&first), &noise(1, BLOCK));

    first.must("POST /v1/nodes/n1/shutdown", &Value::Null);
    second.must(ADD, &adopt);
    first.must("POST /v1/nodes/n1/restart", &Value::Null);
    let drive = &first.drives()[0];
    assert!(
        drive["reason"].as_str().unwrap().contains("serves it"),
        "{drive}"
    );
    assert_refused(&first, DELETE, &Value::Null, "driveInUse", "serves it");
    assert_same(&first_block(&second), &noise(1, BLOCK));
}

#[test]
fn a_host_that_was_paused_writes_nothing_to_a_drive_that_another_has_adopted() {
    let ([mut first, second], devices, volume) = shared_drive();
    let mut stale = Initiator::connect(&volume);
    let sidecar = first.sidecars()[0];
    first.kill_agent();
    kill(sidecar, Signal::SIGSTOP).unwrap();
    second.must(ADD, &spec(&second, &devices[1].0));

    thread::scope(|scope| {
        scope.spawn(|| stale.write(0, &noise(2, BLOCK)).unwrap_err());
        assert_same(&first_block(&second), &noise(1, BLOCK));
        kill(sidecar, Signal::SIGCONT).unwrap();
    });
    assert_same(&first_block(&second), &noise(1, BLOCK));
}
