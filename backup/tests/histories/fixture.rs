//! A bucket of each format, which every later release must restore, add to and delete from.
//!
//! Each has a backup, a compressed child of it, and an unfinished one. In format 2 the first backup
//! has lost a chunk, which is marked.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_api::backup::BackupStatus;
use davit_backup::Bucket;
use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use uuid::Uuid;

use crate::snapshot::{Content, Snapshot, restore};
use crate::store::Server;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const IDS: [Uuid; 3] = [
    Uuid::from_u128(11),
    Uuid::from_u128(12),
    Uuid::from_u128(13),
];

fn snapshots() -> [Snapshot; 3] {
    let first = Content::from([(0, 1), (1024, 2)]);
    let second = Content::from([(0, 1), (2048, 3)]);
    let third = Content::from([(0, 1), (1, 4), (2048, 3)]);
    [(1, first), (2, second), (3, third)].map(|(number, chunks)| Snapshot {
        number,
        chunks,
        ..Snapshot::default()
    })
}

/// The file has each object packed with zstd, in hexadecimal, by its key.
async fn load(format: u32) -> (Arc<InMemory>, Bucket) {
    let text = std::fs::read_to_string(format!("{FIXTURES}/bucket-v{format}.json")).unwrap();
    let server = Server::default();
    let objects = server.objects.clone();
    for (key, packed) in serde_json::from_str::<BTreeMap<String, String>>(&text).unwrap() {
        let content = zstd::decode_all(&hex::decode(packed).unwrap()[..]).unwrap();
        objects.put(&key.into(), content.into()).await.unwrap();
    }
    (objects, server.line().bucket())
}

#[tokio::test]
async fn format_1_is_restored_resumed_and_deleted() {
    let ((objects, bucket), snapshots) = (load(1).await, snapshots());
    let listed = bucket.backups(None, false, None).await.unwrap();
    let facts = listed
        .iter()
        .map(|it| (it.id, it.parent, it.created, it.size >> 20, it.used >> 20));
    let expected = [
        (IDS[0], None, 60, 2050, 2),
        (IDS[1], Some(IDS[0]), 120, 2051, 2),
    ];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    assert_eq!(
        (&*listed[0].volume, &*listed[0].labels["claim"]),
        ("v1", "data")
    );
    let first = bucket.open(IDS[0]).await.unwrap();
    assert_eq!(first.metadata().wrapped_keys, ["wrapped"]);

    let (request, on_progress) = (snapshots[2].request(Some(IDS[2])), |_| Ok(()));
    let resumed = bucket
        .back_up(&request, &snapshots[2], &on_progress)
        .await
        .unwrap();
    assert!(resumed.sent < 1000, "it has all its chunks already");
    for (id, snapshot) in IDS.into_iter().zip(snapshots) {
        assert_eq!(restore(&bucket, id).await.unwrap(), snapshot.chunks);
        bucket.delete(id).await.unwrap();
    }
    assert!(objects.list(None).try_next().await.unwrap().is_none());
}

#[tokio::test]
async fn format_2_is_restored_resumed_and_deleted() {
    let ((objects, bucket), snapshots) = (load(2).await, snapshots());
    let listed = bucket.backups(None, false, None).await.unwrap();
    let facts = listed.iter().map(|it| (it.id, it.status, it.parent));
    let expected = [
        (IDS[0], BackupStatus::Damaged, None),
        (IDS[1], BackupStatus::Complete, Some(IDS[0])),
    ];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    assert!(listed[0].created > listed[1].created, "its clock ran ahead");

    let (request, on_progress) = (snapshots[2].request(Some(IDS[2])), |_| Ok(()));
    let resumed = bucket.back_up(&request, &snapshots[2], &on_progress).await;
    assert!(resumed.unwrap().sent < 1000, "it has its chunks already");
    bucket.delete(IDS[0]).await.unwrap();
    for (id, snapshot) in IDS.into_iter().zip(snapshots).skip(1) {
        assert_eq!(restore(&bucket, id).await.unwrap(), snapshot.chunks);
        bucket.delete(id).await.unwrap();
    }
    assert!(objects.list(None).try_next().await.unwrap().is_none());
}

#[tokio::test]
async fn a_chunk_of_format_1_is_shared_only_if_it_is_whole() {
    let ((objects, bucket), [_, second, _]) = (load(1).await, snapshots());
    let all: Vec<_> = objects.list(None).try_collect().await.unwrap();
    let is_compressed_chunk = |key: &str| key.contains(".9ed3b916");
    let chunk = (all.iter()).find(|it| is_compressed_chunk(it.location.as_ref()));
    let chunk = &chunk.unwrap().location;
    objects.put(chunk, "DVB".into()).await.unwrap();
    let (request, on_progress) = (second.request(None), |_| Ok(()));
    let made = bucket
        .back_up(&request, &second, &on_progress)
        .await
        .unwrap();
    assert_eq!((made.parent, made.sent >> 20), (Some(IDS[1]), 1));
    assert_eq!(restore(&bucket, made.id).await.unwrap(), second.chunks);
}

async fn replace_done(objects: &InMemory, id: Uuid, content: String) {
    let all: Vec<_> = objects.list(None).try_collect().await.unwrap();
    let is_done = |key: &str| key.contains(&format!("/{id}.")) && key.ends_with(".done");
    let key = all.into_iter().find(|it| is_done(it.location.as_ref()));
    objects
        .put(&key.unwrap().location, content.into())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_later_format_is_refused_and_loses_no_object() {
    let (objects, bucket) = load(1).await;
    let line = r#"{"format":3}"#;
    let checksum = hex::encode(ring::digest::digest(&ring::digest::SHA256, line.as_bytes()));
    replace_done(&objects, IDS[1], format!("{line}\n{checksum}\n")).await;
    let before: Vec<_> = objects.list(None).try_collect().await.unwrap();
    let listed = bucket.backups(None, false, None).await.unwrap();
    assert_eq!(
        (listed[0].id, listed[0].status),
        (IDS[1], BackupStatus::Unreadable)
    );
    let restored = restore(&bucket, IDS[1]).await.map(drop);
    for outcome in [
        restored,
        bucket.delete(IDS[1]).await,
        bucket.delete(IDS[0]).await,
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(".done has format 3"), "{message}");
    }
    for object in before {
        objects.head(&object.location).await.unwrap();
    }
}

#[tokio::test]
async fn a_damaged_backup_keeps_its_objects_until_it_is_deleted_itself() {
    let (objects, bucket) = load(1).await;
    bucket.delete(IDS[2]).await.unwrap();
    replace_done(&objects, IDS[1], "noise".to_owned()).await;
    let count = async || {
        objects
            .list(None)
            .try_collect::<Vec<_>>()
            .await
            .unwrap()
            .len()
    };
    let before = count().await;
    let deleted = bucket.delete(IDS[0]).await;
    let advice = format!("delete backup {} too", IDS[1]);
    assert!(deleted.unwrap_err().to_string().ends_with(&advice));
    let pending = bucket.backups(None, true, None).await.unwrap();
    assert_eq!(
        (pending[0].id, pending[0].status),
        (IDS[0], BackupStatus::Deleting)
    );
    assert_eq!(count().await, before + 1);
    bucket.delete(IDS[1]).await.unwrap();
    assert_eq!(count().await, 0);
}
