//! What needs a kernel of its own: PCIe drives, hugepages, cgroups and the NVMe/TCP initiator.
//! Each boot runs one of the scripts in `tests/vm/guest`.

#![cfg(test)]

mod in_guest;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use davit_tests::run;
use tempfile::TempDir;

/// A host whose drives and `/share` last from one boot to the next.
struct Vm {
    folder: TempDir,
    /// An emulated guest keeps several real cores busy, so there is one at a time.
    _turn: MutexGuard<'static, ()>,
}

impl Vm {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = TempDir::new().unwrap();
        let bin = folder.path().join("share/bin");
        fs::create_dir_all(&bin).unwrap();
        let this = std::env::current_exe().unwrap();
        for program in ["davit", "davit-sidecar", "other-host"] {
            fs::copy(
                this.ancestors().nth(2).unwrap().join(program),
                bin.join(program),
            )
            .unwrap();
        }
        fs::copy(this, bin.join("vm-tests")).unwrap();
        Self { folder, _turn }
    }

    fn boot(&self, options: &[&str], script: &str) {
        let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("vm");
        let mut boot = Command::new(scripts.join("boot"));
        boot.arg("--dir").arg(self.folder.path()).args(options);
        print!("{}", run(boot.arg(scripts.join("guest").join(script))));
    }
}

#[test]
fn a_node_serves_through_crashes_pulled_drives_and_a_reboot() {
    let vm = Vm::new();
    vm.boot(&[], "serve");
    vm.boot(&["--slots", "2,3,4"], "after-reboot");
}

#[test]
fn a_host_without_an_iommu_works_and_says_how() {
    Vm::new().boot(&["--no-iommu"], "no-iommu");
}

#[test]
#[ignore = "slow"]
fn an_agent_killed_after_any_step_finishes_or_undoes_its_work() {
    Vm::new().boot(&[], "kills");
}

#[test]
fn clients_are_safe_when_hosts_secrets_volumes_and_nodes_come_and_go() {
    Vm::new().boot(&["--no-iommu", "--slots", "-,-,-"], "clients");
}

#[test]
#[ignore = "slow"]
fn cgroup_limits_hold_and_crashes_leak_no_page() {
    Vm::new().boot(&[], "limits");
}

#[test]
#[ignore = "slow"]
fn a_dead_pcie_drive_is_replaced_in_its_slot_or_in_another() {
    Vm::new().boot(&["--slots", "0,-,-"], "replace");
}

#[test]
#[ignore = "slow"]
fn the_kernel_attaches_with_secrets_grows_xfs_and_mounts_a_clone() {
    Vm::new().boot(&[], "attach");
}
