//! A claim's annotations that pin its volume to a node, and those that say what came of the pin.

use std::collections::BTreeMap;

const PIN: &str = "simplyblock.io/selected-storage-node";
const OLDER: [&str; 2] = ["simplyblock.io/host-id", "simplybk/host-id"];
pub const APPLIED: &str = "simplyblock.io/selected-storage-node-applied";
pub const REJECTED: &str = "simplyblock.io/selected-storage-node-rejected";

/// The first spelling that is there counts.
pub fn of(annotations: &BTreeMap<String, String>) -> Option<String> {
    let keys = [PIN].into_iter().chain(OLDER);
    let values = keys.filter_map(|key| annotations.get(key));
    (values.map(|value| value.trim().to_ascii_lowercase())).find(|value| !value.is_empty())
}

/// As a merge patch: the pin in today's spelling, and under `mark` too.
pub fn changes<'a>(
    present: &BTreeMap<String, String>,
    pin: Option<&'a str>,
    mark: Option<&str>,
) -> BTreeMap<&'static str, Option<&'a str>> {
    let marks = [APPLIED, REJECTED].map(|key| (key, pin.filter(|_| mark == Some(key))));
    let mut wanted = BTreeMap::from(marks);
    if pin.is_some() && OLDER.iter().any(|key| present.contains_key(*key)) {
        wanted.extend(OLDER.map(|key| (key, None)));
        wanted.insert(PIN, pin);
    }
    wanted.retain(|key, value| present.get(*key).map(String::as_str) != *value);
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotations(all: &[(&str, &str)]) -> BTreeMap<String, String> {
        let owned = |(key, value): &(&str, &str)| (key.to_string(), value.to_string());
        all.iter().map(owned).collect()
    }

    #[test]
    fn an_older_spelling_is_read_and_rewritten() {
        let old = annotations(&[(PIN, " "), (OLDER[1], " A "), (REJECTED, "b")]);
        assert_eq!(of(&old).unwrap(), "a");
        let expected = [
            (PIN, Some("a")),
            (APPLIED, Some("a")),
            (REJECTED, None),
            (OLDER[1], None),
        ];
        assert_eq!(changes(&old, Some("a"), Some(APPLIED)), expected.into());
    }

    #[test]
    fn a_claim_that_is_up_to_date_is_not_written() {
        let settled = annotations(&[(PIN, "A"), (APPLIED, "a")]);
        assert!(changes(&settled, Some("a"), Some(APPLIED)).is_empty());
        assert!(changes(&annotations(&[]), None, None).is_empty());
    }
}
