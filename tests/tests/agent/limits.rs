//! The largest volume and the most snapshots, alone and in a mirror.

use davit_api::membership::{LegState, MAX_SNAPSHOTS};
use davit_tests::{BLOCK, GIB, Host, Initiator, MIB, MirrorPair, Volume, noise};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use serde_json::{Value, json};

const LARGEST: usize = 256 * 1024 * GIB;

/// Two reactors that spin on one core would take a time slice for each message.
fn two_hosts() -> [Host; 2] {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cores = (0..CpuSet::count()).filter(|it| allowed.is_set(*it).unwrap());
    [cores.clone().min(), cores.max()].map(|core| {
        let host = Host::start();
        let mut spec = host.spec(&[("a.img", "1Gi")]);
        spec["cpus"] = core.unwrap().to_string().into();
        host.must("PUT /v1/nodes/n1", &spec);
        host
    })
}

/// Resyncs a new leg, and makes it the head.
fn move_to(other: &Host, head: &Host) -> (MirrorPair, Initiator) {
    let mut pair = MirrorPair::new([head, other], "v", LegState::Syncing);
    pair.hand_over(head, other);
    (pair, Initiator::connect(&Volume(other.volume("v"))))
}

#[test]
fn the_largest_volume_is_mirrored_scrubbed_and_trimmed_in_time_for_its_data() {
    let [head, other] = two_hosts();
    let too_large = json!({"size": LARGEST + 1});
    assert_eq!(
        head.refused("PUT /v1/volumes/v", &too_large),
        "invalidField"
    );
    let offsets = [0, LARGEST / 3 / MIB * MIB, LARGEST - BLOCK];
    let mut client = Initiator::connect(&head.create("v", "256Ti"));
    assert_eq!(client.size(), LARGEST);
    for offset in offsets {
        client.write(offset, &noise(offset as u64, BLOCK)).unwrap();
    }
    assert!(client.write(LARGEST, &[1; BLOCK]).is_err());

    let (_, mut client) = move_to(&other, &head);
    for offset in offsets {
        assert_eq!(client.read(offset, BLOCK), Ok(noise(offset as u64, BLOCK)));
    }
    let scrub = other.must("POST /v1/volumes/v/scrub", &Value::Null);
    assert_eq!([&scrub["equal"], &scrub["differing"]], [LARGEST, 0]);
    let ranges = (0..LARGEST).step_by(8192 * GIB).map(|it| (it, 8192 * GIB));
    client.trim(&Vec::from_iter(ranges)).unwrap();
    assert_eq!(client.read(LARGEST - BLOCK, BLOCK), Ok(vec![0; BLOCK]));
}

#[test]
fn a_volume_has_the_most_snapshots_and_no_more_and_so_has_its_new_leg() {
    let [head, other] = two_hosts();
    let mut client = Initiator::connect(&head.create("v", "1Ti"));
    let request = |index: usize| format!("PUT /v1/volumes/v/snapshots/s{index:04}");
    let mut uuids = Vec::new();
    for index in 0..MAX_SNAPSHOTS {
        if index % 64 == 0 {
            client.write(0, &noise(index as u64, BLOCK)).unwrap();
        }
        uuids.push(head.must(&request(index), &json!({}))["uuid"].take());
    }
    assert_eq!(
        head.refused(&request(MAX_SNAPSHOTS), &json!({})),
        "noCapacity"
    );
    client.write(0, &[1; BLOCK]).unwrap();

    let (pair, mut client) = move_to(&other, &head);
    assert_eq!(client.read(0, BLOCK).unwrap(), [1; BLOCK]);
    let one_more = format!(
        "POST /v1/volumes/v/mirror/snapshots/{}",
        uuid::Uuid::new_v4()
    );
    assert_eq!(other.refused(&one_more, &Value::Null), "noCapacity");
    other.crash_sidecar();
    pair.wait_until_serving(&other);
    for index in [0, 63, 64, MAX_SNAPSHOTS - 1] {
        let spec = json!({"size": "1Ti", "from": {"volume": "v", "snapshot": uuids[index]}});
        let clone = Volume(other.must(&format!("PUT /v1/volumes/c{index}"), &spec));
        let wanted = noise(index as u64 / 64 * 64, BLOCK);
        assert_eq!(Initiator::connect(&clone).read(0, BLOCK), Ok(wanted));
    }
}

#[test]
fn a_namespace_says_that_aligned_writes_of_128_kib_are_atomic() {
    let host = Host::with_node("64Mi");
    let namespace = Initiator::connect(&host.create("v", "8Mi")).namespace();
    let word = |at: usize| u16::from_le_bytes([namespace[at], namespace[at + 1]]);
    assert_eq!(namespace[24] & 2, 2, "NSABP");
    // NAWUN, NAWUPF, NABSN, NABO and NABSPF. The sizes count from zero.
    assert_eq!([34, 36, 40, 42, 44].map(word), [31, 31, 31, 0, 31]);
}

#[test]
fn the_plan_counts_the_map_cache_which_changes_live() {
    let host = Host::with_node("64Mi");
    let before = host.get("/v1/nodes/n1");
    let change = |size: usize| json!({"mapCache": size});
    assert_eq!(
        host.refused("PATCH /v1/nodes/n1", &change(MIB - 1)),
        "invalidField"
    );
    let after = host.must("PATCH /v1/nodes/n1", &change(MIB));
    let memory = [&before["storeMemory"], &after["storeMemory"]];
    assert_eq!(memory, [260 * MIB, 197 * MIB]);
    assert_eq!(after["pid"], before["pid"]);
    assert_eq!(
        host.refused("PATCH /v1/nodes/n1", &change(1 << 50)),
        "memoryUnavailable"
    );
}
