//! How long it takes to create and to plan.

use std::fs;

use davit_sidecar_protocol::{Command, Response};
use davit_tests::{BLOCK, GIB, Initiator, programs, run, send_command};
use nix::sys::signal::{Signal, kill};

use crate::recovery::{read_first_block, seconds};
use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Side, Stock};

pub fn create(report: &mut Report) {
    let (davit, stock) = (
        Davit::start(Backing::Memory, 4 * GIB, 75),
        Stock::start(Backing::Memory, 4 * GIB),
    );
    let millis = |side: &dyn Side, index: usize| {
        side.resume();
        let took = seconds(|| drop(side.create(&format!("v{index}"), GIB)));
        side.pause();
        took * 1000.0
    };
    stock.pause();
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..51)
        .map(|index| (millis(&davit, index), millis(&stock, index)))
        .unzip();
    report.compare(
        "Create and export a volume (ms)",
        &Samples::from_iter(ours),
        &Samples::from_iter(theirs),
        Target::AtMost(0.2),
    );
}

pub fn scale(report: &mut Report) {
    let sides = [1000, 100].map(|count| {
        let davit = Davit::start(Backing::Memory, 16 * GIB, count);
        let before = memory_in_use(&davit);
        davit.pause();
        (davit, count, before)
    });
    // Each makes a tenth of its volumes in turn, so that a noisy machine slows both alike.
    let (mut creating, mut last) = ([0.0; 2], [None, None]);
    for tenth in 0..10 {
        for (side, (davit, count, _)) in sides.iter().enumerate() {
            davit.resume();
            creating[side] += seconds(|| {
                for index in 0..count / 10 {
                    last[side] = Some(davit.create(&format!("v{tenth}-{index}"), GIB));
                }
            });
            davit.pause();
        }
    }
    let [many, few] = [0, 1].map(|side| {
        let ((davit, count, before), volume) = (&sides[side], last[side].as_ref().unwrap());
        davit.resume();
        let grown = memory_in_use(davit) - before;
        Initiator::connect(volume).write(0, &[1; BLOCK]).unwrap();
        let restarting = seconds(|| {
            kill(davit.pid(), Signal::SIGKILL).unwrap();
            read_first_block(volume);
        });
        [creating[side] * 1000.0, restarting * 1000.0, grown / 1024.0]
            .map(|total| Samples::from_iter([total / *count as f64]))
    });
    let rows = [
        "1,000 volumes beside 100: creating each (ms)",
        "    restarting, per volume (ms)",
        "    memory per volume (KiB)",
    ];
    for (index, what) in rows.into_iter().enumerate() {
        report.compare(what, &many[index], &few[index], Target::AtMost(1.5));
    }
}

/// The sidecar's own heap, and what is taken from SPDK's pool.
fn memory_in_use(davit: &Davit) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", davit.pid())).unwrap();
    let heap = crate::load::figure(&status, "RssAnon") * 1024.0;
    match send_command(&davit.host.path("state/nodes/n1"), &Command::Status)() {
        Ok(Response::Status(status)) => heap + status.memory_used as f64,
        other => panic!("{other:?}"),
    }
}

pub fn plan(report: &mut Report) {
    let millis = |_| {
        run(&mut std::process::Command::new(
            programs().join("examples/plan_time"),
        ))
        .trim()
        .parse::<f64>()
        .unwrap()
    };
    report.state(
        "Plan for 512 CPUs and 48 drives (ms)",
        &(0..5).map(millis).collect(),
        Target::AtMost(100.0),
    );
}
