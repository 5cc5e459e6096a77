//! The controller, on `scripts/cluster`.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use davit_tests::kubernetes::{self, CLIENT_NQN, Namespace, agent, condition, signal, state};
use davit_tests::{programs, run};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::report::{Report, Target};
use crate::simulation::{self, Patterns};

/// With this argument the program measures, and prints one line of samples for each figure.
pub const INSIDE: &str = "--inside-cluster";

const ROUNDS: usize = 5;
const AGENTS: usize = 200;
const VOLUMES: usize = 10_000;
const CREATORS: usize = 8;
const QUIET: Duration = Duration::from_secs(60);

const FIGURES: [(&str, Target); 7] = [
    (
        "applying a set to three nodes online, s",
        Target::AtMost(10.0),
    ),
    (
        "a sidecar's crash to its status, ms",
        Target::AtMost(1000.0),
    ),
    ("200 agents: 10,000 Volumes made, s", Target::None),
    ("  the controller's peak memory, MiB", Target::AtMost(200.0)),
    ("  its peak after a restart, MiB", Target::AtMost(200.0)),
    (
        "  API writes in that restart and two quiet minutes",
        Target::AtMost(0.0),
    ),
    ("  its CPU in a quiet minute, % of a core", Target::None),
];

pub fn cluster(report: &mut Report) {
    measure_inside(report, INSIDE, &FIGURES);
}

pub fn measure_inside(report: &mut Report, argument: &str, figures: &[(&str, Target)]) {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts");
    run(Command::new(scripts.join("setup")).arg("cluster"));
    let (folder, bench) = (TempDir::new().unwrap(), env::current_exe().unwrap());
    let products = ["davit", "davit-sidecar", "davit-controller"].map(|it| programs().join(it));
    for program in products
        .into_iter()
        .chain([bench.with_file_name("volatile-disk")])
    {
        symlink(&program, folder.path().join(program.file_name().unwrap())).unwrap();
    }
    let script = |arguments: &[&str]| {
        let mut command = Command::new(scripts.join("cluster"));
        command.args(arguments).stderr(Stdio::inherit());
        command
            .env("DAVIT_CLUSTER", folder.path().join("state"))
            .env("DAVIT_PROGRAMS", folder.path());
        command
    };
    run(&mut script(&["up", "--bare"]));
    let measured = script(&["exec"]).arg(bench).arg(argument).output();
    run(&mut script(&["down"]));
    let lines = String::from_utf8(measured.unwrap().stdout).unwrap();
    assert_eq!(lines.lines().count(), figures.len(), "{lines}");
    for ((what, target), line) in figures.iter().copied().zip(lines.lines()) {
        let samples: Vec<f64> = serde_json::from_str(line).unwrap();
        report.state(what, &samples.into_iter().collect(), target);
    }
}

pub fn measure() {
    let (adds, crashes): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| add_and_crash()).unzip();
    println!("{adds:?}\n{crashes:?}");
    for figure in at_scale() {
        println!("[{figure}]");
    }
}

/// The workers are added one after another, as by default.
fn add_and_crash() -> (f64, f64) {
    let ns = Namespace::empty();
    ns.add_cluster(json!({}));
    let mut sets = ns.api.watch(&ns.path("storagenodesets"));
    let applied = Instant::now();
    ns.add_set(json!({"workerNodes": ["host1", "host2", "host3"]}));
    assert!(sets.any(|set| set["status"]["onlineNodes"] == 3));
    let online = applied.elapsed();

    ns.until("storageclusters/s", "/status/status", "active");
    let pid = ns.real_node("host2")["pid"].as_u64().unwrap();
    let mut nodes = ns.api.watch(&ns.path("storagenodes"));
    let killed = Instant::now();
    signal(pid, Signal::SIGKILL);
    assert!(nodes.any(|node| condition(&node, "Stable")["status"] == "False"));
    (online.as_secs_f64(), killed.elapsed().as_secs_f64() * 1e3)
}

fn patterns() -> Patterns {
    let ns = Namespace::on(&["host1"]);
    let mut node = ns.real_node("host1");
    ns.add_volume("v", json!({}));
    for field in ["size", "capacity", "free"] {
        node["drives"][0][field] = json!(1_u64 << 42);
    }
    // It must be a blank drive, whatever cluster it was copied from.
    node["drives"][0]["cluster"] = json!(null);
    let plan = json!({
        "cpus": [], "memory": 0, "hugepages": [], "drives": [], "missing": [], "skipped": [],
        "dataAddress": "127.0.0.1", "nvmfPort": 4420, "restart": false, "changes": [], "reasons": [],
    });
    let volume = agent("host1", "GET", "/v1/volumes")[0].take();
    Patterns { plan, node, volume }
}

fn at_scale() -> [f64; 5] {
    simulation::start(patterns());
    let ns = Namespace::empty();
    let workers: Vec<_> = (1..=AGENTS).map(|it| format!("simulated{it}")).collect();
    for (name, index) in workers.iter().zip(1..) {
        let address = json!({"type": "InternalIP", "address": format!("10.96.200.{index}")});
        let worker = json!({"metadata": {"name": name}, "status": {"addresses": [address]}});
        ns.api.call("POST", "/api/v1/nodes", Some(&worker)).unwrap();
    }
    ns.add_cluster(json!({"maxSubsystemCount": 75}));
    ns.add_set(json!({"workerNodes": workers, "maxParallelNodeAdds": AGENTS}));
    ns.create("StoragePool", "s", json!({"clusterName": "s"}));
    ns.until("storageclusters/s", "/status/status", "active");

    let started = Instant::now();
    thread::scope(|scope| {
        for creator in 0..CREATORS {
            let ns = &ns;
            scope.spawn(move || {
                for _ in (creator..VOLUMES).step_by(CREATORS) {
                    let spec = json!({"pool": "s", "size": "10Gi", "allowedHosts": [CLIENT_NQN]});
                    ns.create("Volume", &format!("pvc-{}", uuid::Uuid::new_v4()), spec);
                }
            });
        }
    });
    while !are_all_made(&ns) {
        assert!(
            started.elapsed() < Duration::from_secs(3600),
            "the volumes are not made"
        );
        thread::sleep(Duration::from_secs(2));
    }
    let made = started.elapsed().as_secs_f64();
    ns.api.wait_for_renewals(5);

    let (writes, ticks) = (ns.api.writes(), cpu_ticks());
    thread::sleep(QUIET);
    // A tick is a hundredth of a second.
    let (peak, cpu) = (peak_memory(), (cpu_ticks() - ticks) / QUIET.as_secs_f64());
    kubernetes::cluster(&["kill", "controller"]);
    kubernetes::cluster(&["start", "controller"]);
    thread::sleep(QUIET);
    let figures = [
        made,
        peak,
        peak_memory(),
        (ns.api.writes() - writes) as f64,
        cpu,
    ];
    // The whole cluster goes next.
    std::mem::forget(ns);
    figures
}

fn are_all_made(ns: &Namespace) -> bool {
    let set = ns.get("storagenodesets/s");
    let nodes = set["status"]["nodes"].as_array().unwrap().iter();
    nodes.filter_map(|it| it["volumes"].as_u64()).sum::<u64>() == VOLUMES as u64
        && (ns.list("volumes").iter()).all(|it| condition(it, "Ready")["status"] == "True")
}

fn of_controller(file: &str) -> String {
    let pid = fs::read_to_string(state().join("controller.pid")).unwrap();
    fs::read_to_string(format!("/proc/{}/{file}", pid.trim())).unwrap()
}

fn peak_memory() -> f64 {
    let status = of_controller("status");
    let mut words = status.split_whitespace().skip_while(|it| *it != "VmHWM:");
    words.nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

fn cpu_ticks() -> f64 {
    let stat = of_controller("stat");
    let times = stat.split_whitespace().skip(13).take(2);
    times.map(|it| it.parse::<f64>().unwrap()).sum()
}
