//! Two loads that take turns many times a second, so that a noisy machine slows both alike.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use davit_tests::run;
use davit_tests::spdk_tools::Running;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::load::{Subject, Workload, figure, perf};
use crate::report::Samples;

const SECONDS: u32 = 3;
const TURN: Duration = Duration::from_millis(100);
const QUEUES_LEFT: usize = 8;

pub struct Outcome {
    pub iops: f64,
    pub cpu_micros_per_io: f64,
    /// The median and the 99th percentile in µs, at depth 1.
    pub latency: Option<[f64; 2]>,
}

/// A client and its target, which are stopped and continued together.
struct Run<'a> {
    subject: &'a Subject<'a>,
    client: Running,
    output: NamedTempFile,
    turns: Vec<Turn>,
}

struct Turn {
    span: std::ops::Range<Instant>,
    cpu_time: Duration,
}

pub fn race(subjects: [&Subject; 2], workload: Workload) -> [Outcome; 2] {
    let mut runs = subjects.map(|subject| Run::new(subject, workload));
    while runs.each_mut().map(Run::take_turn).contains(&true) {}
    runs.map(|run| run.outcome(workload))
}

/// The IOPS of one whole run after the other. That is for writes to a disk: a flush also waits for
/// what the other target has left in the disk's cache, and stock SPDK never flushes.
pub fn alternate(subjects: [&Subject; 2], workload: Workload) -> [f64; 2] {
    subjects.map(|subject| {
        nix::unistd::sync();
        let output = subject.running(|| run(&mut perf(&subject.volumes, workload, SECONDS)));
        figure(&output, "Total")
    })
}

impl<'a> Run<'a> {
    fn new(subject: &'a Subject, workload: Workload) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut client = perf(&subject.volumes, workload, SECONDS);
        client
            .stdout(output.reopen().unwrap())
            .stderr(Stdio::null());
        let mut run = Self {
            subject,
            client: Running(client.spawn().unwrap()),
            output,
            turns: Vec::new(),
        };
        run.almost_connect();
        run
    }

    /// A client's clock starts once it has all its queues, two to a volume. Targets take unequal
    /// times for many, and the two loads must fall into the same seconds.
    fn almost_connect(&mut self) {
        let descriptors = format!("/proc/{}/fd", self.client.0.id());
        let is_socket =
            |it: &fs::DirEntry| fs::metadata(it.path()).is_ok_and(|it| it.file_type().is_socket());
        let sockets = || {
            fs::read_dir(&descriptors)
                .unwrap()
                .flatten()
                .filter(is_socket)
                .count()
        };
        self.subject.side.resume();
        while sockets() + QUEUES_LEFT < 2 * self.subject.volumes.len() {
            assert!(
                self.client.0.try_wait().unwrap().is_none(),
                "{}",
                self.printed()
            );
            sleep(Duration::from_millis(2));
        }
        self.subject.side.pause();
        self.signal(Signal::SIGSTOP);
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.client.0.id().cast_signed()), signal).unwrap();
    }

    /// Says whether its client still ran. A run that has finished lets its turn pass unused.
    fn take_turn(&mut self) -> bool {
        if let Some(status) = self.client.0.try_wait().unwrap() {
            assert!(status.success(), "{status}: {}", self.printed());
            sleep(TURN);
            return false;
        }
        let side = self.subject.side;
        let (cpu_before, started) = (side.cpu_time(), Instant::now());
        self.signal(Signal::SIGCONT);
        side.resume();
        sleep(TURN);
        side.pause();
        self.signal(Signal::SIGSTOP);
        self.turns.push(Turn {
            span: started..Instant::now(),
            cpu_time: side.cpu_time() - cpu_before,
        });
        side.wait_until_idle();
        true
    }

    fn printed(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    /// The client's clock went on while it was stopped, so its rate is scaled by its share.
    fn outcome(&self, workload: Workload) -> Outcome {
        let length = |turn: &Turn| (turn.span.end - turn.span.start).as_secs_f64();
        let (last, earlier) = self.turns.split_last().unwrap();
        let whole = last.span.start - earlier[0].span.start;
        let share = earlier.iter().map(length).sum::<f64>() / whole.as_secs_f64();
        let printed = self.printed();
        let iops = figure(&printed, "Total") / share;
        // Connecting comes first, and takes next to no CPU time.
        let loaded = |turn: &&Turn| (last.span.end - turn.span.start).as_secs() < SECONDS.into();
        let cores = |turn: &Turn| turn.cpu_time.as_secs_f64() / length(turn);
        let cores: Samples = earlier.iter().filter(loaded).map(cores).collect();
        Outcome {
            iops,
            cpu_micros_per_io: cores.median() * 1e6 / iops,
            latency: (workload.depth == 1)
                .then(|| ["50.00000%", "99.00000%"].map(|label| figure(&printed, label))),
        }
    }
}
