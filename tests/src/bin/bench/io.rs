//! Throughput and latency.

use davit_tests::{MIB, Volume, run};
use serde_json::json;

use crate::load::{Subject, Workload, figure, perf};
use crate::race::{Outcome, race};
use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Side, Stock};

pub const ROUNDS: usize = 5;
pub const DRIVE_SIZE: usize = 2048 * MIB;

pub const RANDOM: [(&str, Workload); 2] = [
    (
        "4 KiB random reads",
        Workload {
            pattern: "randread",
            request_size: 4096,
            depth: 32,
        },
    ),
    (
        "4 KiB random writes",
        Workload {
            pattern: "randwrite",
            request_size: 4096,
            depth: 32,
        },
    ),
];

pub fn random(report: &mut Report) {
    on_both(1, 512 * MIB, |subjects| {
        for (name, workload) in RANDOM {
            throughput(report, name, subjects, workload, 1.0);
        }
    });
}

pub fn spread(report: &mut Report) {
    on_both(75, 8 * MIB, |subjects| {
        for (name, workload) in RANDOM {
            throughput(
                report,
                &format!("{name} over 75 volumes"),
                subjects,
                Workload {
                    depth: 4,
                    ..workload
                },
                1.0,
            );
        }
    });
}

pub fn sequential(report: &mut Report) {
    on_both(1, 512 * MIB, |subjects| {
        for pattern in ["read", "write"] {
            let workload = Workload {
                pattern,
                request_size: 128 << 10,
                depth: 32,
            };
            throughput(
                report,
                &format!("128 KiB sequential {pattern}s"),
                subjects,
                workload,
                1.0,
            );
        }
    });
}

pub fn latency(report: &mut Report) {
    on_both(1, 512 * MIB, |subjects| {
        for (name, workload) in RANDOM {
            let outcomes = interleave(
                subjects,
                Workload {
                    depth: 1,
                    ..workload
                },
            );
            let target = Target::AtMost(1.05);
            compare(
                report,
                &format!("{name} at depth 1, median (µs)"),
                &outcomes,
                |outcome| outcome.latency.unwrap()[0],
                target,
            );
            compare(
                report,
                "    99th percentile (µs)",
                &outcomes,
                |outcome| outcome.latency.unwrap()[1],
                target,
            );
        }
    });
}

pub fn encrypted(report: &mut Report) {
    for backing in [Backing::Memory, Backing::Disk] {
        let davit = Davit::start(backing, DRIVE_SIZE, 75);
        let subject = |(name, encryption)| Subject {
            side: &davit,
            volumes: vec![davit.put(name, &json!({"size": 512 * MIB, "encryption": encryption}))],
        };
        let subjects = Subject::filled([("secret", true), ("plain", false)].map(subject));
        for (name, workload) in RANDOM {
            let what = format!("{name}, encrypted, {}", backing.name());
            throughput(report, &what, subjects.each_ref(), workload, 0.85);
        }
    }
}

pub fn limited(report: &mut Report) {
    const IOPS: f64 = 10_000.0;
    let davit = Davit::start(Backing::Memory, DRIVE_SIZE, 75);
    let subject = Subject::with_new_volumes(&davit, 2, 256 * MIB);
    davit.resume();
    davit.put(
        "v0",
        &json!({"size": 256 * MIB, "qos": {"iops": IOPS as u64}}),
    );
    let iops = |volumes: &[Volume], of: &Volume| {
        let output = run(&mut perf(volumes, RANDOM[0].1, 2));
        let line = output
            .lines()
            .rfind(|line| line.contains(of.nqn()))
            .unwrap();
        figure(&line[line.find("from core").unwrap()..], "from core")
    };
    let (both, [slow, free]) = (&subject.volumes, [&subject.volumes[0], &subject.volumes[1]]);
    let errors = (0..ROUNDS)
        .map(|_| 100.0 * (iops(both, slow) / IOPS - 1.0).abs())
        .collect();
    report.state(
        "Distance from a limit of 10,000 IOPS (%)",
        &errors,
        Target::AtMost(5.0),
    );
    let (beside, alone): (Vec<_>, Vec<_>) = (0..ROUNDS)
        .map(|_| (iops(both, free), iops(&both[1..], free)))
        .unzip();
    report.compare(
        "Its neighbour, beside running alone (IOPS)",
        &Samples::from_iter(beside),
        &Samples::from_iter(alone),
        Target::None,
    );
}

fn on_both(volumes: usize, size: usize, measure: impl FnOnce([&Subject; 2])) {
    let davit = Davit::start(Backing::Memory, DRIVE_SIZE, 75);
    let ours = Subject::blank(&davit, volumes, size);
    let stock = Stock::start(Backing::Memory, DRIVE_SIZE);
    let theirs = Subject::blank(&stock, volumes, size);
    measure(Subject::filled([ours, theirs]).each_ref());
}

fn interleave(subjects: [&Subject; 2], workload: Workload) -> Vec<[Outcome; 2]> {
    if workload.pattern.ends_with("write") {
        subjects.into_iter().for_each(Subject::warm_up);
    }
    (0..ROUNDS).map(|_| race(subjects, workload)).collect()
}

fn compare(
    report: &mut Report,
    what: &str,
    outcomes: &[[Outcome; 2]],
    pick: fn(&Outcome) -> f64,
    target: Target,
) {
    let pairs: Vec<_> = outcomes
        .iter()
        .map(|pair| pair.each_ref().map(pick))
        .collect();
    report.compare_pairs(what, &pairs, target);
}

pub fn throughput(
    report: &mut Report,
    what: &str,
    subjects: [&Subject; 2],
    workload: Workload,
    least: f64,
) {
    let outcomes = interleave(subjects, workload);
    compare(
        report,
        &format!("{what} (IOPS)"),
        &outcomes,
        |outcome| outcome.iops,
        Target::AtLeast(least),
    );
    compare(
        report,
        "    CPU time per I/O (µs)",
        &outcomes,
        |outcome| outcome.cpu_micros_per_io,
        Target::None,
    );
}
