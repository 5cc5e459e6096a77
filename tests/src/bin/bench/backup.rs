//! Backups beside rclone, which copies the same bytes to and from the same S3 server.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use davit_tests::{BLOCK, Initiator, MIB, S3, Volume, installed, run};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Side};

const ROUNDS: usize = 5;
/// In MiB, like the next.
const SIZE: usize = 1000;
const SMALL: usize = 200;

pub fn backup(report: &mut Report) {
    let s3 = S3::start();
    speed(report, &s3);
    let peaks = |_| [10 * SMALL, SMALL].map(|size| peak_memory(&s3, size));
    let rounds: Vec<_> = (0..3).map(peaks).collect();
    for (index, process) in ["agent", "sidecar"].into_iter().enumerate() {
        let what = format!("Peak MiB of the {process} (beside a tenth of the data)");
        let pairs: Vec<_> = rounds.iter().map(|it| it.map(|it| it[index])).collect();
        report.compare_pairs(&what, &pairs, Target::AtMost(1.1));
    }
}

fn speed(report: &mut Report, s3: &S3) {
    let (davit, folder) = (node(SIZE), Backing::Memory.folder());
    let [file, copy] = ["file", "copy"].map(|name| folder.path().join(name));
    let volume = filled(&davit, SIZE, File::create(&file).unwrap());
    let object = Path::new("s3:backups/rclone/file");
    let rclone_copy = |from: &Path, to: &Path| run(rclone(s3).arg("copyto").args([from, to]));
    let (mut sent, mut restored) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (ours, id) = rate(|| back_up(&davit, s3));
        sent.push([ours, rate(|| rclone_copy(&file, object)).0]);
        let ours = rate(|| restore(&davit, s3, &id)).0;
        restored.push([ours, rate(|| rclone_copy(object, &copy)).0]);
        davit.host.cli("volume delete restored");
        fs::remove_file(&copy).unwrap();
        call(&davit, s3, &format!("/{id}/delete"), json!({}));
        run(rclone(s3).arg("deletefile").arg(object));
    }
    report.compare_pairs("Backup, MiB/s (beside rclone)", &sent, Target::AtLeast(0.8));
    report.compare_pairs(
        "Restore, MiB/s (beside rclone)",
        &restored,
        Target::AtLeast(0.8),
    );

    back_up(&davit, s3);
    let before = stored_bytes(s3);
    let mut change = vec![0; SIZE * MIB / 100];
    fastrand::fill(&mut change);
    let start = SIZE / 2 * MIB + BLOCK;
    Initiator::connect(&volume).write(start, &change).unwrap();
    back_up(&davit, s3);
    let share = 100.0 * (stored_bytes(s3) - before) / (SIZE * MIB) as f64;
    let what = "Sent after 1 % was rewritten in sequence (% of the volume)";
    report.state(what, &Samples::from_iter([share]), Target::AtMost(2.0));
}

/// Of a new agent and its sidecar, over a backup, its restore and its deletion.
fn peak_memory(s3: &S3, size: usize) -> [f64; 2] {
    let davit = node(size);
    filled(&davit, size, std::io::sink());
    let id = back_up(&davit, s3);
    restore(&davit, s3, &id);
    call(&davit, s3, &format!("/{id}/delete"), json!({}));
    [davit.host.agent_process(), davit.pid()].map(peak_mebibytes)
}

fn peak_mebibytes(pid: Pid) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.unwrap().trim_end_matches("kB").trim();
    kibibytes.parse::<f64>().unwrap() / 1024.0
}

fn node(size: usize) -> Davit {
    Davit::start(Backing::Memory, (size * 5 / 2 + 100) * MIB, 2)
}

/// With bytes that do not compress, which `copy` gets too.
fn filled(davit: &Davit, size: usize, mut copy: impl Write) -> Volume {
    let volume = davit.create("v1", size * MIB);
    let (mut client, mut bytes) = (Initiator::connect(&volume), vec![0; MIB]);
    for index in 0..size {
        fastrand::fill(&mut bytes);
        client.write(index * MIB, &bytes).unwrap();
        copy.write_all(&bytes).unwrap();
    }
    volume
}

fn call(davit: &Davit, s3: &S3, path: &str, mut body: Value) -> Value {
    body["store"] = s3.store();
    davit.host.must(&format!("POST /v1/backups{path}"), &body)
}

fn back_up(davit: &Davit, s3: &S3) -> String {
    let backup = call(davit, s3, "", json!({"volume": "v1"}));
    backup["id"].as_str().unwrap().to_owned()
}

fn restore(davit: &Davit, s3: &S3, id: &str) {
    call(
        davit,
        s3,
        &format!("/{id}/restore"),
        json!({"name": "restored"}),
    );
}

/// Each starts with nothing of the other's left to write back.
fn rate<T>(work: impl FnOnce() -> T) -> (f64, T) {
    nix::unistd::sync();
    let started = Instant::now();
    let result = work();
    (SIZE as f64 / started.elapsed().as_secs_f64(), result)
}

fn stored_bytes(s3: &S3) -> f64 {
    let size = run(rclone(s3).args(["size", "--json", "s3:backups"]));
    let size: Value = serde_json::from_str(&size).unwrap();
    size["bytes"].as_f64().unwrap()
}

fn rclone(s3: &S3) -> Command {
    let mut rclone = Command::new(installed("rclone/bin/rclone"));
    rclone.env_clear().args(["--config", "/dev/null"]).envs([
        ("RCLONE_CONFIG_S3_TYPE", "s3"),
        ("RCLONE_CONFIG_S3_PROVIDER", "SeaweedFS"),
        ("RCLONE_CONFIG_S3_ENDPOINT", &s3.endpoint()),
        ("RCLONE_CONFIG_S3_ACCESS_KEY_ID", S3::KEY),
        ("RCLONE_CONFIG_S3_SECRET_ACCESS_KEY", S3::SECRET),
    ]);
    rclone
}
