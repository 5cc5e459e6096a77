//! What a node costs: CPU when idle, and memory under load.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use davit_sidecar_protocol::{Command, Response};
use davit_tests::spdk_tools::Running;
use davit_tests::{BLOCK, Initiator, MIB, Volume, send_command};
use serde_json::json;

use crate::load::{Subject, Workload, perf};
use crate::report::{Report, Samples, Target};
use crate::side::{Backing, Davit, Side, Stock};

const VOLUMES: usize = 75;
/// As the kernel's initiator does by default.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(2500);

pub fn idle(report: &mut Report) {
    let davit = Davit::start(Backing::Memory, 1024 * MIB, VOLUMES);
    let put = |index: usize| {
        davit.put(
            &format!("v{index}"),
            &json!({"size": 8 * MIB, "encryption": index.is_multiple_of(3)}),
        )
    };
    let ours = idle_percent(&davit, &(0..VOLUMES).map(put).collect::<Vec<_>>());
    let stock = Stock::start(Backing::Memory, 1024 * MIB);
    let volumes: Vec<_> = (0..VOLUMES)
        .map(|index| stock.create(&format!("v{index}"), 8 * MIB))
        .collect();
    report.state(
        "Idle CPU with 75 connected volumes (% of a core)",
        &ours,
        Target::AtMost(5.0),
    );
    report.compare(
        "    beside stock",
        &ours,
        &idle_percent(&stock, &volumes),
        Target::None,
    );
}

fn idle_percent(side: &dyn Side, volumes: &[Volume]) -> Samples {
    let connect = |volume| {
        let mut client = Initiator::open(
            volume,
            "nqn.2026-12.internal.davit:bench",
            12 * KEEP_ALIVE_INTERVAL,
        )
        .unwrap();
        client.write(0, &[1; BLOCK]).unwrap();
        client
    };
    let mut clients: Vec<_> = volumes.iter().map(connect).collect();
    let round = |_| {
        let (cpu_before, started) = (side.cpu_time().as_secs_f64(), Instant::now());
        for client in &mut clients {
            client.keep_alive();
            thread::sleep(KEEP_ALIVE_INTERVAL / VOLUMES as u32);
        }
        100.0 * (side.cpu_time().as_secs_f64() - cpu_before) / started.elapsed().as_secs_f64()
    };
    (0..5).map(round).collect()
}

/// SPDK gets one pool of the planned size, which on a node with hugepages is what is reserved.
pub fn memory(report: &mut Report) {
    for (what, volumes, budget) in [
        ("The smallest node", 1, 512.0),
        ("A node for 75 volumes", VOLUMES, 1024.0),
    ] {
        let davit = Davit::start(Backing::Memory, 1024 * MIB, volumes);
        let planned = davit.host.get("/v1/nodes/n1")["memory"].as_f64().unwrap() / MIB as f64;
        let subject = Subject::with_new_volumes(&davit, volumes, 8 * MIB);
        davit.resume();
        let mut load = perf(
            &subject.volumes,
            Workload {
                pattern: "randrw",
                request_size: 16 << 10,
                depth: 16,
            },
            3,
        );
        let mut load = Running(
            load.args(["-M", "50", "-P", "4"])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let mut most = 0;
        while load.0.try_wait().unwrap().is_none() {
            if let Ok(Response::Status(status)) =
                send_command(&davit.host.path("state/nodes/n1"), &Command::Status)()
            {
                most = most.max(status.memory_used);
            }
            thread::sleep(Duration::from_millis(100));
        }
        assert!(load.0.wait().unwrap().success(), "the load failed");
        report.state(
            &format!("{what}: SPDK's memory (MiB)"),
            &Samples::from_iter([planned]),
            Target::AtMost(budget),
        );
        let used = Samples::from_iter([most as f64 / MIB as f64]);
        report.state(
            "    in use with four busy queues per volume (MiB)",
            &used,
            Target::None,
        );
    }
}
