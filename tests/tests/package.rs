//! The Debian package under real systemd. Each boot runs one of the scripts in `tests/vm/package`.

#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::Command;

use davit_tests::{programs, run};
use tempfile::TempDir;

#[test]
#[ignore = "slow"]
fn the_package_serves_through_an_upgrade_a_hung_agent_and_a_reboot() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let vm = TempDir::new().unwrap();
    for version in ["1", "2"] {
        // A section that nothing reads makes each version's programs a build of their own.
        let build = TempDir::new().unwrap();
        fs::write(build.path().join("version"), version).unwrap();
        for program in ["davit", "davit-sidecar"] {
            run(Command::new("objcopy")
                .arg("--add-section=.version=version")
                .arg(programs().join(program))
                .arg(program)
                .current_dir(&build));
        }
        run(Command::new(tests.join("../scripts/package"))
            .args(["--version", version, "--programs"])
            .arg(build.path())
            .arg("--output")
            .arg(vm.path().join("share")));
    }
    for script in ["upgrade", "after-reboot"] {
        let mut boot = Command::new(tests.join("vm/boot"));
        boot.args(["--systemd", "--timeout", "1200", "--dir"])
            .arg(vm.path())
            .arg(tests.join("vm/package").join(script));
        let status = boot.current_dir("/").status().unwrap();
        assert!(status.success(), "{script}: {status}");
    }
}
