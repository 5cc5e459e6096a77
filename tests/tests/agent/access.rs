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

#[test]
fn the_mode_says_who_may_write() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    let mut client = Initiator::connect_as(&allow(&host, &[FRIEND, STRANGER]), FRIEND).unwrap();
    let data = noise(1, BLOCK);
    client.write(0, &data).unwrap();
    assert_eq!(
        host.refused("PATCH /v1/volumes/v", &json!({"accessMode": "oneWriter"})),
        "invalidField"
    );
    host.must("PATCH /v1/volumes/v", &json!({"accessMode": "manyReaders"}));
    assert!(client.write(0, &noise(2, BLOCK)).is_err());
    assert!(client.trim(&[(0, BLOCK)]).is_err());
    assert_eq!(client.read(0, BLOCK).unwrap(), data);
    host.cli(&format!("volume allow v {FRIEND} --access-mode one-writer"));
    client.write(0, &data).unwrap();
}

#[test]
fn secrets_are_checked_demanded_and_never_shown() {
    const HOST: &str = "DHHC-1:00:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:";
    const CONTROLLER: &str = "DHHC-1:00:AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgJvwX3v:";
    let (host, telling_part) = (Host::start(), &HOST[14..40]);
    host.add_node(&[("a.img", "64Mi")]);
    let spec = |dhchap| json!({"size": "8Mi", "allowedHosts": [FRIEND], "dhchap": dhchap});
    for bad in [
        json!(HOST),
        json!({"host": HOST.replacen('Q', "R", 1)}),
        json!({"host": HOST, "controller": HOST}),
    ] {
        let (status, problem) = host.call("PUT /v1/volumes/v", &spec(bad));
        assert_eq!(status, 422);
        assert!(!problem.to_string().contains(telling_part));
    }
    let secrets = json!({"host": format!("{HOST}\r\n"), "controller": CONTROLLER});
    let volume = Volume(host.must("PUT /v1/volumes/v", &spec(secrets)));
    host.cli("volume resize v --size 16Mi");
    host.crash_sidecar();
    assert_eq!(host.volume("v")["authentication"], "mutual");
    assert!(Initiator::connect_as(&volume, FRIEND).is_err());

    assert!(!host.get("/v1/tasks").to_string().contains(telling_part));
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rqF", telling_part])
        .args(["state", "agent.log"].map(|name| host.path(name)));
    assert_eq!(grep.status().unwrap().code(), Some(1));
}
