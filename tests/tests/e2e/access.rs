//! Who may connect to a volume.

use davit_tests::spdk_tools::Client;
use davit_tests::{BLOCK, Host, Initiator, Status, Volume, noise};
use serde_json::json;

const FRIEND: &str = "nqn.2014-08.org.nvmexpress:uuid:00000000-0000-4000-8000-000000000001";
const STRANGER: &str = "nqn.2014-08.org.nvmexpress:uuid:00000000-0000-4000-8000-000000000002";
const INVALID_HOST: Status = 0x184;

fn allow(host: &Host, hosts: &[&str]) -> Volume {
    Volume(host.must(
        "PUT /v1/volumes/v",
        &json!({"size": "8Mi", "allowedHosts": hosts}),
    ))
}

#[test]
fn a_host_that_is_not_allowed_cannot_connect() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    let volume = allow(&host, &[FRIEND]);
    for _ in 0..2 {
        Client::named(&volume, FRIEND).write(0, &noise(1, BLOCK));
        let stranger = Client::named(&volume, STRANGER);
        let read = stranger
            .tool("spdk_dd")
            .args(["--ib", "cn1", "--of", "copy"])
            .output()
            .unwrap();
        assert!(!read.status.success());
        assert_eq!(
            Initiator::connect_as(&volume, STRANGER).err(),
            Some(INVALID_HOST)
        );
        host.crash_sidecar();
    }
}

#[test]
fn a_host_that_loses_its_right_is_disconnected() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    for before in [&[][..], &[FRIEND, STRANGER]] {
        let volume = allow(&host, before);
        let mut stranger = Initiator::connect_as(&volume, STRANGER).unwrap();
        stranger.read(0, BLOCK).unwrap();

        allow(&host, &[FRIEND]);
        assert!(stranger.read(0, BLOCK).is_err());
        assert_eq!(
            Initiator::connect_as(&volume, STRANGER).err(),
            Some(INVALID_HOST)
        );
        Initiator::connect_as(&volume, FRIEND)
            .unwrap()
            .read(0, BLOCK)
            .unwrap();
    }
}
