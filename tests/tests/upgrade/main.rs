//! The last release is upgraded to these programs by the steps in `CHANGELOG.md`, under verified
//! I/O. It needs `scripts/setup release`, and runs inside `scripts/cluster exec` on a cluster of
//! four hosts that is `--bare` and `--release`.

#![cfg(test)]

mod cluster;
mod lone_host;

use serde_json::Value;

/// These fields of each object, by the object's `key`. Each field must be set in some object, so
/// that a misspelt name cannot compare equal.
#[track_caller]
fn select(objects: &[Value], key: &str, fields: &[&str]) -> Value {
    let field = |object: &Value, pointer: &str| object.pointer(pointer).cloned();
    for pointer in fields {
        let is_set = |it| field(it, pointer).is_some_and(|it| !it.is_null());
        assert!(objects.iter().any(is_set), "no {pointer} in {objects:#?}");
    }
    let entry = |object| {
        let values = fields.iter().map(|pointer| {
            let value = field(object, pointer).unwrap_or_default();
            ((*pointer).to_owned(), value)
        });
        let name = field(object, key).unwrap();
        (name.as_str().unwrap().to_owned(), values.collect::<Value>())
    };
    objects.iter().map(entry).collect()
}

/// Whatever `select` gave before must still be there, unchanged. New objects may have joined it.
#[track_caller]
fn assert_kept(before: &[Value], now: &[Value]) {
    for (before, now) in before.iter().zip(now) {
        for (name, fields) in before.as_object().unwrap() {
            assert_eq!(now[name], *fields, "{name}");
        }
    }
}
