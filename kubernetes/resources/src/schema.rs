//! The rules that the API server checks for us, most of them in CEL.

use davit_policy::volume::SIZE_PATTERN;
pub use davit_policy::volume::UUID_PATTERN as UUID;
use schemars::Schema;
use serde_json::{Value, json};

pub const URL: &str = r"^https?://[a-zA-Z0-9.-]+(:[0-9]{1,5})?(/.*)?$";

pub const NOT_A_SIZE: &str = "not a size; give bytes, or text like 512Mi or 10G";

pub fn require(schema: &mut Schema, rule: &str, message: &str) {
    add(schema, json!({"rule": rule, "message": message}));
}

/// Each of these fields, once it is there, can be neither changed nor removed.
pub fn fixed(fields: &[&str]) -> impl FnMut(&mut Schema) {
    immutable(fields, |new, old| {
        format!("!has({old}) || has({new}) && {new} == {old}")
    })
}

/// These fields cannot be added later either.
pub fn fixed_at_creation(fields: &[&str]) -> impl FnMut(&mut Schema) {
    immutable(fields, |new, old| {
        format!("has({old}) ? has({new}) && {new} == {old} : !has({new})")
    })
}

/// Text that is a size, or blank.
pub fn size(schema: &mut Schema) {
    let rule = format!("self.matches('(?i)^ *({SIZE_PATTERN})? *$')");
    require(schema, &rule, NOT_A_SIZE);
}

fn immutable(fields: &[&str], rule: fn(&str, &str) -> String) -> impl FnMut(&mut Schema) {
    move |schema| {
        for field in fields {
            let rule = rule(&format!("self.{field}"), &format!("oldSelf.{field}"));
            let (path, message) = (format!(".{field}"), "field is immutable");
            let validation = json!({"rule": rule, "fieldPath": path, "message": message});
            add(schema, validation);
        }
    }
}

fn add(schema: &mut Schema, rule: Value) {
    let rules = schema.ensure_object().entry("x-kubernetes-validations");
    if let Value::Array(rules) = rules.or_insert(json!([])) {
        rules.push(rule);
    }
}

/// Reads an object without a spec as one with the default. The spec says `remote = "Self"`.
macro_rules! optional_spec {
    ($spec:ident) => {
        impl Serialize for $spec {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, to)
            }
        }

        impl<'de> Deserialize<'de> for $spec {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                struct Given($spec);
                impl<'de> Deserialize<'de> for Given {
                    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                        $spec::deserialize(from).map(Self)
                    }
                }
                let given = Option::<Given>::deserialize(from)?;
                Ok(given.map(|given| given.0).unwrap_or_default())
            }
        }
    };
}
pub(crate) use optional_spec;
