//! Runs `spdk_nvme_perf`.

use std::process::Command;

use davit_tests::spdk_tools::program;
use davit_tests::{Initiator, MIB, Volume, noise, run};

use crate::side::{Side, cores};

const SECONDS: u32 = 2;

#[derive(Clone, Copy)]
pub struct Workload {
    pub pattern: &'static str,
    pub request_size: usize,
    /// For each volume.
    pub depth: u32,
}

pub struct Outcome {
    pub iops: f64,
    pub cpu_micros_per_io: f64,
    /// The median and the 99th percentile in µs, at depth 1.
    pub latency: Option<[f64; 2]>,
}

/// A paused target with volumes that have been written, so that no allocation is measured.
pub struct Subject<'a> {
    side: &'a dyn Side,
    pub volumes: Vec<Volume>,
}

impl<'a> Subject<'a> {
    pub fn with_new_volumes(side: &'a dyn Side, count: usize, size: usize) -> Self {
        side.resume();
        Self::new(
            side,
            (0..count)
                .map(|index| side.create(&format!("v{index}"), size))
                .collect(),
        )
    }

    pub fn new(side: &'a dyn Side, volumes: Vec<Volume>) -> Self {
        side.resume();
        let data = noise(1, MIB);
        for volume in &volumes {
            let mut client = Initiator::connect(volume);
            (0..client.size())
                .step_by(MIB)
                .for_each(|offset| client.write(offset, &data).unwrap());
            client.flush().unwrap();
        }
        side.pause();
        Self { side, volumes }
    }

    pub fn measure(&self, workload: Workload) -> Outcome {
        self.side.resume();
        let (cpu_before, started) = (self.side.cpu_seconds(), std::time::Instant::now());
        let output = run(&mut perf(&self.volumes, workload, SECONDS));
        let cores_used = (self.side.cpu_seconds() - cpu_before) / started.elapsed().as_secs_f64();
        self.side.pause();
        let iops = figure(&output, "Total");
        Outcome {
            iops,
            cpu_micros_per_io: cores_used * 1e6 / iops,
            latency: (workload.depth == 1)
                .then(|| ["50.00000%", "99.00000%"].map(|label| figure(&output, label))),
        }
    }
}

pub fn perf(volumes: &[Volume], workload: Workload, seconds: u32) -> Command {
    let mut perf = program("spdk_nvme_perf");
    perf.args([
        "--no-huge",
        "-s",
        "1024",
        "-c",
        &format!("[{}]", cores().0),
        "-w",
        workload.pattern,
    ]);
    perf.args([
        "-o",
        &workload.request_size.to_string(),
        "-q",
        &workload.depth.to_string(),
        "-t",
        &seconds.to_string(),
    ]);
    if workload.depth == 1 {
        perf.arg("-L");
    }
    for volume in volumes {
        let (port, nqn) = (volume.address().port(), volume.nqn());
        perf.args([
            "-r",
            &format!("trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:{port} subnqn:{nqn}"),
        ]);
    }
    perf
}

/// The first number after the colon on the line that starts with `label`.
pub fn figure(output: &str, label: &str) -> f64 {
    let line = output
        .lines()
        .find(|line| line.trim_start().starts_with(label))
        .unwrap();
    let value = line
        .split_once(':')
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    value.trim_end_matches("us").parse().unwrap()
}
