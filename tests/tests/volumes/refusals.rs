//! What the API server admits and refuses, for every field that simplyblock publishes.
//! These objects name nothing that exists, so no controller acts on them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{NoController, Object};

const PUBLISHED: &str = include_str!("../../../kubernetes/resources/tests/fixtures/published.tsv");

#[derive(Clone, Copy)]
struct Row(&'static str);

impl Row {
    fn of_specs() -> impl Iterator<Item = Self> {
        let rows = PUBLISHED.lines().skip(2).map(Self);
        rows.filter(|row| row.cell("path").starts_with("spec"))
    }

    fn cell(self, heading: &str) -> &'static str {
        let headings = PUBLISHED.lines().nth(1).unwrap().split('\t');
        let mut cells = headings.zip(self.0.split('\t'));
        cells.find(|(it, _)| *it == heading).unwrap().1
    }

    fn pointer(self) -> String {
        format!(
            "/{}",
            self.cell("path")
                .replace("[]", ".0")
                .replace('*', "a0")
                .replace('.', "/")
        )
    }

    /// Valid values. The first is never the default.
    fn sample(self, which: usize) -> Value {
        let choices: Vec<_> = self.cell("enum").split('|').collect();
        match (self.cell("type"), self.cell("pattern")) {
            _ if choices.len() > 1 => {
                json!(choices[usize::from(self.cell("default").contains(choices[0])) ^ which])
            }
            ("array", _) => json!([null]),
            ("PersistentVolumeClaimSpec", _) => {
                json!({"resources": {"requests": {"storage": format!("{which}Gi")}}})
            }
            ("ResourceRequirements", _) => json!({"limits": {"cpu": which + 1, "memory": "1Gi"}}),
            ("Toleration", _) => json!({"key": format!("k{which}"), "operator": "Exists"}),
            ("object" | "map", _) => json!({}),
            ("boolean", _) => json!(which == 0),
            ("int32" | "integer", _) => json!(11 + which),
            ("number", _) => json!([0.5, 1.5][which]),
            ("duration", _) => json!(["90s", "1h30m"][which]),
            (_, pattern) if pattern.contains("quay") => {
                json!(format!("docker.io/simplyblock/a:{which}"))
            }
            (_, pattern) if pattern.contains("http") => json!(format!("https://192.0.2.1/{which}")),
            (_, pattern) if pattern.contains("],") => json!(format!("15m,4 1d,{which}")),
            (_, pattern) if pattern.contains("mhdw") => json!(["7d", "2w"][which]),
            (_, pattern) if pattern.contains("GiB") => json!(["4G", "512MiB"][which]),
            _ if self.0.contains("Size\t") || self.0.contains("Limit") => {
                json!(["20G", " 1.5 tib"][which])
            }
            _ => json!(format!("a{which}")),
        }
    }

    fn bad_values(self) -> Vec<Value> {
        let bound = |heading| self.cell(heading).parse::<i64>().ok();
        let (min, max) = match self.cell("path") {
            "spec.vcpuCount" => (Some(1), None),
            "spec.maxSubsystemCount" => (Some(1), Some(1024)),
            "spec.nodeFailureDomains.*" => (Some(0), None),
            _ => (bound("min"), bound("max")),
        };
        let names = |count| (0..count).map(|it| format!("a{it}"));
        let beyond = min.map(|it| it - 1).into_iter().chain(max.map(|it| it + 1));
        let mut bad: Vec<_> = beyond
            .map(|count| match self.cell("type") {
                "string" => json!(""),
                "array" => names(count).collect(),
                "map" => names(count).map(|name| (name, json!({}))).collect(),
                _ => json!(count),
            })
            .collect();
        let is_patterned =
            !self.cell("pattern").is_empty() && !self.cell("pattern").contains("quay");
        bad.extend((is_patterned || !self.cell("enum").is_empty()).then(|| json!("!")));
        bad
    }
}

/// A null takes the field away.
fn with(object: &Value, pointer: &str, value: Value) -> Value {
    let mut object = object.clone();
    let (parent, name) = pointer.rsplit_once('/').unwrap();
    match object.pointer_mut(parent).unwrap() {
        Value::Array(items) => items[0] = value,
        Value::Object(fields) if value.is_null() => drop(fields.remove(name)),
        fields => fields[name] = value,
    }
    object
}

#[track_caller]
fn assert_refused(outcome: Result<Value, String>, naming: &str) {
    let refusal = outcome.expect_err(naming);
    assert!(refusal.contains(naming), "not for {naming}: {refusal}");
}

#[test]
fn every_published_field_is_kept_and_each_of_its_rules_holds() {
    let _alone = NoController::now();
    let kinds: BTreeSet<_> = Row::of_specs().map(|row| row.cell("kind")).collect();
    let (mut fixed, mut invalid) = (0, 0);
    for kind in &kinds {
        let rows: Vec<_> = Row::of_specs()
            .filter(|row| row.cell("kind") == *kind)
            .collect();
        let full = rows.iter().fold(json!({}), |full, row| {
            with(&full, &row.pointer(), row.sample(0))
        });
        let (object, other) = (Object::named(kind, "full"), Object::named(kind, "other"));
        let stored = object.try_create(full["spec"].clone(), false).unwrap();
        assert_eq!(stored["spec"], full["spec"]);
        for row in rows {
            let (pointer, path) = (row.pointer(), row.cell("path"));
            let name = path.trim_end_matches(".*").rsplit('.').next().unwrap();
            let create =
                |value| other.try_create(with(&full, &pointer, value)["spec"].take(), true);
            let update = |value| object.try_replace(&with(&stored, &pointer, value));
            let is_leaf = !["object", "map", "array"].contains(&row.cell("type"));
            let is_fixed = !row.cell("immutable").is_empty();
            if is_leaf && is_fixed {
                assert_refused(update(row.sample(1)), "immutable");
                fixed += 1;
            } else if is_leaf && path != "spec.workerNodes[]" {
                assert_eq!(
                    update(row.sample(1)).unwrap().pointer(&pointer),
                    Some(&row.sample(1))
                );
            }
            match row.cell("required") {
                "yes" => assert_refused(create(Value::Null), &format!("{name}: Required")),
                "no" if path != "spec.workerNodes" => {
                    let stored_default = serde_json::from_str::<Value>(row.cell("default")).ok();
                    let made = create(Value::Null).unwrap();
                    let found = made.pointer(&pointer).map(|it| {
                        if it.is_object() {
                            json!({})
                        } else {
                            it.clone()
                        }
                    });
                    assert_eq!(found, stored_default, "{kind} {path}");
                    if is_fixed {
                        assert_refused(update(Value::Null), "immutable");
                    }
                }
                _ => {}
            }
            for value in row.bad_values() {
                assert_refused(create(value), name);
                invalid += 1;
            }
        }
        object.delete();
    }
    assert_eq!((kinds.len(), fixed, invalid), (16, 51, 30));
}

#[test]
fn rules_that_the_table_lacks_hold_too() {
    let _alone = NoController::now();
    let create = |kind, spec| Object::named(kind, "other").try_create(spec, true);
    for bad in ["big", "-1G", "1,5G", "10 X", "1e3"] {
        for field in ["capacityLimit", "logicalVolumeMaxSize"] {
            assert_refused(
                create("StoragePool", json!({"clusterName": "a", field: bad})),
                "not a size",
            );
        }
        assert_refused(
            create(
                "StorageCluster",
                json!({"vcpuCount": 1, "maxSubsystemCount": 1, "maxHugePagesSize": bad}),
            ),
            "not a size",
        );
        assert_refused(
            create("Volume", json!({"pool": "a", "size": bad})),
            "spec.size",
        );
        assert_refused(
            create(
                "StorageNodeSet",
                json!({"clusterName": "a", "deviceFiles": [{"path": "/a", "size": bad}]}),
            ),
            "size",
        );
    }
    assert_refused(
        create("Volume", json!({"pool": "a", "size": -1})),
        "spec.size",
    );
    assert_refused(
        create(
            "Volume",
            json!({"pool": "a", "size": 1, "uuid": "0".repeat(32)}),
        ),
        "spec.uuid",
    );
    assert_refused(
        create(
            "Volume",
            json!({"pool": "a", "size": 1, "from": {"volume": "a", "snapshot": "b"}}),
        ),
        "spec.from",
    );
    assert_refused(
        create(
            "StorageNodeSet",
            json!({"clusterName": "a", "workerNodes": ["a", "a"]}),
        ),
        "Duplicate",
    );
    for workers in [json!(null), json!(["a"])] {
        let spec = json!({"clusterName": "a", "workerNodes": workers, "nodeConfigs": {"b": {}}});
        assert_refused(create("StorageNodeSet", spec), "must be in workerNodes");
    }

    let node = Object::create(
        "StorageNode",
        "late",
        json!({"storageNodeSetRef": "a", "workerNode": "a"}),
    );
    node.change(json!({"nodeIndex": 1}));
    assert_refused(node.try_merge(json!({"spec": null})), "cannot be removed");
    node.delete();

    let volume = Object::create(
        "Volume",
        "fixed",
        json!({"pool": "a", "size": 8_u64 << 30, "content": "Formatting"}),
    );
    for spec in [
        json!({"pool": "b"}),
        json!({"encryption": true}),
        json!({"from": {"volume": "a"}}),
        json!({"uuid": uuid::Uuid::max()}),
    ] {
        assert_refused(volume.try_merge(json!({"spec": spec})), "immutable");
    }
    volume.change(json!({"content": "Used"}));
    for content in [json!("New"), json!("Formatting"), json!(null)] {
        assert_refused(
            volume.try_merge(json!({"spec": {"content": content}})),
            "taken back",
        );
    }
    volume.delete();
}
