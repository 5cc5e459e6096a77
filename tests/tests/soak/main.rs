//! Kills and stops the agent and its sidecar during random calls and verified I/O.
//!
//! `DAVIT_ROUNDS` says for how long. `DAVIT_SEED` picks the calls and faults, but not their timing.

#![allow(clippy::panic, clippy::unwrap_used)]

mod calls;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use davit_tests::{Host, setting, wait_for, wait_until};
use fastrand::Rng;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use calls::Caller;
use writer::Writer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    KillSidecar,
    KillBoth,
    PauseAgent,
    PauseSidecar,
    /// Stopped for good, so that the agent must find it hung.
    HangSidecar,
}

impl Fault {
    fn pick(rng: &mut Rng) -> Self {
        match rng.u8(..50) {
            0 => Self::HangSidecar,
            1..12 => Self::KillAgent,
            12..24 => Self::KillSidecar,
            24..32 => Self::KillBoth,
            32..41 => Self::PauseAgent,
            _ => Self::PauseSidecar,
        }
    }

    fn inject(self, host: &mut Host, pause: Duration) {
        let (victims, signal) = match self {
            Self::KillAgent => return host.kill_agent(),
            Self::KillBoth => return host.kill_all(),
            Self::KillSidecar => (host.sidecars(), SIGKILL),
            Self::PauseAgent => (vec![host.agent_process()], SIGSTOP),
            Self::PauseSidecar | Self::HangSidecar => (host.sidecars(), SIGSTOP),
        };
        // A call may have ended the sidecar meanwhile.
        let send = |signal| victims.iter().for_each(|pid| _ = kill(*pid, signal));
        send(signal);
        match self {
            Self::PauseAgent | Self::PauseSidecar => {
                thread::sleep(pause);
                send(SIGCONT);
            }
            _ => wait_until("the sidecar to end", || {
                !host.sidecars().iter().any(|pid| victims.contains(pid))
            }),
        }
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_leaks() {
    let (rounds, seed) = (
        setting("DAVIT_ROUNDS").unwrap_or(60),
        setting("DAVIT_SEED").unwrap_or(1),
    );
    println!("seed {seed}");
    let (mut rng, began) = (Rng::with_seed(seed), Instant::now());
    let mut host = Host::start();
    let mut caller = Caller::new(&host);
    let mut writer = Writer::new(host.create("data", "8Mi"));
    let mut faults = BTreeMap::<Fault, u32>::new();
    let at_first = [host.agent_process(), until_serving(&host)].map(descriptors_at_rest);

    for _ in 0..rounds {
        let fault = Fault::pick(&mut rng);
        *faults.entry(fault).or_default() += 1;
        (0..rng.u8(..10)).for_each(|_| caller.call(&mut rng));
        let (over, calls, writes) = (AtomicBool::new(false), rng.fork(), rng.fork());
        thread::scope(|scope| {
            scope.spawn(|| caller.run(calls, &over));
            scope.spawn(|| writer.run(writes, &over));
            thread::sleep(Duration::from_millis(rng.u64(..80)));
            // What is in flight meets the fault, and a pause has more queue up behind it.
            let pauses = matches!(fault, Fault::PauseAgent | Fault::PauseSidecar);
            over.store(!pauses, Ordering::Relaxed);
            fault.inject(&mut host, Duration::from_millis(rng.u64(..60)));
            over.store(true, Ordering::Relaxed);
        });
        if matches!(fault, Fault::KillAgent | Fault::KillBoth) {
            host.start_agent();
        }
        let sidecar = until_serving(&host);
        caller.verify(&host);
        writer.verify();
        // Checked each round, since a kill would clear the evidence away.
        let agent = host.agent_process();
        wait_until("leftover processes to end", || {
            host.sidecars() == [sidecar] && children(agent).iter().all(|pid| *pid == sidecar)
        });
        for (pid, allowed) in [agent, sidecar].into_iter().zip(at_first) {
            wait_until("descriptors to close", || descriptors(pid) <= allowed);
        }
    }

    host.cli("node delete n1");
    assert_eq!(host.sidecars(), []);
    println!("{rounds} rounds in {:.0?}: {faults:?}", began.elapsed());
    println!("{caller}; {writer}; descriptors of agent and sidecar within {at_first:?}");
}

/// Waits until the node serves, and returns its sidecar.
fn until_serving(host: &Host) -> Pid {
    wait_for("the node to serve", || {
        let node = host.get("/v1/nodes/n1");
        let serves = node["status"] == "online" || node["status"] == "suspended";
        let pid = node["pid"].as_i64().filter(|_| serves)?;
        Some(Pid::from_raw(pid.try_into().unwrap()))
    })
}

fn descriptors(pid: Pid) -> usize {
    let folder = format!("/proc/{pid}/fd");
    // Only root can list those of a process that dumps no core. Linux 6.2 gives anyone the count.
    let size = |_| usize::try_from(fs::metadata(&folder).unwrap().len()).unwrap();
    let count = fs::read_dir(&folder).map_or_else(size, Iterator::count);
    assert_ne!(count, 0, "on this kernel the soak needs root");
    count
}

fn descriptors_at_rest(pid: Pid) -> usize {
    let mut counts = Vec::new();
    wait_for("a steady count", || {
        counts.push(descriptors(pid));
        let latest = counts.last_chunk::<20>()?;
        latest
            .iter()
            .all(|count| *count == latest[0])
            .then_some(latest[0])
    })
}

/// Zombies too.
fn children(parent: Pid) -> Vec<Pid> {
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let is_child = status.contains(&format!("\nPPid:\t{parent}\n"));
        is_child.then(|| Pid::from_raw(pid))
    };
    let processes = fs::read_dir("/proc").unwrap();
    processes.flatten().filter_map(child).collect()
}
