//! Runs `spdk_nvme_perf`.

use std::process::Command;

use davit_tests::spdk_tools::program;
use davit_tests::{BLOCK, Initiator, MIB, Volume, noise, run};

use crate::side::{Side, cores};

#[derive(Clone, Copy)]
pub struct Workload {
    pub pattern: &'static str,
    pub request_size: usize,
    /// For each volume.
    pub depth: u32,
}

/// A paused target with volumes that have been written, so that no allocation is measured.
pub struct Subject<'a> {
    pub side: &'a dyn Side,
    pub volumes: Vec<Volume>,
}

impl<'a> Subject<'a> {
    pub fn with_new_volumes(side: &'a dyn Side, count: usize, size: usize) -> Self {
        let [subject] = Self::filled([Self::blank(side, count, size)]);
        subject
    }

    pub fn blank(side: &'a dyn Side, count: usize, size: usize) -> Self {
        side.resume();
        let create = |index| side.create(&format!("v{index}"), size);
        let volumes = (0..count).map(create).collect();
        side.pause();
        Self { side, volumes }
    }

    /// They are written in turn, since the pages and blocks that are handed out first are slower.
    pub fn filled<const N: usize>(subjects: [Self; N]) -> [Self; N] {
        let data = noise(1, MIB);
        for index in 0..subjects[0].volumes.len() {
            let connect = |it: &Self| it.running(|| Initiator::connect(&it.volumes[index]));
            let mut clients = subjects.each_ref().map(connect);
            let size = subjects[0].running(|| clients[0].size());
            for offset in (0..size).step_by(MIB) {
                for (subject, client) in subjects.iter().zip(&mut clients) {
                    subject.running(|| client.write(offset, &data).unwrap());
                }
            }
        }
        nix::unistd::sync();
        subjects
    }

    /// Writes at least so many bytes, and returns how many.
    pub fn write_randomly(&self, bytes: usize) -> f64 {
        const SECONDS: u32 = 4;
        let writes = Workload {
            pattern: "randwrite",
            request_size: BLOCK,
            depth: 32_usize.div_ceil(self.volumes.len()) as u32,
        };
        let mut written = 0.0;
        while written < bytes as f64 {
            let output = self.running(|| run(&mut perf(&self.volumes, writes, SECONDS)));
            written += figure(&output, "Total") * f64::from(SECONDS) * BLOCK as f64;
        }
        written
    }

    /// Overwrites take new blocks, until the store's file has grown to twice its data.
    pub fn warm_up(&self) {
        let size = self.running(|| Initiator::connect(&self.volumes[0]).size());
        self.write_randomly(2 * size * self.volumes.len());
    }

    pub fn running<T>(&self, work: impl FnOnce() -> T) -> T {
        self.side.resume();
        let result = work();
        self.side.pause();
        result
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
    // It sends no keep-alive while it connects, and it is stopped for half of that time.
    perf.args(["-k", "120000"]);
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
