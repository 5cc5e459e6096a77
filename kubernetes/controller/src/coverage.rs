//! Holds that every field of every published kind's spec takes effect, or says why it does not.
//!
//! Each field in the schemas is given several values. It passes if that changes what the controller
//! decides, if it is declined with a condition that names it, or if only a running cluster can show
//! its effect and a test there sets it.

mod accounts;
mod decisions;

use std::collections::BTreeSet;

use davit_resources::crd;
use serde_json::{Value, json};

use accounts::{DECLINED, IN_A_CLUSTER};
use decisions::Specs;

/// Kubernetes' own types, which are passed on whole.
const WHOLE: [&str; 4] = [
    "containerResources",
    "initContainerResources",
    "pvcTemplate.spec",
    "tolerations",
];

struct Field {
    kind: String,
    /// Below `spec`, with `[]` for a list's entry and `*` for a map's.
    steps: Vec<String>,
    schema: Value,
}

impl Field {
    fn path(&self) -> String {
        self.steps.join(".").replace(".[]", "")
    }

    /// Like `StoragePool.qos.iops`.
    fn title(&self) -> String {
        format!("{}.{}", self.kind, self.path())
    }

    fn name(&self) -> &str {
        let mut named = (self.steps.iter()).filter(|it| !["[]", "*"].contains(&it.as_str()));
        named.next_back().unwrap()
    }

    fn values(&self) -> Vec<Value> {
        let given = accounts::values(self.name());
        let mut values = match (given, &self.schema["enum"], self.schema["type"].as_str()) {
            (Some(given), ..) => given,
            (_, all @ Value::Array(_), _) => all.clone(),
            (.., Some("boolean")) => json!([false, true]),
            (.., Some("integer" | "number")) => json!([11, 12]),
            _ => json!(["11", "12"]),
        };
        let values = values.as_array_mut().unwrap().drain(..);
        values.filter(|it| !it.is_null()).collect()
    }

    fn set_to(&self, value: &Value) -> Specs {
        let mut specs = Specs::usual();
        let place = self
            .steps
            .iter()
            .fold(specs.of(&self.kind), |at, step| match step.as_str() {
                "[]" if at.is_array() => &mut at[0],
                "[]" => {
                    *at = json!([null]);
                    &mut at[0]
                }
                "*" => &mut at[decisions::WORKER],
                name => &mut at[name],
            });
        *place = value.clone();
        specs
    }

    fn changes_a_decision(&self) -> bool {
        let served = self.values().into_iter().map(|value| self.set_to(&value));
        let served = served.filter(|specs| specs.unsupported(&self.kind).is_none());
        BTreeSet::from_iter(served.map(|specs| specs.decisions())).len() > 1
    }

    /// Those that make its object's `Supported` false.
    fn declined_values(&self) -> Vec<Value> {
        let is_declined = |value: &Value| {
            let obstacle = self.set_to(value).unsupported(&self.kind);
            let names_it = |message: &str| message.contains(&format!("{}`", self.name()));
            assert!(
                obstacle.iter().all(|it| names_it(&it.message)),
                "{obstacle:?}"
            );
            obstacle.is_some()
        };
        self.values().into_iter().filter(is_declined).collect()
    }
}

fn leaves(kind: &str, steps: &[&str], schema: &Value, all: &mut Vec<Field>) {
    let named = schema["properties"].as_object().into_iter().flatten();
    let unnamed = [
        ("[]", &schema["items"]),
        ("*", &schema["additionalProperties"]),
    ];
    let mut inner: Vec<_> = named.map(|(name, it)| (name.as_str(), it)).collect();
    inner.extend(unnamed.into_iter().filter(|(_, it)| it.is_object()));
    if inner.is_empty() || WHOLE.contains(&steps.join(".").as_str()) {
        return all.push(Field {
            kind: kind.to_owned(),
            steps: steps.iter().map(|it| (*it).to_owned()).collect(),
            schema: schema.clone(),
        });
    }
    for (step, schema) in inner {
        leaves(kind, &[steps, &[step]].concat(), schema, all);
    }
}

fn fields() -> Vec<Field> {
    let (mut kinds, mut all) = (crd::all(), Vec::new());
    kinds.retain(|it| it.0["spec"]["group"] == "storage.simplyblock.io");
    assert_eq!(kinds.len(), 16);
    for kind in kinds {
        leaves(
            kind.kind(),
            &[],
            &kind.schema()["properties"]["spec"],
            &mut all,
        );
    }
    all
}

#[test]
fn every_field_takes_effect_or_is_declined() {
    let mut idle = fields();
    idle.retain(|field| !field.changes_a_decision());
    let idle = BTreeSet::from_iter(idle.iter().map(Field::title));
    let shown = IN_A_CLUSTER.iter().flat_map(|(_, titles)| *titles);
    let declined = DECLINED.iter().map(|(title, _)| title);
    let known = BTreeSet::from_iter(shown.clone().chain(declined).map(|it| (*it).to_owned()));
    assert_eq!(
        Vec::from_iter(idle.difference(&known)),
        [""; 0],
        "these have no effect"
    );
    let stale: Vec<_> = shown.filter(|it| !idle.contains(**it)).collect();
    assert!(stale.is_empty(), "{stale:?} need not be listed");
}

#[test]
fn only_the_known_exceptions_are_declined_and_each_is_named() {
    let found = fields()
        .into_iter()
        .map(|it| (it.title(), json!(it.declined_values()).to_string()));
    let found = BTreeSet::from_iter(found.filter(|(_, values)| values != "[]"));
    let known = DECLINED
        .iter()
        .map(|(title, values)| ((*title).to_owned(), (*values).to_owned()));
    assert_eq!(found, known.collect());
}

#[test]
fn what_only_a_cluster_can_show_is_set_by_a_test_there() {
    let mut unset = Vec::new();
    for (file, titles) in IN_A_CLUSTER {
        let test = std::fs::read_to_string(format!("../../tests/{file}")).unwrap();
        let is_set = |title: &str| {
            let name = title.rsplit('.').next().unwrap();
            test.contains(&format!("\"{name}\"")) || test.contains(&format!("{name}:"))
        };
        unset.extend(
            titles
                .iter()
                .filter(|title| !is_set(title))
                .map(|it| (file, it)),
        );
    }
    assert!(unset.is_empty(), "{unset:?}");
}
