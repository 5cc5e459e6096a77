//! A real Prometheus, which scrapes one agent.

use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::{fs, io, thread};

use davit_tests::kubernetes::{Owned, state};
use serde_json::json;
use tempfile::TempDir;

/// In the cluster's own network.
pub const ADDRESS: &str = "192.0.2.1:9090";

pub struct Prometheus {
    _process: Owned,
    _folder: TempDir,
}

impl Prometheus {
    pub fn scraping(host: &str) -> Self {
        let folder = TempDir::new_in(state()).unwrap();
        let job = json!({"job_name": "davit", "static_configs": [{"targets": [relay(host)]}]});
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let process = Command::new(davit_tests::installed("prometheus/bin/prometheus"))
            .args(["--web.listen-address", ADDRESS])
            .current_dir(folder.path())
            .stderr(Stdio::null())
            .spawn();
        Self {
            _process: Owned(process.unwrap()),
            _folder: folder,
        }
    }
}

/// Leads to the agent's socket, since the cluster's agents have no token for scraping.
fn relay(host: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, socket) = (
        listener.local_addr().unwrap(),
        state().join(host).join("agent.sock"),
    );
    thread::spawn(move || {
        for outside in listener.incoming().flatten() {
            let inside = UnixStream::connect(&socket).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &inside, &mut &outside));
                let _has_hung_up = io::copy(&mut &outside, &mut &inside);
                inside.shutdown(Shutdown::Both).ok();
            });
        }
    });
    address.to_string()
}
