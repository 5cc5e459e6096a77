//! The bytes of each released format. A fixture never changes; a new format adds its own.

#![allow(clippy::unwrap_used)]

use std::fmt::Debug;

use davit_format::*;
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
    let data = BlobstoreArea {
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
            data: Some(DataArea::Blobstore(data)),
            journal: Some(extent(61, 2)),
        },
        initialised: true,
    };
    assert_golden(label, "v1-label.bin");
}

#[test]
fn label_version_2() {
    let role = Role::DataAndJournal { journal_percent: 3 };
    let label = Label {
        drive: Uuid::from_u128(2),
        node: NODE,
        node_name: "n1".into(),
        cluster: Some(Uuid::from_u128(3)),
        layout: Layout::new(64 * MIB, role)
            .unwrap()
            .grown_to(80 * MIB)
            .unwrap(),
        initialised: true,
    };
    assert_golden(label, "v2-label.bin");
}

/// Epochs count milliseconds once a controller has skipped ahead.
#[test]
fn the_record_of_an_image_holds_the_most_snapshots_of_the_largest_mirror() {
    let mut slot = include_bytes!("fixtures/v1-mirror.bin").to_vec();
    slot.resize(Record::SLOT_SIZE, 0);
    let mut image = store::ImageRecord::new(Record::decode(&slot).unwrap().unwrap().value);
    image.reported_losses = 3;
    let fixture = include_bytes!("fixtures/v2-mirror.bin");
    assert_eq!(image.encode().unwrap(), fixture);
    assert_eq!(store::ImageRecord::decode(fixture), Ok(Some(image.clone())));

    let Record::Volume(volume) = &mut image.record else {
        unreachable!()
    };
    let entry = |number| SnapshotEntry(Uuid::from_u128(number), 1 << 48, 256 << 40);
    volume.mirror.as_mut().unwrap().snapshots = (0..4096).map(entry).collect();
    let bytes = image.encode().unwrap();
    assert_eq!(store::ImageRecord::decode(&bytes), Ok(Some(image)));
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
            slot: 0,
        }],
        allowed_hosts: vec!["nqn.2026-12.internal.davit:client".into()],
        generation: 0,
        origin: None,
        encryption: None,
        access: Access::default(),
        limits: Limits::default(),
        pool: None,
        formatted: false,
        mirror: None,
        replica: Default::default(),
    };
    assert_golden(Record::Volume(volume.clone()), "v1-volume.bin");
    assert_golden(Record::Volume(mirrored(&volume)), "v1-mirror.bin");

    let encryption = Some(Encryption {
        cipher: Cipher::Aes256Xts,
        wrapped_key: "wrapped".into(),
    });
    let snapshot = SnapshotRecord {
        uuid: Uuid::from_u128(5),
        name: "s1".into(),
        volume: uuid,
        volume_name: "v1".into(),
        size: 8 * MIB,
        block_size: 4096,
        created: 1_798_000_001,
        encryption: encryption.clone(),
        epoch: None,
        clone_access: CloneAccess::default(),
    };
    let clone = VolumeRecord {
        generation: 2,
        origin: Some(snapshot.uuid),
        encryption,
        access: Access {
            read_only: true,
            one_host: true,
            host_secret: Some(Secret::Plain("a".into())),
            controller_secret: Some(Secret::Plain("b".into())),
        },
        limits: Limits {
            requests: 1,
            bytes: 2,
            read_bytes: 3,
            write_bytes: 4,
        },
        pool: Some("gold".into()),
        formatted: true,
        ..volume
    };
    let mut orphan = snapshot.clone();
    orphan.clone_access.allowed_hosts = vec!["nqn.2026-01.com.example:h1".into()];
    orphan.clone_access.access.host_secret = Some(Secret::Wrapped {
        key: Uuid::from_u128(9),
        ciphertext: "AAAA".into(),
    });
    assert_golden(Record::Snapshot(orphan), "v1-snapshot-with-access.bin");
    assert_golden(Record::Snapshot(snapshot), "v1-snapshot.bin");
    let record = Box::new(Record::Volume(clone));
    assert_golden(
        Record::Arriving {
            from: Uuid::from_u128(2),
            record,
        },
        "v1-arriving.bin",
    );
    assert_golden(Record::Deleting { uuid }, "v1-deleting.bin");
    assert_golden(
        Record::Departed {
            uuid,
            to: Uuid::from_u128(3),
        },
        "v1-departed.bin",
    );
    assert_golden(Record::Free, "v1-free.bin");
}

fn mirrored(volume: &VolumeRecord) -> VolumeRecord {
    let [drive, node, snapshot, id] = [2, 6, 7, 8].map(Uuid::from_u128);
    let (state, slot, start) = (LegState::Syncing, 2, 62 * MIB);
    VolumeRecord {
        stripe: Stripe { data: 1, parity: 1 },
        epoch: 9,
        legs: vec![volume.legs[0], Leg { node, state, slot }],
        mirror: Some(Mirror {
            secret: Secret::Plain([3; 32]),
            cntlid_range: 4,
            peers: [(node, "192.0.2.1:4420".parse().unwrap())].into(),
            snapshots: vec![SnapshotEntry(snapshot, 5, 8 * MIB)],
            gaps: Vec::new(),
            joining: Some(node),
            loss: 0,
            journal: Some(JournalLocation {
                id,
                pages: 1,
                copies: vec![JournalCopy { drive, start }],
            }),
        }),
        ..volume.clone()
    }
}

#[test]
fn journal_version_1() {
    let page = include_bytes!("fixtures/v1-journal.bin");
    let [journal, boot] = [8, 9].map(Uuid::from_u128);
    let words = (0..WORDS_PER_JOURNAL_PAGE as u64).collect();
    let bitmap = Bitmap { boot, words };
    assert_eq!(bitmap.encode_page(journal, 0), page);
    assert_eq!(Bitmap::decode(journal, page), Some(bitmap));
}
