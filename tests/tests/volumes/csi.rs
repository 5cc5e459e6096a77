//! The CSI controller service.

use davit_csi::wire::content_source::Kind;
use davit_csi::wire::*;
use davit_tests::{MIB, assert_same, noise, wait_for};
use serde_json::json;
use tonic::Code;

use crate::api::{Object, connect, nqn_of, on_drives, on_host, pool, shell};
use crate::driver::*;

pub fn driver() -> Driver {
    grant_rights();
    Driver::start("controller")
}

#[test]
fn a_volume_moves_between_workers_and_is_written_by_one_at_a_time() {
    let (driver, object) = (driver(), Object::named("Volume", "pvc-moves"));
    let made = driver
        .create(request("pvc-moves", "default", PLAIN))
        .unwrap();
    assert_eq!(
        (made.capacity_bytes, json!(made.volume_id)),
        (GIB, object.status()["handle"].take())
    );
    assert_eq!(
        driver
            .create(request("pvc-moves", "default", PLAIN))
            .as_ref(),
        Ok(&made)
    );
    let larger = CreateVolumeRequest {
        capacity_range: range(2 * GIB),
        ..request("pvc-moves", "default", PLAIN)
    };
    assert_eq!(driver.create(larger), Err(Code::AlreadyExists));
    assert!(connect(&object, &nqn_of("host1")).is_err());

    driver.admit(&made, "host1", writer("")).unwrap();
    let mut first = connect(&object, &nqn_of("host1")).unwrap();
    first.write_durably(0, &noise(1, MIB)).unwrap();
    assert_eq!(
        driver.admit(&made, "host2", writer("")),
        Err(Code::FailedPrecondition)
    );
    assert_eq!(
        driver.admit(&made, "host9", writer("")),
        Err(Code::NotFound)
    );
    assert_eq!(driver.delete(&made), Err(Code::FailedPrecondition));
    driver.unpublish(&made, "host1");
    driver.admit(&made, "host2", writer("")).unwrap();
    assert!(first.write(0, &noise(2, MIB)).is_err());
    driver.unpublish(&made, "host2");

    for worker in ["host1", "host2"] {
        driver
            .admit(
                &made,
                worker,
                capability(None, access::Mode::MultiNodeMultiWriter),
            )
            .unwrap();
    }
    driver.unpublish(&made, "host2");
    assert_eq!(driver.expand(&made, GIB + 1), Ok(2 * GIB));
    assert_eq!(driver.expand(&made, GIB), Ok(2 * GIB));

    // As when its namespace is deleted.
    object.start_deleting();
    object.becomes("InUse");
    // It was expelled with a connection, whose queue it must first be told to drop.
    assert!(connect(&object, &nqn_of("host1")).is_err());
    let mut client = wait_for("host1 to get in", || {
        connect(&object, &nqn_of("host1")).ok()
    });
    assert_same(&client.read(0, MIB).unwrap(), &noise(1, MIB));
    driver.unpublish(&made, "");
    object.becomes("InUse");
    assert_eq!(on_drives("pvc-moves").len(), 1);
    assert_eq!(
        [driver.delete(&made), driver.delete(&made)],
        [Ok(Empty {}); 2]
    );
    assert_eq!((object.get(), on_drives("pvc-moves")), (None, Vec::new()));
}

#[test]
fn a_worker_whose_volume_attachment_is_gone_holds_nothing_up() {
    let (driver, object) = (driver(), Object::named("Volume", "pvc-stale"));
    let made = (driver.create(request("pvc-stale", "default", PLAIN))).unwrap();
    let apply =
        |object: serde_json::Value| shell(&format!("echo '{object}' | kubectl apply --filename -"));
    apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "stale"}, "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "storageClassName": "stale",
            "csi": {"driver": "csi.simplyblock.io", "volumeHandle": made.volume_id},
        }}),
    );
    let attach = |worker: &str| {
        apply(
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": worker}, "spec": {
                "attacher": "csi.simplyblock.io", "nodeName": worker, "source": {"persistentVolumeName": "stale"},
            }}),
        );
        driver.admit(&made, worker, writer("")).map(drop)
    };
    attach("host1").unwrap();
    let mut first = connect(&object, &nqn_of("host1")).unwrap();
    assert_eq!(attach("host2"), Err(Code::FailedPrecondition));
    first.write_durably(0, &noise(1, MIB)).unwrap();

    shell("kubectl delete volumeattachment host1");
    attach("host2").unwrap();
    assert!(first.write(0, &noise(2, MIB)).is_err());
    assert_eq!(driver.delete(&made), Err(Code::FailedPrecondition));
    shell("kubectl delete volumeattachment host2");
    driver.delete(&made).unwrap();
    assert!(on_drives("pvc-stale").is_empty());
    shell("kubectl delete persistentvolume stale");
}

#[test]
fn a_refused_call_leaves_nothing_behind() {
    let (driver, pool) = (
        driver(),
        pool(
            "tight",
            json!({"capacityLimit": "2Gi", "allowedNodes": ["host1"]}),
        ),
    );
    let made = driver
        .create(request("pvc-fits", "tight", &[("max_size", "3Gi")]))
        .unwrap();
    assert!(connect(&Object::named("Volume", "pvc-fits"), &nqn_of("host1")).is_err());
    let too_large = CreateVolumeRequest {
        capacity_range: range(2 * GIB),
        ..request("pvc-over", "tight", &[])
    };
    assert_eq!(driver.create(too_large), Err(Code::ResourceExhausted));
    assert_eq!(
        driver.create(request("pvc-over", "none", &[])),
        Err(Code::FailedPrecondition)
    );
    assert_eq!(
        driver.create(request("pvc-over", "tight", &[("cluster_id", "x")])),
        Err(Code::InvalidArgument)
    );
    assert_eq!(Object::named("Volume", "pvc-over").get(), None);

    assert_eq!(driver.expand(&made, 3 * GIB), Err(Code::OutOfRange));
    assert_eq!(driver.expand(&made, 4 * GIB), Err(Code::OutOfRange));
    assert_eq!(Object::named("Volume", "pvc-fits").ready()["size"], GIB);
    assert_eq!(
        driver.admit(&made, "host2", writer("")),
        Err(Code::FailedPrecondition)
    );
    driver.unpublish(&made, "host2");
    driver.delete(&made).unwrap();
    pool.delete();
}

#[test]
fn the_class_and_the_claim_shape_the_volume() {
    let (driver, id) = (driver(), uuid::Uuid::new_v4());
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": "shaped", "annotations": {
            "simplyblock.io/lvol-id": id, "simplyblock.io/qos-w-mbps": "7",
            "simplyblock.io/qos-rw-iops": "0", "simplyblock.io/qos-r-mbps": "2",
            "simplyblock.io/pod-affinity": "true", "volume.kubernetes.io/selected-node": "host2",
        }},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    shell(&format!("kubectl create --filename - <<<'{claim}'"));
    let class = [
        ("encryption", "True"),
        ("qos_rw_iops", "500"),
        ("qos_w_mbytes", "1"),
        ("qos_r_mbytes", "3"),
        ("compression", "True"),
        ("csi.storage.k8s.io/pvc/name", "shaped"),
        ("csi.storage.k8s.io/pvc/namespace", "davit"),
    ];
    let made = driver
        .create(request("pvc-shaped", "default", &class))
        .unwrap();
    let found = on_host(&json!("host2"), &format!("volume show {id}"));
    assert_eq!(
        json!([
            found["encryption"],
            found["qos"]["iops"],
            found["qos"]["throughput"]["write"],
            found["qos"]["throughput"]["read"]
        ]),
        json!([true, 500, 1_000_000, 2_000_000])
    );
    assert!(
        Object::named("Volume", "pvc-shaped")
            .status()
            .to_string()
            .contains("no effect: compression")
    );
    let report = call(driver.client().controller_get_volume(VolumeRequest {
        volume_id: made.volume_id.clone(),
    }));
    assert!(
        !report
            .unwrap()
            .status
            .unwrap()
            .volume_condition
            .unwrap()
            .abnormal
    );
    let metadata = Object::named("Volume", "pvc-shaped").get().unwrap()["metadata"].take();
    assert_eq!(
        metadata["annotations"]["davit.internal/for-claim"],
        "davit/shaped"
    );
    // A final error would make the provisioner forget the volume.
    shell("kubectl annotate pvc shaped simplyblock.io/qos-rw-iops=many --overwrite");
    let again = driver.create(request("pvc-shaped", "default", &class));
    assert_eq!(again.as_ref(), Ok(&made));
    driver.delete(&made).unwrap();
    shell("kubectl delete pvc shaped");
}

#[test]
fn a_snapshot_is_listed_and_restored_after_its_volume_is_gone() {
    let driver = driver();
    let origin = driver
        .create(request("pvc-origin", "default", PLAIN))
        .unwrap();
    let client = |name, volume| {
        driver.admit(volume, "host1", writer("")).unwrap();
        connect(&Object::named("Volume", name), &nqn_of("host1")).unwrap()
    };
    let mut taken = [1, 2, 3].map(|seed| {
        client("pvc-origin", &origin)
            .write_durably(0, &noise(seed, MIB))
            .unwrap();
        let request = CreateSnapshotRequest {
            source_volume_id: origin.volume_id.clone(),
            name: format!("Snapshot №{seed}"),
        };
        call(driver.client().create_snapshot(request)).unwrap()
    });
    let id = |entry: &SnapshotEntry| SnapshotRequest {
        snapshot_id: entry.snapshot.clone().unwrap().snapshot_id,
    };
    driver.unpublish(&origin, "host1");
    driver.delete(&origin).unwrap();

    let again = CreateSnapshotRequest {
        source_volume_id: origin.volume_id.clone(),
        name: "Snapshot №1".to_owned(),
    };
    assert_eq!(
        call(driver.client().create_snapshot(again)).as_ref(),
        Ok(&taken[0])
    );

    let restore = copy_of(Kind::Snapshot(id(&taken[1])), "pvc-restored", "default");
    let restored = driver.create(restore.clone()).unwrap();
    assert_same(
        &client("pvc-restored", &restored).read(0, MIB).unwrap(),
        &noise(2, MIB),
    );

    let page = |starting_token| {
        let request = ListSnapshotsRequest {
            max_entries: 2,
            starting_token,
            source_volume_id: origin.volume_id.clone(),
            snapshot_id: String::new(),
        };
        call(driver.client().list_snapshots(request)).unwrap()
    };
    let first = page(String::new());
    taken.sort_by_key(|entry| id(entry).snapshot_id);
    assert_eq!(
        [first.entries, page(first.next_token).entries],
        [&taken[..2], &taken[2..]]
    );
    for entry in &taken {
        call(driver.client().delete_snapshot(id(entry))).unwrap();
    }
    assert_eq!(driver.create(restore).as_ref(), Ok(&restored));
    driver.unpublish(&restored, "host1");
    driver.delete(&restored).unwrap();
    assert_eq!(
        (on_drives("pvc"), on_drives("csi")),
        (Vec::new(), Vec::new())
    );
}

#[test]
fn growth_that_waits_for_its_pool_is_not_taken_for_offline_only() {
    let (driver, lost) = (driver(), pool("lost", json!({})));
    let made = driver.create(request("pvc-waits", "lost", &[])).unwrap();
    lost.start_deleting();
    (lost.try_merge(json!({"metadata": {"finalizers": null}}))).unwrap();
    let object = Object::named("Volume", "pvc-waits");
    object.becomes("PoolNotReady");
    assert_eq!(driver.expand(&made, 2 * GIB), Err(Code::Unavailable));
    let again = pool("lost", json!({}));
    assert_eq!(object.ready()["size"], 2 * GIB);
    assert_eq!(driver.expand(&made, 2 * GIB), Ok(2 * GIB));
    driver.delete(&made).unwrap();
    again.delete();
}
