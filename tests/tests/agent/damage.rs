//! Blocks that rot on the drive.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use davit_api::membership::LegState;
use davit_format::{DataArea, LABEL_OFFSET, LABEL_SLOT_SIZE, Label, Slotted};
use davit_tests::{BLOCK, Host, Initiator, MIB, MirrorPair, UNRECOVERED_READ_ERROR, Volume};
use davit_tests::{assert_same, noise, wait_for};
use serde_json::{Value, json};

const BAD: usize = MIB + 3 * BLOCK;

/// The node is shut down, and one bit of the volume's block at `BAD` has flipped.
fn damaged_volume(host: &Host, has_snapshot: bool) -> (Volume, Vec<u8>) {
    host.add_node(&[("a.img", "64Mi")]);
    let (volume, data) = (host.create("v", "1Ti"), noise(1, 2 * MIB));
    let mut client = Initiator::connect(&volume);
    client.write(0, &data).unwrap();
    client.disconnect();
    if has_snapshot {
        host.cli("snapshot create v s");
    }
    host.cli("node shutdown n1");
    assert!(check(host).0, "nothing is damaged yet");

    let image = fs::read(host.path("a.img")).unwrap();
    let block = (image.chunks(BLOCK)).position(|it| *it == data[BAD..][..BLOCK]);
    let offset = block.unwrap() * BLOCK + 100;
    let flipped = [image[offset] ^ 1];
    drive(host).write_all_at(&flipped, offset as u64).unwrap();
    (volume, data)
}

fn drive(host: &Host) -> File {
    let mut options = File::options();
    let file = options.read(true).write(true).open(host.path("a.img"));
    file.unwrap()
}

fn outcome(host: &Host, args: &[&str]) -> (bool, String) {
    let output = host.davit(args).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.success(), text.unwrap())
}

fn check(host: &Host) -> (bool, String) {
    let path = host.path("a.img");
    outcome(host, &["drive", "check", path.to_str().unwrap()])
}

fn one_bad_block() -> Value {
    json!({"bytes": BLOCK, "offsets": [BAD]})
}

#[test]
fn a_bad_block_is_a_media_error_with_a_report_until_it_is_overwritten() {
    let host = Host::start();
    let (volume, mut data) = damaged_volume(&host, false);
    host.cli("node restart n1");
    let mut client = Initiator::connect(&volume);
    assert_eq!(client.read(BAD, BLOCK), Err(UNRECOVERED_READ_ERROR));
    assert_eq!(client.read(MIB, 8 * BLOCK), Err(UNRECOVERED_READ_ERROR));
    assert_same(&client.read(0, BAD).unwrap(), &data[..BAD]);
    let rest = &data[BAD + BLOCK..];
    assert_same(&client.read(BAD + BLOCK, rest.len()).unwrap(), rest);

    let damage = wait_for("the report", || host.volume("v").get("damage").cloned());
    assert_eq!(damage, one_bad_block());
    let metrics = host.get("/metrics");
    let names_both = |line: &str| {
        line.starts_with("davit_volume_damage{volume=\"v\"")
            && line.ends_with(&format!("offset=\"{BAD}\"}} 1"))
    };
    assert!(metrics.as_str().unwrap().lines().any(names_both));

    data[BAD..][..BLOCK].fill(7);
    client.write(BAD, &data[BAD..][..BLOCK]).unwrap();
    assert_same(&client.read(0, 2 * MIB).unwrap(), &data);
    davit_tests::wait_until("its end", || host.volume("v").get("damage").is_none());
    host.cli("volume scrub v");
}

#[test]
fn a_check_and_a_scrub_name_the_damage_and_fail() {
    let host = Host::start();
    damaged_volume(&host, true);
    let (is_sound, text) = check(&host);
    let line = format!("v/s: 4.0 KiB at byte {BAD} cannot be read");
    assert!(!is_sound && text.contains(&line), "{text}");

    host.cli("node restart n1");
    let (is_sound, text) = check(&host);
    assert!(!is_sound && text.contains("lock"), "{text}");
    let (is_sound, text) = outcome(&host, &["volume", "scrub", "v"]);
    assert!(!is_sound && text.contains(&BAD.to_string()), "{text}");
    let scrub = host.must("POST /v1/volumes/v/scrub", &Value::Null);
    let equal = (1 << 40) - BLOCK;
    let expected = json!({"equal": equal, "skipped": 0, "differing": BLOCK, "offsets": [BAD]});
    assert_eq!(scrub, expected);
}

#[test]
fn a_drive_is_scrubbed_unasked_after_thirty_days_and_until_it_is_sound() {
    const THIRTY_DAYS: u64 = 30 * 24 * 3600;
    let host = Host::start();
    damaged_volume(&host, true);
    let mut slots = vec![0; 2 * LABEL_SLOT_SIZE];
    drive(&host)
        .read_exact_at(&mut slots, LABEL_OFFSET)
        .unwrap();
    let mut stored = Label::decode(&slots).unwrap().unwrap();
    let Some(DataArea::Store(area)) = &mut stored.value.layout.data else {
        panic!("the drive has no store");
    };
    area.scrubbed -= THIRTY_DAYS;
    let long_ago = area.scrubbed;
    let slot = stored.value.encode(stored.sequence + 1).unwrap();
    (drive(&host).write_all_at(&slot.bytes, LABEL_OFFSET + slot.offset)).unwrap();

    host.cli("node restart n1");
    let damage = || host.get("/v1/volumes/v/snapshots/s").get("damage").cloned();
    assert_eq!(wait_for("the scrub", damage), one_bad_block());
    assert_eq!(
        wait_for("its volume", || host.volume("v").get("damage").cloned()),
        one_bad_block()
    );
    assert_eq!(host.drives()[0]["scrubbed"], long_ago);

    host.cli("snapshot delete v s");
    host.cli("volume delete v");
    host.cli("node restart n1");
    let is_recent = |time: &u64| *time >= long_ago + THIRTY_DAYS;
    let scrubbed = || host.drives()[0]["scrubbed"].as_u64().filter(is_recent);
    wait_for("the next scrub", scrubbed);
}

#[test]
fn an_evacuation_takes_all_that_is_sound_and_keeps_the_damage() {
    let host = Host::start();
    let (volume, data) = damaged_volume(&host, true);
    host.cli("node restart n1");
    let first = host.drives()[0]["id"].take();
    host.add_node(&[("a.img", "64Mi"), ("b.img", "64Mi")]);
    host.cli(&format!(
        "drive remove n1 {} --evacuate",
        first.as_str().unwrap()
    ));
    assert_ne!(host.volume("v")["drive"], first);
    assert_eq!(
        host.get("/v1/volumes/v/snapshots/s")["damage"],
        one_bad_block()
    );
    host.crash_sidecar();

    let mut client = Initiator::connect(&volume);
    assert_eq!(client.read(BAD, BLOCK), Err(UNRECOVERED_READ_ERROR));
    assert_same(&client.read(0, BAD).unwrap(), &data[..BAD]);
    let rest = &data[BAD + BLOCK..];
    assert_same(&client.read(BAD + BLOCK, rest.len()).unwrap(), rest);
    client.write(BAD, &[7; BLOCK]).unwrap();
    assert_eq!(client.read(BAD, BLOCK).unwrap(), [7; BLOCK]);
}

#[test]
fn a_volume_with_damage_gets_a_second_leg_which_knows_of_it() {
    let (head, other) = (Host::start(), Host::with_node("64Mi"));
    let (_, data) = damaged_volume(&head, true);
    head.cli("node restart n1");
    let mut pair = MirrorPair::new([&head, &other], "v", LegState::Syncing);
    pair.hand_over(&head, &other);
    let mut client = Initiator::connect(&Volume(other.volume("v")));
    assert!(client.read(BAD, BLOCK).is_err());
    assert_same(&client.read(0, BAD).unwrap(), &data[..BAD]);
    assert!(!outcome(&other, &["volume", "scrub", "v"]).0);
}
