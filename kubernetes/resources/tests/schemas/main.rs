//! The CRDs against what is committed, what was released and what simplyblock publishes.

mod fields;

use std::fs;
use std::path::Path;

use davit_resources::{StorageNodeOps, StorageNodeSet, StoragePoolSpec, crd};
use fields::{Field, Table, breaks};
use serde_json::{Value, json};

const PUBLISHED: &str = include_str!("../fixtures/published.tsv");
const RELEASED: &str = "tests/fixtures/released.tsv";

fn key(kind: &str, path: &str) -> (String, String) {
    (kind.to_owned(), path.to_owned())
}

#[test]
fn the_committed_crds_are_those_of_the_types() {
    let folder = Path::new("../../deploy/crds");
    for crd in crd::all() {
        let yaml = fs::read_to_string(folder.join(crd.file_name())).unwrap();
        let committed: Value = serde_saphyr::from_str(&yaml).unwrap();
        assert!(
            committed == crd.0,
            "{} is stale; run `cargo run --bin davit-crds deploy/crds`",
            crd.file_name()
        );
    }
}

#[test]
fn no_released_field_is_broken() {
    let (released, ours) = (
        fields::read(&fs::read_to_string(RELEASED).unwrap()),
        fields::ours(),
    );
    assert_eq!(breaks(&released, &ours), [""; 0]);
    if std::env::var_os("DAVIT_RECORD_SCHEMAS").is_some() {
        return fs::write(RELEASED, fields::write(&ours)).unwrap();
    }
    assert!(
        released == ours,
        "the schemas have grown; run this test with DAVIT_RECORD_SCHEMAS=1"
    );
}

#[test]
fn each_kind_of_break_is_seen() {
    let ours = fields::ours();
    let changes: [fn(&mut Field); 9] = [
        |it| it.kind = "string".into(),
        |it| it.required = true,
        |it| it.default = "4".into(),
        |it| it.choices = "a".into(),
        |it| it.pattern = "a".into(),
        |it| it.min = Some(3),
        |it| it.max = Some(9),
        |it| it.immutable = true,
        |it| it.rules = "self > 2".into(),
    ];
    let field = key("ReplicationPolicy", "spec.snapshotRetention");
    for change in changes {
        let mut now = ours.clone();
        change(now.get_mut(&field).unwrap());
        assert_eq!(breaks(&ours, &now).len(), 1, "{:?}", now[&field]);
    }
    let mut fewer = ours.clone();
    fewer.remove(&key("Volume", "spec.pool"));
    assert_eq!(breaks(&ours, &fewer), ["Volume spec.pool is gone"]);
    assert_eq!(
        breaks(&fewer, &ours),
        ["Volume spec.pool is new and required"]
    );
}

/// In our words for the types.
fn published() -> Table {
    let mut table = fields::read(PUBLISHED);
    for field in table.values_mut() {
        field.kind = match field.kind.as_str() {
            "integer" => "int64",
            "duration" => "string",
            core if core.starts_with(char::is_uppercase) => "object",
            other => other,
        }
        .to_owned();
    }
    table
}

#[test]
fn every_published_field_is_ours_but_for_the_known_differences() {
    let (published, ours) = (published(), fields::ours());
    assert_eq!(published.len(), 516);
    for (key @ (kind, path), theirs) in &published {
        let mut expected = theirs.clone();
        match (kind.as_str(), path.as_str()) {
            ("StorageCluster", "spec.vcpuCount") => expected.min = Some(1),
            ("StorageCluster", "spec.maxSubsystemCount") => {
                (expected.min, expected.max) = (Some(1), Some(1024))
            }
            ("StorageNodeOps", "spec.action") => expected.choices += "|replace_drive",
            // The reference says this in prose.
            ("StorageNodeSet", "spec.nodeFailureDomains.*") => expected.min = Some(0),
            _ if path.to_lowercase().ends_with("image") => expected.pattern.clear(),
            _ => {}
        }
        let found = ours.get(key).map(|it| Field {
            rules: String::new(),
            ..it.clone()
        });
        assert_eq!(found, Some(expected), "{kind} {path}");
    }
}

#[test]
fn our_additions_to_specs_are_the_known_ones_and_optional() {
    let (published, ours) = (published(), fields::ours());
    let is_published = |kind: &str, path: &str| published.contains_key(&key(kind, path));
    let core_types = ["pvcTemplate.spec", "Resources", "tolerations[]"];
    let mut added = Vec::new();
    for ((kind, path), field) in &ours {
        let Some((parent, name)) = path.rsplit_once('.') else {
            continue;
        };
        let is_core = core_types.iter().any(|it| parent.ends_with(it));
        if path.starts_with("spec")
            && is_published(kind, parent)
            && !is_published(kind, path)
            && !is_core
        {
            assert!(!field.required, "{kind} {path}");
            added.push(name.trim_end_matches("[]"));
        }
    }
    added.sort();
    added.dedup();
    assert_eq!(
        added,
        [
            "allowedNamespaces",
            "backupID",
            "blockDevices",
            "bucket",
            "deletionPolicy",
            "deviceFiles",
            "drive",
            "hugepages",
            "minLegs",
            "rebuildAfter",
            "region",
            "replicationNamespaces",
            "startingDeadlineSeconds",
            "targetNamespace",
            "terminationPolicy",
            "verifyInterval"
        ]
    );
}

#[test]
fn every_kind_has_conditions_and_columns_that_name_fields() {
    let ours = fields::ours();
    for crd in crd::all() {
        let has = |path: &str| ours.contains_key(&key(crd.kind(), path));
        assert!(has("status.conditions[].reason") && has("status.observedGeneration"));
        let columns = crd.0["spec"]["versions"][0]["additionalPrinterColumns"].as_array();
        assert_eq!(columns.unwrap().is_empty(), crd.kind() == "Task");
        for column in columns.unwrap() {
            let path = column["jsonPath"].as_str().unwrap()[1..]
                .split('[')
                .next()
                .unwrap();
            assert!(
                has(path) || column["name"] == "Age",
                "{} {path}",
                crd.kind()
            );
        }
    }
}

#[test]
fn what_the_api_server_admits_can_be_read() {
    let without_spec: StorageNodeOps = serde_json::from_value(json!({"metadata": {}})).unwrap();
    assert_eq!(without_spec.spec.storage_node_ref, "");

    let spec = json!({"clusterName": "c", "containerResources": {"limits": {"cpu": 2, "memory": "1Gi"}}, "deviceFiles": [{"path": "/a", "size": 8_u64 << 30}]});
    let set: StorageNodeSet =
        serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
    assert_eq!(
        set.spec.container_resources.unwrap().limits.unwrap()["cpu"].0,
        "2"
    );
    assert_eq!(
        set.spec.settings.device_files[0]
            .size
            .as_ref()
            .unwrap()
            .parse()
            .unwrap()
            .0,
        8 << 30
    );

    let pool: StoragePoolSpec =
        serde_json::from_value(json!({"clusterName": "", "storageClassParameters": {}})).unwrap();
    assert_eq!(pool, StoragePoolSpec::default());
}
