//! The store on a file on disk, with a volume that takes many checkpoints to rewrite.

use std::fs;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use davit_api::membership::MAX_SNAPSHOTS;
use davit_tests::spdk_tools::Running;
use davit_tests::{BLOCK, GIB, Initiator, MIB};
use serde_json::json;

use crate::io::{RANDOM, ROUNDS, throughput};
use crate::load::{Subject, Workload, figure, perf};
use crate::race::{alternate, race};
use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Side, Snapshots, Stock};

pub const DRIVE_SIZE: usize = 1024 * GIB;
pub const VOLUME_SIZE: usize = 4 * GIB;
/// So large that most of a round's writes are the first to their MiB.
const NEW_VOLUME_SIZE: usize = 64 * GIB;
const READS: Workload = RANDOM[0].1;
pub const WRITES: Workload = RANDOM[1].1;
const SEQUENTIAL_READS: Workload = Workload {
    pattern: "read",
    request_size: 128 << 10,
    depth: 32,
};

pub fn fresh(report: &mut Report) {
    measure(report, "fresh", 0);
}

pub fn aged(report: &mut Report) {
    measure(report, "aged", 2 * VOLUME_SIZE);
}

/// First the volumes get `wear` bytes of random writes.
fn measure(report: &mut Report, age: &str, wear: usize) {
    let davit = Davit::start(Backing::Disk, DRIVE_SIZE, 75);
    let ours = Subject::blank(&davit, 1, VOLUME_SIZE);
    let stock = Stock::start(Backing::Disk, DRIVE_SIZE);
    let subjects = Subject::filled([ours, Subject::blank(&stock, 1, VOLUME_SIZE)]);
    let subjects = subjects.each_ref();
    subjects[0].write_randomly(wear);

    throughput(
        report,
        &format!("4 KiB random reads, {age}"),
        subjects,
        READS,
        1.0,
    );
    let rounds = (0..ROUNDS).map(|_| race(subjects, SEQUENTIAL_READS).map(|it| it.iops));
    let what = "    128 KiB sequential reads (IOPS)";
    report.compare_pairs(what, &Vec::from_iter(rounds), Target::None);
    compare_writes(report, age, subjects, [&davit, &stock]);

    let sent = || {
        let counts = fs::read_to_string(format!("/proc/{}/io", davit.pid())).unwrap();
        figure(&counts, "write_bytes")
    };
    let before = sent();
    let written = subjects[0].write_randomly(VOLUME_SIZE / 2);
    let factor = Samples::from_iter([(sent() - before) / written]);
    report.state("    bytes sent for each byte", &factor, Target::AtMost(1.3));
    davit.resume();
    report.state(
        "    space for 200 writes after a snapshot (MiB)",
        &Samples::from_iter([space_for_scattered_writes(&davit, subjects[0])]),
        Target::AtMost(4.0),
    );
}

fn compare_writes(
    report: &mut Report,
    age: &str,
    subjects: [&Subject; 2],
    sides: [&dyn Snapshots; 2],
) {
    let iops = |subjects: [&Subject; 2]| alternate(subjects, WRITES);
    let on_both =
        |work: fn(&dyn Snapshots)| [0, 1].map(|it| subjects[it].running(|| work(sides[it])));
    let (mut steady, mut new, mut shared) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        steady.push(iops(subjects));

        let name = format!("new{round}");
        let blank = subjects.map(|it| Subject {
            side: it.side,
            volumes: vec![it.running(|| it.side.create(&name, NEW_VOLUME_SIZE))],
        });
        new.push(iops(blank.each_ref()));

        on_both(|side| side.snapshot("v0"));
        shared.push(iops(subjects));
        on_both(|side| side.delete_snapshot("v0"));
    }
    let what = format!("4 KiB random writes, {age} (IOPS)");
    report.compare_pairs(&what, &steady, Target::AtLeast(1.1));
    for (what, rounds) in [
        ("    to a new volume", new),
        ("    after a snapshot", shared),
    ] {
        report.compare_pairs(what, &rounds, Target::AtLeast(2.0));
        let own = rounds
            .iter()
            .zip(&steady)
            .map(|(it, steady)| [it[0], steady[0]]);
        let what = "        beside our steady rate";
        report.compare_pairs(what, &Vec::from_iter(own), Target::AtLeast(0.8));
    }
}

/// In whole MiB, with the maps.
fn space_for_scattered_writes(davit: &Davit, subject: &Subject) -> f64 {
    // A delete waits for a checkpoint.
    let settled_used = || {
        davit.create("empty", MIB);
        davit.host.must("DELETE /v1/volumes/empty", &json!(null));
        let drive = &davit.host.drives()[0];
        (drive["capacity"].as_f64().unwrap() - drive["free"].as_f64().unwrap()) / MIB as f64
    };
    davit.snapshot("v0");
    let (before, mut client) = (settled_used(), Initiator::connect(&subject.volumes[0]));
    for index in 0..200 {
        client.write(index * 20 * MIB, &[1; BLOCK]).unwrap();
    }
    settled_used() - before
}

pub fn map_cache(report: &mut Report) {
    let sides = [0, 1].map(|_| Davit::start(Backing::Disk, DRIVE_SIZE, 75));
    // A MiB of data has a page of the map.
    let tenth = VOLUME_SIZE / MIB * BLOCK / 10;
    let change = json!({"mapCache": tenth});
    sides[0].host.must("PATCH /v1/nodes/n1", &change);
    let subjects = Subject::filled(
        sides
            .each_ref()
            .map(|it| Subject::blank(it, 1, VOLUME_SIZE)),
    );
    let what = "4 KiB reads, a tenth of the map cached, beside all";
    throughput(report, what, subjects.each_ref(), READS, 0.45);
}

/// The node has its most snapshots, and gets writes all over maps that its cache cannot hold.
pub fn memory(report: &mut Report) {
    let davit = Davit::start(Backing::Disk, DRIVE_SIZE, 75);
    let volumes = Vec::from_iter((0..9).map(|it| davit.create(&format!("v{it}"), 1024 * GIB)));
    let in_use = || {
        let status = fs::read_to_string(format!("/proc/{}/status", davit.pid())).unwrap();
        figure(&status, "RssAnon") / 1024.0
    };
    let before = in_use();
    for (volume, index) in (0..8).flat_map(|it| (0..MAX_SNAPSHOTS).map(move |index| (it, index))) {
        let request = format!("PUT /v1/volumes/v{volume}/snapshots/s{index}");
        davit.host.must(&request, &json!({}));
    }
    let one_more = "PUT /v1/volumes/v8/snapshots/s";
    assert_eq!(davit.host.refused(one_more, &json!({})), "noCapacity");

    let mut load = perf(&volumes, WRITES, 30);
    let mut load = Running(load.stdout(Stdio::null()).spawn().unwrap());
    let mut most = before;
    while load.0.try_wait().unwrap().is_none() {
        most = most.max(in_use());
        thread::sleep(Duration::from_millis(10));
    }
    assert!(load.0.wait().unwrap().success(), "the load failed");
    let node = davit.host.get("/v1/nodes/n1");
    let planned = node["storeMemory"].as_f64().unwrap() / MIB as f64;
    let what = "The store's memory at its limits, beside the plan (MiB)";
    report.compare_pairs(what, &[[most - before, planned]], Target::AtMost(1.0));
}
