//! What one volume's upkeep costs another on the same drive.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use davit_tests::{BLOCK, Initiator, MIB, Volume, run};
use serde_json::{Value, json};

use crate::load::{Subject, perf};
use crate::report::{Report, Target};
use crate::side::{Backing, Davit, Side};
use crate::store::{DRIVE_SIZE, VOLUME_SIZE, WRITES};

const ROUNDS: usize = 3;
const NEIGHBOUR_SIZE: usize = 256 * MIB;
const ALONE: Duration = Duration::from_secs(1);
const SNAPSHOTS: usize = 20;
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(100);

pub fn neighbour(report: &mut Report) {
    let davit = Davit::start(Backing::Disk, DRIVE_SIZE, 75);
    let neighbour = davit.create("neighbour", NEIGHBOUR_SIZE);
    Initiator::connect(&neighbour)
        .write(0, &vec![1; NEIGHBOUR_SIZE])
        .unwrap();
    let call = |request: &str| drop(davit.host.must(request, &Value::Null));
    let mut rows = ["snapshots", "a checkpoint", "a scrub", "a delete"].map(|it| (it, Vec::new()));
    for _ in 0..ROUNDS {
        let subject = Subject::with_new_volumes(&davit, 1, VOLUME_SIZE);
        subject.write_randomly(VOLUME_SIZE / 4);
        davit.resume();
        rows[0].1.push(disturb(
            &neighbour,
            || {},
            || {
                for index in 0..SNAPSHOTS {
                    let request = format!("PUT /v1/volumes/v0/snapshots/s{index}");
                    davit.host.must(&request, &json!({}));
                    thread::sleep(SNAPSHOT_INTERVAL);
                }
            },
        ));
        (0..SNAPSHOTS).for_each(|index| call(&format!("DELETE /v1/volumes/v0/snapshots/s{index}")));
        // Writes leave the checkpoint much to do, and a delete starts it and waits for it.
        let scatter = || {
            davit.create("empty", MIB);
            run(&mut perf(&subject.volumes, WRITES, 1));
        };
        let checkpoint = || call("DELETE /v1/volumes/empty");
        rows[1].1.push(disturb(&neighbour, scatter, checkpoint));
        let scrub = || drop(davit.host.cli("volume scrub v0"));
        rows[2].1.push(disturb(&neighbour, || {}, scrub));
        // The file gives its room back after the answer.
        let delete = || {
            call("DELETE /v1/volumes/v0?force=true");
            thread::sleep(ALONE);
        };
        rows[3].1.push(disturb(&neighbour, || {}, delete));
    }
    for (what, pairs) in rows {
        let what = format!("A neighbour's 99th percentile in {what} (µs)");
        report.compare_pairs(&what, &pairs, Target::AtMost(2.0));
    }
}

/// The 99th percentile of reads and writes at depth 1 while `work` runs, and before `prepare` does.
fn disturb(volume: &Volume, prepare: impl FnOnce(), work: impl FnOnce()) -> [f64; 2] {
    let is_over = AtomicBool::new(false);
    let (requests, spans) = thread::scope(|scope| {
        let load = scope.spawn(|| load(volume, &is_over));
        // What came before has its checkpoint meanwhile.
        thread::sleep(2 * ALONE);
        let alone = span(|| thread::sleep(ALONE));
        prepare();
        let during = span(work);
        is_over.store(true, Relaxed);
        (load.join().unwrap(), [during, alone])
    });
    spans.map(|span| {
        let inside = (requests.iter()).filter(|it| it.start < span.end && span.start < it.end);
        let mut times = Vec::from_iter(inside.map(|it| it.end - it.start));
        times.sort();
        times[times.len() * 99 / 100].as_secs_f64() * 1e6
    })
}

fn load(volume: &Volume, is_over: &AtomicBool) -> Vec<Range<Instant>> {
    let (mut client, mut requests) = (Initiator::connect(volume), Vec::new());
    while !is_over.load(Relaxed) {
        let offset = || fastrand::usize(..NEIGHBOUR_SIZE / BLOCK) * BLOCK;
        requests.push(span(|| drop(client.read(offset(), BLOCK).unwrap())));
        requests.push(span(|| client.write(offset(), &[2; BLOCK]).unwrap()));
    }
    requests
}

fn span(work: impl FnOnce()) -> Range<Instant> {
    let start = Instant::now();
    work();
    start..Instant::now()
}
