//! The names that volumes and snapshots have on an agent. They follow from the object's name alone,
//! so an object that is made again after Kubernetes was lost finds its data.

use std::sync::Arc;

use davit_api::Name;
use davit_resources::NAME_ON_AGENT;
use kube::{Resource, ResourceExt};
use ring::digest::{SHA256, digest};

use crate::runtime::cache::{Cache, Kind};

const LONGEST: usize = 63;
const KEPT: usize = 30;

pub fn on_agent(object: &impl Resource) -> String {
    // A shortened name cannot be turned back, so an object that is rebuilt from a drive carries it.
    let given = object.annotations().get(NAME_ON_AGENT);
    if let Some(name) = given.filter(|it| is_shortened(it)) {
        return name.clone();
    }
    shorten(format!(
        "{}.{}",
        object.name_any(),
        object.namespace().unwrap_or_default()
    ))
}

/// No object's name has an underscore.
pub fn is_shortened(name: &str) -> bool {
    name.len() == LONGEST && name.find('_') == Some(KEPT) && name.parse::<Name>().is_ok()
}

/// A namespace has no dot.
pub fn objects_named<K: Kind>(cache: &Cache<K>, name: &str) -> Vec<Arc<K>> {
    if is_shortened(name) {
        return cache.filter(|object| on_agent(object) == name);
    }
    let object = name
        .rsplit_once('.')
        .and_then(|(name, namespace)| cache.get(namespace, name));
    object.into_iter().collect()
}

fn shorten(name: String) -> String {
    if name.len() <= LONGEST {
        return name;
    }
    let hash = digest(&SHA256, name.as_bytes());
    let digits = hex::encode(&hash.as_ref()[..16]);
    let start: String = name.chars().take(KEPT).collect();
    format!("{start}_{digits}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_as_they_are_on_released_drives() {
        assert_eq!(shorten("v1.davit".to_owned()), "v1.davit");
        let long = shorten(format!("{}.davit", "a".repeat(60)));
        assert_eq!(
            long,
            format!("{}_1d1c2fff29fdff264a31dd89f1569ea6", "a".repeat(30))
        );
        assert!(long.parse::<Name>().is_ok() && is_shortened(&long));
    }
}
