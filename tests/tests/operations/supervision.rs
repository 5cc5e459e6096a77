use std::fs;
use std::time::{Duration, Instant};

use davit_tests::spdk_tools::Running;
use davit_tests::{Host, unused_port, wait_until};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::Signal::{SIGABRT, SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use super::*;

#[test]
fn a_sidecar_that_is_killed_again_and_again_always_comes_back() {
    let host = Host::start();
    put(&host, json!({"supervision": {"restartLimit": 1}}));
    (0..4).for_each(|_| host.crash_sidecar());
    assert_eq!(node(&host)["crashes"], 4);
    assert_says(&node(&host)["lastCrash"], "SIGKILL");
}

#[test]
fn a_crash_loop_ends_at_the_limit_with_its_cause() {
    let host = host_with_own_programs();
    install(
        &host,
        "[[ ! -e broken ]] || { echo last words; kill -ILL $$; }",
    );
    let policy = json!({"supervision": {"restartLimit": 2, "restartDelayMs": 300}});
    let first = put(&host, policy);
    let flag = host.path("state/nodes/n1/broken");
    fs::write(&flag, "").unwrap();

    let began = Instant::now();
    signal(&first, SIGABRT);
    let failed = node_when(&host, |node| says(&node["reason"], "gave up"));
    assert!(began.elapsed() >= Duration::from_millis(600));
    assert_eq!(failed["status"], "failed");
    assert_says(&failed["reason"], "SIGILL");
    assert_says(&failed["reason"], "last words");

    fs::remove_file(flag).unwrap();
    assert_eq!(node(&host)["crashes"], 3);
    assert_eq!(node(&host)["pid"], Value::Null);
    assert_eq!(post(&host, "restart")["status"], "online");
}

#[test]
fn a_hung_sidecar_is_replaced_with_no_call_to_prompt_it() {
    let host = Host::start();
    let first = put(&host, json!({"supervision": {"hangTimeoutSeconds": 3}}));
    let volume = stamped_volume(&host);
    let hung = host.sidecars();
    signal(&first, SIGSTOP);
    wait_until("another sidecar", || {
        host.sidecars().iter().any(|pid| !hung.contains(pid))
    });
    host.sidecar_pid();
    assert_says(&node(&host)["lastCrash"], "hung");
    volume.assert_stamped();
}

#[test]
fn a_hang_of_a_second_reactor_is_found_too() {
    let host = Host::start();
    let allowed = sched_getaffinity(Pid::this()).unwrap();
    let cpus = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu).unwrap());
    let cpus: Vec<_> = cpus.take(2).map(|cpu| cpu.to_string()).collect();
    let policy = json!({"hangTimeoutSeconds": 3});
    let first = put(
        &host,
        json!({"cpus": cpus.join(","), "supervision": policy}),
    );
    let threads = fs::read_dir(format!("/proc/{}/task", first["pid"])).unwrap();
    let name = |thread: &fs::DirEntry| fs::read_to_string(thread.path().join("comm")).unwrap();
    let second = threads
        .flatten()
        .find(|it| name(it) == "reactor_1\n")
        .unwrap();
    let mut strace = Command::new("strace");
    strace.args(["-qqo/dev/null", "-einject=futex:delay_enter=600s", "-p"]);
    let holding_it = Running(strace.arg(second.file_name()).spawn().unwrap());
    let state = format!("/proc/{}/stat", first["pid"]);
    wait_until("the sidecar to be killed", || {
        fs::read_to_string(&state).map_or(true, |stat| stat.contains(") Z "))
    });
    drop(holding_it);
    node_when(&host, |node| says(&node["lastCrash"], "hung"));
}

#[test]
fn a_node_that_waits_to_restart_holds_up_no_other() {
    let host = Host::start();
    let first = put(&host, json!({"supervision": {"restartDelayMs": 30_000}}));
    let mut other = host.spec(&[("b.img", "64Mi")]);
    other["nvmfPort"] = unused_port().into();
    host.must("PUT /v1/nodes/n2", &other);
    signal(&first, SIGKILL);
    node_when(&host, |node| node["crashes"] == 1);
    assert_eq!(host.create("v1", "1Mi").0["node"], "n2");
    assert_eq!(node(&host)["status"], "starting");
}

#[test]
fn a_sidecar_that_loads_for_longer_than_the_hang_timeout_is_spared() {
    let host = host_with_own_programs();
    install(
        &host,
        "while ((SECONDS < 6)); do sleep 0.01; for _ in {1..3000}; do :; done; done",
    );
    let node = put(&host, json!({"supervision": {"hangTimeoutSeconds": 3}}));
    assert_eq!(node["status"], "online");
    assert_eq!(node["crashes"], 0);
}

#[test]
fn a_sidecar_that_a_forced_shutdown_kills_while_it_starts_has_not_crashed() {
    let host = host_with_own_programs();
    let (slow, starting) = (host.path("slow"), host.path("starting"));
    let prelude = format!("while [ -e {slow:?} ]; do touch {starting:?}; sleep 0.01; done");
    install(&host, &prelude);
    put(&host, json!({}));
    fs::write(&slow, "").unwrap();
    post(&host, "restart?wait=false");
    wait_until("the next sidecar", || starting.exists());
    let node = post(&host, "shutdown?force=true");
    assert_eq!(node["status"], "offline");
    assert_eq!(node["crashes"], 0);
}

#[test]
fn a_shutdown_is_graceful_up_to_its_deadline_or_forced() {
    let host = Host::start();
    let policy = |seconds| json!({"supervision": {"shutdownTimeoutSeconds": seconds, "hangTimeoutSeconds": 3600}});
    signal(&put(&host, policy(1)), SIGSTOP);
    let began = Instant::now();
    assert_eq!(post(&host, "shutdown")["status"], "offline");
    assert!(began.elapsed() >= Duration::from_secs(1));
    assert_eq!(host.sidecars(), []);

    put(&host, policy(3600));
    signal(&post(&host, "restart"), SIGSTOP);
    let graceful = post(&host, "shutdown?wait=false");
    let task = format!("/v1/tasks/{}", graceful["id"].as_str().unwrap());
    wait_until("it to begin", || host.get(&task)["status"] == "running");
    assert_eq!(post(&host, "freeze")["frozen"], true);
    assert_eq!(host.get("/v1/volumes"), json!([]));
    assert_eq!(host.get(&task)["status"], "running");
    assert!(host.cli("node shutdown n1 --force").contains("offline"));
    assert_eq!(host.sidecars(), []);
}

#[test]
fn a_suspended_node_serves_its_volumes_and_gets_no_new_ones() {
    let mut host = Host::start();
    put(&host, json!({}));
    let volume = stamped_volume(&host);
    assert_eq!(post(&host, "suspend")["status"], "suspended");
    host.kill_all();
    host.start_agent();
    assert_eq!(node(&host)["status"], "suspended");
    volume.assert_stamped();
    assert_eq!(host.create("v1", "16Mi").0["status"], "online");
    for spec in [json!({"size": "1Mi"}), json!({"size": "1Mi", "node": "n1"})] {
        assert_eq!(host.refused("PUT /v1/volumes/v2", &spec), "nodeSuspended");
    }
    assert!(host.cli("node resume n1").contains("online"));
    host.create("v2", "1Mi");
}

#[test]
fn a_frozen_node_is_left_alone_hung_or_dead() {
    let mut host = Host::start();
    let first = put(&host, json!({"supervision": {"hangTimeoutSeconds": 3}}));
    host.cli("node freeze n1");
    host.cli("node comment n1 under gdb, ask Zoë");
    host.kill_agent();
    host.start_agent();
    assert_eq!(node(&host)["status"], "online");

    // The read waits out its own time limit, which is longer than the hang timeout.
    signal(&first, SIGSTOP);
    node_when(&host, |node| node["status"] == "unresponsive");
    signal(&first, SIGCONT);
    let thawed = node_when(&host, |node| node["status"] == "online");
    assert_eq!(thawed["pid"], first["pid"]);

    signal(&first, SIGKILL);
    node_when(&host, |node| node["crashes"] == 1);
    host.kill_agent();
    host.start_agent();
    assert_says(&node(&host)["reason"], "frozen");
    assert_eq!(host.sidecars(), []);
    assert!(host.cli("node list").contains("n1: under gdb, ask Zoë"));

    assert_eq!(post(&host, "thaw")["status"], "online");
    host.cli("node comment n1");
    assert_eq!(node(&host)["comment"], Value::Null);
}
