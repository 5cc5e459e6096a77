//! The bytes of each released format. A fixture never changes; a new format adds its own.

#![allow(clippy::unwrap_used)]

use std::fmt::Debug;

use davit_format::{
    DataArea, Extent, Label, Layout, Leg, LegState, Record, Slotted, Stored, Stripe, VolumeRecord,
};
use uuid::Uuid;

const MIB: u64 = 1 << 20;
const NODE: Uuid = Uuid::from_u128(1);

/// A fixture is write number 5 of a value, without the zeros that fill its slot.
#[track_caller]
fn assert_golden<T: Slotted + PartialEq + Debug>(value: T, name: &str) {
    let path = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    let mut slot = std::fs::read(path).unwrap();
    slot.resize(T::SLOT_SIZE, 0);
    let written = value.encode(5).unwrap();
    assert_eq!(
        (written.offset, &written.bytes),
        (T::SLOT_SIZE as u64, &slot)
    );
    assert_eq!(T::decode(&slot), Ok(Some(Stored { value, sequence: 5 })));
}

#[test]
fn label_version_1() {
    let extent = |start, length| Extent {
        start: start * MIB,
        length: length * MIB,
    };
    let data = DataArea {
        partition: extent(1, 60),
        records: extent(2, 4),
        blobstore: extent(6, 55),
        metadata_pages: 560,
    };
    let label = Label {
        drive: Uuid::from_u128(2),
        node: NODE,
        node_name: "n1".into(),
        cluster: Some(Uuid::from_u128(3)),
        layout: Layout {
            data: Some(data),
            journal: Some(extent(61, 2)),
        },
        initialised: true,
    };
    assert_golden(label, "v1-label.bin");
}

#[test]
fn records_version_1() {
    let uuid = Uuid::from_u128(4);
    let volume = VolumeRecord {
        uuid,
        name: "v1".into(),
        nqn: format!("nqn.2026-12.internal.davit:{uuid}"),
        serial: "0".repeat(20),
        nsid: 1,
        size: 8 * MIB,
        block_size: 4096,
        created: 1_798_000_000,
        stripe: Stripe::SINGLE,
        epoch: 1,
        head: NODE,
        legs: vec![Leg {
            node: NODE,
            state: LegState::InSync,
        }],
        allowed_hosts: vec!["nqn.2026-12.internal.davit:client".into()],
    };
    assert_golden(Record::Volume(volume), "v1-volume.bin");
    assert_golden(Record::Deleting { uuid }, "v1-deleting.bin");
    assert_golden(Record::Free, "v1-free.bin");
}
