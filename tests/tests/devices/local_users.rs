//! Which of the host's users may open a volume that lists no hosts.

use davit_tests::queue::{Login, command, dword};
use davit_tests::{BLOCK, Host, Initiator, Volume};
use nix::unistd::{Uid, setfsuid};
use serde_json::json;

const NAME: &str = "nqn.2026-12.internal.davit:anyone";

/// A socket belongs to the file-system user of the thread that makes it.
fn as_user<T: Send>(user: u32, work: impl FnOnce() -> T + Send) -> T {
    let as_user = || {
        setfsuid(Uid::from_raw(user));
        work()
    };
    std::thread::scope(|scope| scope.spawn(as_user).join().unwrap())
}

fn discovers(volume: &Volume) -> bool {
    let mut login = Login {
        subsystem: "nqn.2014-08.org.nvmexpress.discovery".into(),
        ..Login::new(volume, NAME)
    };
    let get_log = command(2, &[(1, 0), (10, 0x70 | 2047 << 16)]);
    let mut admin = Initiator::admin_queue(&mut login).unwrap();
    let (_, log) = admin.run(get_log, &[], 2 * BLOCK).unwrap();
    assert!(dword(&log, 8) < 8, "the log is whole");
    String::from_utf8_lossy(&log).contains(volume.nqn())
}

#[test]
fn another_user_can_neither_open_nor_discover_a_volume_that_lists_no_hosts() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    let open = host.create("open", "8Mi");
    let spec = json!({"size": "8Mi", "allowedHosts": [NAME]});
    let listed = Volume(host.must("PUT /v1/volumes/listed", &spec));

    let mut login = Login::new(&open, NAME);
    let _roots_controller = Initiator::admin_queue(&mut login).unwrap();
    assert!(discovers(&open));
    as_user(12345, || {
        let refusal = Initiator::log_in(Login::new(&open, NAME)).err();
        assert!(refusal.unwrap().do_not_retry);
        assert!(davit_tests::queue::Queue::connect(&login, 1).is_err());
        assert!(!discovers(&open) && discovers(&listed));
        Initiator::connect_as(&listed, NAME).unwrap();
    });
}
