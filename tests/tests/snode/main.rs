//! simplyblock's real client against the agent, on the VM's drives. `flows.py` runs in the guest.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;
use std::process::Command;

use davit_tests::{programs, run, simplyblock, spdk_tools};

#[test]
#[ignore = "slow"]
fn the_real_client_adds_restarts_shuts_down_and_removes_a_node() {
    let folder = tempfile::tempdir().unwrap();
    let share = folder.path().join("share");
    fs::create_dir(&share).unwrap();
    fs::copy(programs().join("davit"), share.join("davit")).unwrap();
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let report = run(Command::new(tests.join("vm/boot"))
        .arg("--dir")
        .arg(folder.path())
        .args(["--memory", "2048", "--timeout", "1500"])
        .args(["env", "WITHOUT_CLOUD_INFO=1"])
        .arg(simplyblock::python())
        .arg(tests.join("tests/snode/flows.py"))
        .arg(spdk_tools::program("spdk_tgt").get_program()));
    println!("{report}");
    assert!(report.contains("all flows passed"));
}
