//! Editing kubelet's config file, which is YAML or JSON. YAML keeps its other lines and comments.

use davit_api::CpuSet;
use serde_json::{Map, Value, json};

type Settings = Map<String, Value>;

const KEYS: [&str; 5] = [
    "cpuManagerPolicy",
    "cpuManagerReconcilePeriod",
    "topologyManagerPolicy",
    "topologyManagerScope",
    "reservedSystemCPUs",
];

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error(transparent)]
    Syntax(Box<serde_saphyr::Error>),
    #[error(
        "its layout is unusual; give kubelet the static CPU manager yourself, and set skipKubeletConfiguration"
    )]
    Layout,
}

pub fn with_static_cpus(text: &str, reserved: &CpuSet) -> Result<String, EditError> {
    let reserved = reserved.to_string();
    let values = ["static", "5s", "single-numa-node", "pod", &reserved];
    edit(text, values.map(|value| Some(json!(value))))
}

/// Takes our keys back to what they were, and keeps whatever else has been changed since.
pub fn restored(text: &str, original: &str) -> Result<String, EditError> {
    let before = parse(original)?;
    let text = edit(text, KEYS.map(|key| before.get(key).cloned()))?;
    Ok(if parse(&text)? == before {
        original.to_owned()
    } else {
        text
    })
}

fn parse(text: &str) -> Result<Settings, EditError> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_reader_with_options(text.as_bytes(), options)
        .map_err(|error| EditError::Syntax(error.into()))
}

fn edit(text: &str, values: [Option<Value>; KEYS.len()]) -> Result<String, EditError> {
    let mut wanted = parse(text)?;
    wanted.retain(|key, _| !KEYS.contains(&key.as_str()));
    let ours = KEYS.into_iter().zip(values);
    let ours: Settings = (ours.filter_map(|(key, value)| Some((key.to_owned(), value?)))).collect();
    wanted.extend(ours.clone());
    if text.trim_start().starts_with('{') {
        return Ok(format!("{:#}\n", Value::Object(wanted)));
    }
    let sets_a_key = |line: &&str| {
        let key = line.split_once(':').map(|(key, _)| key.trim_end());
        key.is_some_and(|key| KEYS.contains(&key.trim_matches(['"', '\''])))
    };
    let kept = text.lines().filter(|line| !sets_a_key(line));
    let added = ours.iter().map(|(key, value)| format!("{key}: {value}\n"));
    let edited: String = kept.map(|line| format!("{line}\n")).chain(added).collect();
    // Lines were judged by their looks, so the parser has the last word.
    let is_right = parse(&edited).is_ok_and(|settings| settings == wanted);
    is_right.then_some(edited).ok_or(EditError::Layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    const YAML: &str = "# ours\nkind: KubeletConfiguration\ncpuManagerReconcilePeriod: 0s\nclusterDNS:\n- 10.96.0.10";
    const JSON: &str = r#"{"kind": "KubeletConfiguration", "cpuManagerPolicy": "none"}"#;

    fn changed(text: &str) -> Result<String, EditError> {
        with_static_cpus(text, &"0,1".parse().unwrap())
    }

    #[test]
    fn settings_are_made_once_and_undone_to_the_byte() {
        for original in [YAML, JSON, &YAML.replace('\n', "\r\n")] {
            let text = changed(original).unwrap();
            let settings = parse(&text).unwrap();
            let values = ["static", "5s", "single-numa-node", "pod", "0-1"];
            assert_eq!(KEYS.map(|key| settings[key].as_str().unwrap()), values);
            assert_eq!(settings["kind"], "KubeletConfiguration");
            assert_eq!(changed(&text).unwrap(), text);
            assert_eq!(restored(&text, original).unwrap(), original);
        }
    }

    #[test]
    fn what_the_operator_changed_meanwhile_stays() {
        let text = changed(YAML).unwrap() + "maxPods: 50 # enough\n";
        let text = restored(&text, YAML).unwrap();
        assert!(text.contains("# ours\n") && text.contains("maxPods: 50 # enough\n"));
        assert!(text.contains("cpuManagerReconcilePeriod: \"0s\"") && !text.contains("static"));
    }

    #[test]
    fn a_file_that_would_be_garbled_is_left_alone() {
        let folded = "kind: KubeletConfiguration\ncpuManagerPolicy:\n  none\n";
        assert!(matches!(changed(folded), Err(EditError::Layout)));
        assert!(matches!(changed("[1"), Err(EditError::Syntax(_))));
    }
}
