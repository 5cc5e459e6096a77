//! How long a node is away after its sidecar is killed under load.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use davit_tests::spdk_tools::Running;
use davit_tests::{BLOCK, GIB, Initiator, Volume, wait_for};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::load::perf;
use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Side, Snapshots, Stock};
use crate::store::WRITES;

const TARGET: Target = Target::AtMost(1.0);

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn recovery(report: &mut Report) {
    let davit = Davit::start(Backing::Disk, 4096 * GIB, 75);
    let volumes = scatter(&davit);
    let ours = crash_under_load(&davit, &volumes[0], &volumes[1..2]);
    drop(davit);
    report.state("kill -9 to first read, with 75 volumes (s)", &ours, TARGET);

    let mut stock = Stock::start(Backing::Disk, 4096 * GIB);
    let volumes = scatter(&stock);
    let theirs = Samples::from_iter([seconds(|| {
        kill(stock.pid(), Signal::SIGKILL).unwrap();
        stock.recover("v0");
        read_first_block(&volumes[0]);
    })]);
    drop(stock);
    report.compare(
        "    beside stock without load",
        &ours,
        &theirs,
        Target::None,
    );

    let davit = Davit::start(Backing::Disk, 4096 * GIB, 75);
    let (volume, other) = (davit.create("v", 16384 * GIB), davit.create("other", GIB));
    Initiator::connect(&other).write(0, &[1; BLOCK]).unwrap();
    let mut client = Initiator::connect(&volume);
    for index in 0..1000 {
        client.write(index * 16 * GIB, &[1; BLOCK]).unwrap();
        let request = format!("PUT /v1/volumes/v/snapshots/s{index}");
        davit.host.must(&request, &json!({}));
    }
    let ours = crash_under_load(&davit, &other, &[volume]);
    drop(davit);
    report.state("    with 1,000 snapshots of 16 TiB (s)", &ours, TARGET);

    // Each drive gets a volume, and one a second.
    let davit = Davit::with_drives(&[512 * GIB; 8]);
    let volumes = Vec::from_iter((0..9).map(|it| davit.create(&format!("v{it}"), 50 * GIB)));
    let mut client = Initiator::connect(&volumes[8]);
    client.write(0, &[1; BLOCK]).unwrap();
    let ours = crash_under_load(&davit, &volumes[8], &volumes[..8]);
    report.state("    with eight busy drives (s)", &ours, TARGET);
}

/// Each kill comes at another point between two checkpoints.
fn crash_under_load(davit: &Davit, read: &Volume, loaded: &[Volume]) -> Samples {
    let crash = |round: u64| {
        let mut load = perf(loaded, WRITES, 60);
        let load = load.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let load = Running(load.unwrap());
        thread::sleep(Duration::from_millis(3000 + 700 * round));
        let pid = Pid::from_raw(davit.host.sidecar_pid() as i32);
        seconds(|| {
            kill(pid, Signal::SIGKILL).unwrap();
            drop(load);
            read_first_block(read);
        })
    };
    (0..5).map(crash).collect()
}

/// Makes 75 volumes of 50 GiB, with a write in every GiB on both sides of a snapshot.
fn scatter(side: &dyn Snapshots) -> Vec<Volume> {
    let fill = |index| {
        let name = format!("v{index}");
        let volume = side.create(&name, 50 * GIB);
        let mut client = Initiator::connect(&volume);
        (0..50).for_each(|gib| client.write(gib * GIB, &[1; BLOCK]).unwrap());
        side.snapshot(&name);
        (0..50).for_each(|gib| client.write(gib * GIB + GIB / 2, &[2; BLOCK]).unwrap());
        volume
    };
    (0..75).map(fill).collect()
}

pub fn read_first_block(volume: &Volume) {
    let read = || {
        Initiator::connect_as(volume, "nqn.2026-12.internal.davit:bench")
            .ok()?
            .read(0, BLOCK)
            .ok()
    };
    assert_eq!(wait_for("a read", read), [1; BLOCK]);
}
