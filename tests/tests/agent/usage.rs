//! The command line against a real node.

use davit_tests::Host;
use serde_json::Value;

#[test]
fn the_command_line_makes_a_volume_and_says_how_to_connect() {
    let host = Host::start();
    host.cli(&format!(
        "node add n1 --file {}:64Mi --nvmf-port {}",
        host.path("a.img").display(),
        host.port
    ));
    let created = host.cli("volume create v1 --size 1gi");

    let listed: Value = serde_json::from_str(&host.cli("volume list --json")).unwrap();
    assert_eq!(listed[0]["size"], 1 << 30);
    let line = created
        .lines()
        .find(|line| line.contains("nvme connect"))
        .unwrap();
    assert!(
        line.contains(listed[0]["nqn"].as_str().unwrap()) && line.contains(&host.port.to_string())
    );
    assert!(host.cli("drive list n1").contains("online"));

    host.cli("volume delete v1");
    assert_eq!(host.cli("volume list --json").trim(), "[]");
}
