//! The CustomResourceDefinitions, as `deploy/crds` holds them.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::columns::{self, Column};
use crate::*;

const HEADER: &str =
    "# Generated from kubernetes/resources by `cargo run --bin davit-crds deploy/crds`.\n";

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

pub struct Crd(pub Value);

pub fn all() -> Vec<Crd> {
    vec![
        Crd::of::<ControlPlane>().with_optional_spec(),
        Crd::of::<StorageCluster>(),
        Crd::of::<StorageNodeSet>().with_unknown_keys(),
        Crd::of::<StorageNode>()
            .with_unknown_keys()
            .with_lasting_optional_spec()
            .with_guarded_worker(),
        Crd::of::<StorageNodeOps>().with_lasting_optional_spec(),
        Crd::of::<StoragePool>(),
        Crd::of::<Task>(),
        Crd::of::<VolumeMigration>().with_lasting_optional_spec(),
        Crd::of::<StorageBackup>(),
        Crd::of::<BackupPolicy>(),
        Crd::of::<BackupRestore>(),
        Crd::of::<BackupImport>(),
        Crd::of::<ReplicationPair>().with_lasting_optional_spec(),
        Crd::of::<ReplicationPolicy>().with_optional_spec(),
        Crd::of::<ReplicationSlot>().with_lasting_optional_spec(),
        Crd::of::<ReplicationOps>().with_lasting_optional_spec(),
        Crd::of::<Volume>(),
        Crd::of::<Snapshot>(),
    ]
}

impl Crd {
    pub fn kind(&self) -> &str {
        self.0["spec"]["names"]["kind"].as_str().unwrap_or_default()
    }

    pub fn schema(&self) -> &Value {
        &self.0["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    }

    pub fn file_name(&self) -> String {
        let name = self.0["metadata"]["name"].as_str();
        format!("{}.yaml", name.unwrap_or_default())
    }

    pub fn to_yaml(&self) -> Result<String, impl std::error::Error + use<>> {
        serde_saphyr::to_string(&self.0).map(|yaml| format!("{HEADER}{yaml}"))
    }

    fn of<K: CustomResourceExt>() -> Self {
        let mut crd = Self(json!(K::crd()));
        let schema = crd.schema_mut();
        tidy(schema);
        let conditions = &mut schema["properties"]["status"]["properties"]["conditions"];
        conditions["x-kubernetes-list-type"] = json!("map");
        conditions["x-kubernetes-list-map-keys"] = json!(["type"]);
        let columns = columns::of(crd.kind());
        let columns: Vec<_> = columns.iter().map(|it| crd.column(it)).collect();
        crd.0["spec"]["versions"][0]["additionalPrinterColumns"] = json!(columns);
        crd
    }

    fn with_optional_spec(mut self) -> Self {
        if let Some(schema) = self.schema_mut().as_object_mut() {
            schema.remove("required");
        }
        self
    }

    /// A misspelt key that was dropped would leave a choice of drives wider than it was meant. The
    /// webhook refuses such keys, and the controller waits while there is one.
    fn with_unknown_keys(mut self) -> Self {
        let schema = self.schema_mut();
        schema[KEEP_UNKNOWN] = json!(true);
        keep_unknown(&mut schema["properties"]["spec"]);
        self
    }

    /// Taking the spec away and putting another in its place would get round its fixed fields.
    fn with_lasting_optional_spec(mut self) -> Self {
        self.schema_mut()["x-kubernetes-validations"] = json!([{
            "rule": "!has(oldSelf.spec) || has(self.spec)",
            "message": "spec has immutable fields and cannot be removed",
        }]);
        self.with_optional_spec()
    }

    /// A rule cannot tell who writes, but only the controller writes a status.
    fn with_guarded_worker(mut self) -> Self {
        if let Value::Array(rules) = &mut self.schema_mut()["x-kubernetes-validations"] {
            rules.push(json!({
                "rule": "!has(oldSelf.spec) || !has(self.spec) || \
                         self.spec.workerNode == oldSelf.spec.workerNode || \
                         has(oldSelf.status) && has(oldSelf.status.transfer) && \
                         self.spec.workerNode == oldSelf.status.transfer.to",
                "fieldPath": ".spec.workerNode",
                "message": "field is immutable, except to a migrate operation",
            }));
        }
        self
    }

    fn schema_mut(&mut self) -> &mut Value {
        &mut self.0["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    }

    fn column(&self, &Column(name, path, wide): &Column) -> Value {
        let field = self.schema().pointer(&path.replace('.', "/properties/"));
        let kind = match field.and_then(|field| field["type"].as_str()) {
            None if path.ends_with("Timestamp") => "date",
            kind => kind.unwrap_or("string"),
        };
        json!({"name": name, "type": kind, "jsonPath": path, "priority": u8::from(wide)})
    }
}

fn keep_unknown(schema: &mut Value) {
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(keep_unknown);
        schema[KEEP_UNKNOWN] = json!(true);
    }
    for key in ["items", "additionalProperties"] {
        schema.get_mut(key).into_iter().for_each(keep_unknown);
    }
}

/// The API server drops a null only where the field is not nullable, and `has()` counts on that.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.remove("nullable");
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    for (key, inner) in schema {
        match (key.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}
