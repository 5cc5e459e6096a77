//! Limits, pools and thresholds.

use std::time::{Duration, Instant};

use davit_tests::{BLOCK, CAPACITY_EXCEEDED, Host, Initiator, MIB, Volume, noise};
use serde_json::{Value, json};

/// A limit sets the least time that work takes, however fast or busy the machine is.
#[track_caller]
fn assert_takes_a_second(work: impl FnOnce()) {
    let start = Instant::now();
    work();
    assert!(
        start.elapsed() > Duration::from_secs(1),
        "{:?}",
        start.elapsed()
    );
}

fn read_blocks(client: &mut Initiator, count: usize) {
    for _ in 0..count {
        client.read(0, BLOCK).unwrap();
    }
}

#[test]
fn a_volumes_limits_change_live() {
    let host = Host::with_node("128Mi");
    let mut client = Initiator::connect(&host.create("v1", "8Mi"));
    host.cli("volume limit v1 --iops 20");
    assert_takes_a_second(|| read_blocks(&mut client, 30));
    host.cli("volume limit v1 --write-throughput 1Mi");
    assert_takes_a_second(|| client.write(0, &noise(1, 2 * MIB)).unwrap());
    host.cli("volume limit v1 --read-throughput 1Mi");
    host.cli("volume resize v1 --size 16Mi");
    host.crash_sidecar();
    let mut client = Initiator::connect(&Volume(host.volume("v1")));
    assert_takes_a_second(|| drop(client.read(0, 2 * MIB).unwrap()));
    let megabytes = json!({"qos": {"throughput": {"read": 100}}});
    assert_eq!(
        host.refused("PATCH /v1/volumes/v1", &megabytes),
        "invalidField"
    );
}

#[test]
fn a_pools_volumes_share_its_limit() {
    let host = Host::with_node("128Mi");
    host.cli("pool create p --iops 20");
    let volumes = ["v1", "v2"].map(|name| {
        Volume(host.must(
            &format!("PUT /v1/volumes/{name}"),
            &json!({"size": "8Mi", "pool": "p"}),
        ))
    });
    for _ in 0..2 {
        let mut clients = volumes.each_ref().map(Initiator::connect);
        assert_takes_a_second(|| {
            std::thread::scope(|scope| {
                for client in &mut clients {
                    scope.spawn(|| read_blocks(client, 18));
                }
            });
        });
        host.crash_sidecar();
    }
}

#[test]
fn a_pool_bounds_its_volumes() {
    let mut host = Host::with_node("128Mi");
    host.cli("pool create small --capacity-limit 24Mi --max-volume-size 16Mi");
    host.must("PUT /v1/pools/large", &json!({"capacityLimit": "32Mi"}));
    let small = |size| json!({"size": size, "pool": "small"});
    assert_eq!(
        host.refused("PUT /v1/volumes/v1", &small("17Mi")),
        "poolLimit"
    );
    host.must("PUT /v1/volumes/v1", &small("16Mi"));
    host.must("PUT /v1/volumes/v2", &small("4Mi"));
    host.kill_agent();
    host.start_agent();
    host.must("PUT /v1/volumes/v1", &small("16Mi"));
    assert_eq!(
        host.refused("PUT /v1/volumes/v3", &small("5Mi")),
        "poolLimit"
    );
    assert_eq!(
        host.refused("PATCH /v1/volumes/v2", &json!({"size": "9Mi"})),
        "poolLimit"
    );
    assert_eq!(
        host.refused("DELETE /v1/pools/small", &Value::Null),
        "poolNotEmpty"
    );
    assert_eq!(host.get("/v1/pools/small")["free"], 4 * MIB);

    let any = json!({"size": "30Mi", "emptiestPool": true});
    for _ in 0..2 {
        assert_eq!(host.must("PUT /v1/volumes/v3", &any)["pool"], "large");
    }
    host.cli("volume delete v3");
    host.cli("pool delete large");
    assert_eq!(
        host.refused("PUT /v1/volumes/v3", &json!({"size": 1, "pool": "large"})),
        "notFound"
    );
}

#[test]
fn past_a_critical_threshold_only_new_space_is_refused() {
    let host = Host::with_node("128Mi");
    let mut client = Initiator::connect(&host.create("v1", "128Mi"));
    host.cli("thresholds set --warning 2 --critical 10 --provisioned-warning 100 --provisioned-critical 190");
    assert_eq!(
        host.get("/v1/thresholds")["provisionedCapacityLevel"],
        "warning"
    );
    assert_eq!(
        host.refused("PUT /v1/volumes/v2", &json!({"size": "128Mi"})),
        "thresholdReached"
    );
    host.create("v2", "1Mi");

    let (block, piece) = (noise(1, BLOCK), noise(2, MIB / 8));
    let offsets = (0..32 * MIB).step_by(piece.len());
    let written = offsets.take_while(|it| client.write(*it, &piece).is_ok());
    let limit = usize::try_from(host.drives()[0]["capacity"].as_u64().unwrap() / 10).unwrap();
    // The drive reports whole MiB, and its maps count too.
    let written = written.count() * piece.len();
    assert!(written.abs_diff(limit) < MIB, "{written} of {limit}");
    assert_eq!(client.write(64 * MIB, &block), Err(CAPACITY_EXCEEDED));
    client.write(BLOCK, &block).unwrap();
    assert_eq!(
        host.refused("PUT /v1/volumes/v3", &json!({"size": 1})),
        "thresholdReached"
    );
    assert_eq!(host.get("/v1/thresholds")["capacityLevel"], "critical");

    host.must("PUT /v1/thresholds", &json!({}));
    client.write(64 * MIB, &block).unwrap();
}
