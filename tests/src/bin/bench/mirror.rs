//! Mirrored I/O. Both legs of a side share the target's core, since the client needs the other.

use std::time::Duration;
use std::{env, thread};

use davit_api::membership::LegState;
use davit_tests::{MIB, MirrorPair, Volume};
use nix::unistd::Pid;
use serde_json::json;

use crate::io::{DRIVE_SIZE, RANDOM, throughput};
use crate::load::Subject;
use crate::report::Report;
use crate::side::{Backing, Davit, Side, Stock};

const SIZE: usize = 256 * MIB;

pub fn mirrored(report: &mut Report) {
    let [(_, reads), (_, writes)] = RANDOM;
    let bench = env::current_exe().unwrap();
    let library = bench.with_file_name("examples/libtake_turns.so");
    assert!(library.exists(), "scripts/bench builds {library:?}");
    let library = Some(library.as_path());
    let pair = Pair([(); 2].map(|()| Davit::preloaded(library, Backing::Memory, DRIVE_SIZE, 75)));
    let ours = Subject::blank(&pair, 1, SIZE);
    let plain = Subject {
        side: &pair,
        volumes: vec![pair.0[0].create("plain", SIZE)],
    };
    let stock = Raid([(); 2].map(|()| Stock::preloaded(library, Backing::Memory, DRIVE_SIZE)));
    let [ours, plain, theirs] = Subject::filled([ours, plain, Subject::blank(&stock, 1, SIZE)]);
    throughput(
        report,
        "Mirrored 4 KiB writes, beside raid1",
        [&ours, &theirs],
        writes,
        0.9,
    );
    throughput(
        report,
        "Mirrored 4 KiB reads, beside one leg",
        [&ours, &plain],
        reads,
        0.95,
    );
}

struct Pair([Davit; 2]);

impl Side for Pair {
    fn create(&self, name: &str, size: usize) -> Volume {
        let volume = self.0[0].create(name, size);
        MirrorPair::new(self.0.each_ref().map(|it| &it.host), name, LegState::InSync);
        volume
    }

    fn pid(&self) -> Pid {
        self.0[0].pid()
    }

    /// A stopped leg would be given up.
    fn pause(&self) {}

    /// An idle reactor spins for 20 ms, which must not fall into the other side's turn.
    fn wait_until_idle(&self) {
        thread::sleep(Duration::from_millis(30));
    }

    fn cpu_time(&self) -> Duration {
        self.0.iter().map(Side::cpu_time).sum()
    }
}

/// A local logical volume, and one that it reaches over NVMe/TCP.
struct Raid([Stock; 2]);

impl Side for Raid {
    fn create(&self, name: &str, size: usize) -> Volume {
        let (stock, far) = (&self.0[0], self.0[1].create("far", size));
        stock.add_lvol("near", size);
        let address = json!({
            "name": "far", "trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1",
            "trsvcid": far.address().port().to_string(), "subnqn": far.nqn(),
        });
        stock.call(
            "bdev_nvme_set_options",
            &json!({"keep_alive_timeout_ms": 0}),
        );
        stock.call("bdev_nvme_attach_controller", &address);
        let raid =
            json!({"name": name, "raid_level": "raid1", "base_bdevs": ["pool/near", "farn1"]});
        stock.call("bdev_raid_create", &raid);
        stock.export(name, name)
    }

    fn pid(&self) -> Pid {
        self.0[0].pid()
    }

    fn pause(&self) {
        self.0.iter().for_each(Side::pause);
    }

    fn resume(&self) {
        self.0.iter().for_each(Side::resume);
    }

    fn cpu_time(&self) -> Duration {
        self.0.iter().map(Side::cpu_time).sum()
    }
}
