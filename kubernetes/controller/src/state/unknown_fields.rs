//! Keys of a set or node that its schema does not know. Any of them may have been meant to narrow
//! the choice of drives, so the API server keeps them, and no drive is taken while there is one.

use std::sync::LazyLock;

use davit_policy::{Cause, Reason};
use davit_resources::crd::{self, Crd};
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, ResourceExt};
use serde_json::Value;

use crate::runtime::{Kind, Result};
use crate::state::Context;

static CRDS: LazyLock<Vec<Crd>> = LazyLock::new(crd::all);

/// Their paths, like `spec.nodeConfigs.worker1.pcieAlowList`.
pub fn unknown_keys(kind: &str, object: &Value) -> Vec<String> {
    let mut found = Vec::new();
    let schemas = CRDS.iter().filter(|it| it.kind() == kind).map(Crd::schema);
    for schema in schemas {
        for (key, value) in object.as_object().into_iter().flatten() {
            match key.as_str() {
                "apiVersion" | "kind" | "metadata" | "status" => {}
                "spec" => collect(&schema["properties"][key], value, key, &mut found),
                _ => found.push(key.clone()),
            }
        }
    }
    found
}

fn collect(schema: &Value, value: &Value, path: &str, found: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect(&schema["items"], item, &format!("{path}[{index}]"), found);
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        match (schema["properties"].get(key)).or(schema.get("additionalProperties")) {
            Some(schema) => collect(schema, inner, &path, found),
            None => found.push(path),
        }
    }
}

pub fn complaint(kind: &str, keys: &[String]) -> Option<String> {
    (!keys.is_empty()).then(|| {
        let keys = keys.join("`, `");
        format!("a {kind} has no field `{keys}`; correct or remove it")
    })
}

/// Reads the object again, since the cache holds only the keys that it knows.
pub async fn check<K: Kind>(context: &Context, cached: &K) -> Result<Option<Cause>> {
    let api = Api::<DynamicObject>::namespaced_with(
        context.client.clone(),
        &cached.namespace().unwrap_or_default(),
        &ApiResource::erase::<K>(&()),
    );
    let (stored, kind) = (api.get(&cached.name_any()).await?, K::kind(&()));
    if (stored.uid(), stored.metadata.generation) != (cached.uid(), cached.meta().generation) {
        return Ok(Some(outdated()));
    }
    let message = complaint(&kind, &unknown_keys(&kind, &stored.data));
    Ok(message.map(|text| Reason::UnknownField.because(text)))
}

pub fn outdated() -> Cause {
    Reason::Waiting.because("its settings have just changed")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_keys_are_found_at_every_depth_and_the_keys_of_maps_are_free() {
        let set = json!({
            "metadata": {"name": "s"},
            "deviceNames": ["nvme0n1"],
            "spec": {
                "clusterName": "c",
                "pcieAlowList": [],
                "containerResources": {"limits": {"cpu": 1}, "pcieModel": "M"},
                "deviceFiles": [{"path": "/a"}, {"path": "/b", "sise": 1}],
                "nodeConfigs": {"w": {"pcieModel": "M", "pcieDenylist": []}},
                "nodeFailureDomains": {"w": 1},
            },
        });
        let mut found = unknown_keys("StorageNodeSet", &set);
        found.sort();
        let expected = [
            "deviceNames",
            "spec.containerResources.pcieModel",
            "spec.deviceFiles[1].sise",
            "spec.nodeConfigs.w.pcieDenylist",
            "spec.pcieAlowList",
        ];
        assert_eq!(found, expected);
    }
}
