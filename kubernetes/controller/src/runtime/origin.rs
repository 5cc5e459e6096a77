//! What an object keeps in annotations, so that a copy that is restored without its UID and status,
//! as by Velero, does not do its work again.

use kube::{Resource, ResourceExt};
use serde_json::{Map, json};
use uuid::Uuid;

use crate::runtime::cache::{Cache, Kind};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;

/// `NAME/UID` of the object as it was first seen. A copy under another name is a new request.
const ORIGIN: &str = "davit.internal/origin";
const RESTORED_BY_VELERO: &str = "velero.io/restore-name";

fn recorded(object: &impl Resource) -> Option<Uuid> {
    let (name, uid) = object.annotations().get(ORIGIN)?.split_once('/')?;
    uid.parse().ok().filter(|_| name == object.name_any())
}

/// The UID that it had first. It is nil for a copy that was saved before it had the annotation.
pub fn uid(object: &impl Resource) -> String {
    recorded(object).map_or_else(|| object.uid().unwrap_or_default(), |it| it.to_string())
}

pub fn is_restored(object: &impl Resource) -> bool {
    Some(uid(object)) != object.uid() && recorded(object).is_some()
}

pub fn is_unknown(object: &impl Resource) -> bool {
    recorded(object) == Some(Uuid::nil())
}

/// An annotation that [`keep`] has written for this object.
pub fn note<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    recorded(object).and(object.annotations().get(key).map(String::as_str))
}

/// Writes the origin and `notes`, unless the object is deleted. A note that is `None` stays as it is.
pub async fn keep<K: Kind>(
    cache: &Cache<K>,
    object: &K,
    has_status: bool,
    notes: &[(&str, Option<&str>)],
) -> Result<K, Error> {
    match changes(object, has_status, notes) {
        changes if changes.is_empty() || is_deleted(object) => Ok(object.clone()),
        changes => {
            let patch = json!({"metadata": {"annotations": changes}});
            cache.merge(object, patch).await
        }
    }
}

fn changes(
    object: &impl Resource,
    has_status: bool,
    notes: &[(&str, Option<&str>)],
) -> Map<String, serde_json::Value> {
    let is_old_copy = !has_status
        && object.labels().contains_key(RESTORED_BY_VELERO)
        && !object.annotations().contains_key(ORIGIN);
    let first = match is_old_copy {
        true => Uuid::nil().to_string(),
        false => uid(object),
    };
    let origin = format!("{}/{first}", object.name_any());
    let notes = (notes.iter()).map(|(key, value)| (*key, value.or(note(object, key))));
    (notes.chain([(ORIGIN, Some(&*origin))]))
        .filter(|(key, value)| object.annotations().get(*key).map(String::as_str) != *value)
        .map(|(key, value)| (key.to_owned(), json!(value)))
        .collect()
}

#[cfg(test)]
mod tests {
    use davit_resources::StorageBackup;
    use serde_json::{Value, from_value};

    use super::*;

    const FIRST: &str = "00000000-0000-4000-8000-000000000001";
    const LATER: &str = "00000000-0000-4000-8000-000000000002";

    fn object(name: &str, uid: &str, annotations: &Value, labels: Value) -> StorageBackup {
        let metadata =
            json!({"name": name, "uid": uid, "annotations": annotations, "labels": labels});
        from_value(json!({"metadata": metadata, "spec": {"clusterName": "c"}})).unwrap()
    }

    #[test]
    fn a_copy_under_the_same_name_is_restored_and_one_under_another_is_new() {
        let new = object("b", FIRST, &json!({}), json!({}));
        let saved = json!(changes(&new, false, &[("id", Some("7"))]));
        assert_eq!(
            saved,
            json!({"davit.internal/origin": format!("b/{FIRST}"), "id": "7"})
        );
        assert!(!is_restored(&object("b", FIRST, &saved, json!({}))));

        let restored = object("b", LATER, &saved, json!({}));
        assert!(is_restored(&restored) && uid(&restored) == FIRST);
        assert_eq!(note(&restored, "id"), Some("7"));
        assert!(changes(&restored, false, &[("id", None)]).is_empty());

        let renamed = object("c", LATER, &saved, json!({RESTORED_BY_VELERO: "r"}));
        assert!(!is_restored(&renamed) && note(&renamed, "id").is_none());
        assert_eq!(
            json!(changes(&renamed, false, &[("id", None)])),
            json!({ORIGIN: format!("c/{LATER}"), "id": null})
        );
    }

    #[test]
    fn a_copy_from_before_the_annotation_is_known_by_veleros_label() {
        let copy = object("b", LATER, &json!({}), json!({RESTORED_BY_VELERO: "r"}));
        for has_status in [false, true] {
            let annotations = json!(changes(&copy, has_status, &[]));
            let kept = object("b", LATER, &annotations, json!({}));
            assert_eq!([is_restored(&kept), is_unknown(&kept)], [!has_status; 2]);
        }
    }
}
