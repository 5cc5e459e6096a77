//! Our agent beside simplyblock's, in a network namespace that has only loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use davit_tests::{programs, run, simplyblock};

use crate::report::{Report, Samples, Target};

const ISOLATED: &str = "DAVIT_BENCH_ISOLATED";
/// Their agent takes no other port.
const ADDRESS: &str = "127.0.0.1:5000";
const ROUNDS: usize = 5;
const CALLS: usize = 41;

/// Milliseconds until ready, milliseconds for `info`, and resident MiB.
type Figures = [f64; 3];

struct Agent(Child);

/// The benchmark runs itself again in the namespace, and reads the figures from a file.
pub fn agent(report: &mut Report) {
    if let Some(file) = env::var_os(ISOLATED) {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [ours, theirs].map(measure)).collect();
        return fs::write(file, serde_json::to_vec(&rounds).unwrap()).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let enter = r#"mount -t sysfs sysfs /sys && ip link set lo up && exec "$0" agent"#;
    run(Command::new("unshare")
        .args(["--map-root-user", "--net", "--mount", "sh", "-c", enter])
        .arg(env::current_exe().unwrap())
        .env(ISOLATED, file.path()));
    let rounds: Vec<[Figures; 2]> = serde_json::from_reader(file).unwrap();
    let rows = [
        ("Agent ready, ms (beside simplyblock's)", 0.033),
        ("/snode/info, ms (beside simplyblock's)", 0.05),
        ("Agent's memory, MiB (beside simplyblock's)", 0.1),
    ];
    for (figure, (what, most)) in rows.into_iter().enumerate() {
        let of = |side: usize| -> Samples { rounds.iter().map(|one| one[side][figure]).collect() };
        report.compare(what, &of(0), &of(1), Target::AtMost(most));
    }
}

fn ours(folder: &Path) -> Command {
    let mut command = Command::new(programs().join("davit"));
    command.args(["agent", "--state-dir=state", "--snode-allow=127.0.0.1"]);
    command.args(["--listen", ADDRESS]);
    command.env("DAVIT_SOCKET", folder.join("socket"));
    command.env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:0");
    command
}

fn theirs(_: &Path) -> Command {
    let links = fs::read_to_string("/proc/net/dev").unwrap();
    let is_loopback = |line: &str| line.trim_start().starts_with("lo:");
    assert!(links.lines().skip(2).all(is_loopback), "{links}");
    let mut command = Command::new(simplyblock::python());
    command.args(["-m", "simplyblock_web.node_webapp", "storage_node"]);
    command.env("WITHOUT_CLOUD_INFO", "1");
    command
}

fn measure(command: fn(&Path) -> Command) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let mut command = command(folder.path());
    command.current_dir(&folder);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let started = Instant::now();
    let mut agent = Agent(command.spawn().unwrap());
    while get("check").is_none() {
        assert_eq!(agent.0.try_wait().unwrap(), None, "{command:?} ended");
        assert!(started.elapsed().as_secs() < 120, "{command:?} is silent");
        thread::sleep(Duration::from_millis(1));
    }
    let ready = milliseconds(started);
    let call = |_| {
        let started = Instant::now();
        let answer = get("info").unwrap();
        assert!(answer.contains("nodes_config"), "{answer}");
        milliseconds(started)
    };
    let calls: Samples = (0..CALLS).map(call).collect();
    [ready, calls.median(), agent.resident_mebibytes()]
}

fn get(route: &str) -> Option<String> {
    let mut stream = TcpStream::connect(ADDRESS).ok()?;
    let request = format!("GET /snode/{route} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    assert_eq!(answer.get(9..12), Some("200"), "{answer}");
    Some(answer)
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

impl Agent {
    fn resident_mebibytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kibibytes = line.unwrap().trim_end_matches("kB").trim();
        kibibytes.parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ended_already = self.0.kill();
        let _ = self.0.wait();
    }
}
