//! Throughput and latency.

use davit_tests::MIB;

use crate::load::{Outcome, Subject, Workload};
use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Stock};

const ROUNDS: usize = 5;
const DRIVE_SIZE: usize = 2048 * MIB;

const RANDOM: [(&str, Workload); 2] = [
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
    for backing in [Backing::Memory, Backing::Disk] {
        on_both(backing, 1, 512 * MIB, |subjects| {
            for (name, workload) in RANDOM {
                throughput(
                    report,
                    &format!("{name}, {}", backing.name()),
                    subjects,
                    workload,
                    1.0,
                );
            }
        });
    }
}

fn on_both(backing: Backing, volumes: usize, size: usize, measure: impl FnOnce([&Subject; 2])) {
    let davit = Davit::start(backing, DRIVE_SIZE, 75);
    let ours = Subject::with_new_volumes(&davit, volumes, size);
    let stock = Stock::start(backing, DRIVE_SIZE);
    measure([&ours, &Subject::with_new_volumes(&stock, volumes, size)]);
}

/// The subjects take turns, and take turns at going first.
fn interleave(subjects: [&Subject; 2], workload: Workload) -> [Vec<Outcome>; 2] {
    let mut outcomes = [Vec::new(), Vec::new()];
    for side in (0..ROUNDS).flat_map(|round| [round % 2, 1 - round % 2]) {
        outcomes[side].push(subjects[side].measure(workload));
    }
    outcomes
}

fn compare(
    report: &mut Report,
    what: &str,
    outcomes: &[Vec<Outcome>; 2],
    pick: fn(&Outcome) -> f64,
    target: Target,
) {
    let [ours, theirs] = outcomes
        .each_ref()
        .map(|outcomes| outcomes.iter().map(pick).collect::<Samples>());
    report.compare(what, &ours, &theirs, target);
}

fn throughput(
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
