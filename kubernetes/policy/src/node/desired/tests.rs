use serde_json::{Value, from_value, json};

use super::*;
use crate::node_set::SetLayout;

/// The specs of the nodes of one worker, `w`.
fn specs(cluster: Value, mut set: Value) -> Result<Vec<Value>, Cause> {
    set["workerNodes"] = json!(["w"]);
    let layout: SetLayout = from_value(set.clone()).unwrap();
    let settings: NodeSettings = from_value(set.clone()).unwrap();
    let client = Vec::from_iter(cluster["clientDataIfname"].as_str().map(String::from));
    let data: Vec<String> = from_value(set["dataIfname"].clone()).unwrap_or_default();
    let each = layout.slots().into_iter().map(|slot| {
        let desired = DesiredNode {
            settings: settings.with(layout.overrides("w")),
            socket: slot.socket,
            index: slot.index,
            position: slot.position,
            nodes_per_socket: layout.per_socket(),
            sharers: layout.per_worker(),
            data_ifnames: [&client, &data],
            max_huge_pages_size: cluster["maxHugePagesSize"].as_str(),
            nvmf_base_port: from_value(cluster["nvmfBasePort"].clone()).unwrap(),
            ..DesiredNode::default()
        };
        Ok(json!(desired.spec([192, 0, 2, 9].into())?))
    });
    each.collect()
}

#[test]
fn an_override_beats_the_set_and_what_it_leaves_out_is_inherited() {
    let cluster =
        json!({"maxHugePagesSize": "2", "nvmfBasePort": 5000, "clientDataIfname": "fast"});
    let set = json!({
        "pcieAllowList": ["0000:01:00.0"], "pcieModel": "", "dataIfname": ["slow"],
        "journalManager": {"count": 2, "percentPerDevice": 5},
        "nodeConfigs": {"w": {"pcieAllowList": [" 0000:0A:00.0"], "journalManager": {"count": 1}}},
    });
    let spec = &specs(cluster, set).unwrap()[0];
    for (field, expected) in [
        ("pcieAllowList", json!(["0000:0a:00.0"])),
        ("journalManager", json!({"count": 1, "percentPerDevice": 5})),
        ("maxHugePagesSize", json!(2_000_000_000)),
        ("dataIfname", json!(["fast"])),
        ("nvmfPort", json!(5000)),
        ("pcieModel", Value::Null),
        ("driveSizeRange", Value::Null),
    ] {
        assert_eq!(spec[field], expected, "{field}");
    }
}

#[test]
fn the_nodes_of_a_worker_take_paths_in_turn_and_ports_in_order() {
    let set =
        json!({"nodesPerSocket": 2, "deviceFiles": [{"path": "/a"}], "blockDevices": ["/b", "/c"]});
    let all = specs(json!({}), set).unwrap();
    let share = |spec: &Value| json!([spec["deviceFiles"], spec["blockDevices"], spec["nvmfPort"]]);
    assert_eq!(share(&all[0]), json!([[{"path": "/a"}], ["/c"], 4420]));
    assert_eq!(share(&all[1]), json!([[], ["/b"], 4421]));
}

#[test]
fn only_a_set_that_says_nothing_of_drives_gets_all_that_are_free() {
    let takes_all = |set| specs(json!({}), set).map(|all| !all[0]["driveSizeRange"].is_null());
    assert_eq!(takes_all(json!({})), Ok(true));
    assert_eq!(takes_all(json!({"blockDevices": [""]})), Ok(false));
    assert!(takes_all(json!({"pcieAllowList": [""], "pcieModel": "x"})).is_err());
}

#[test]
fn a_blank_deny_list_leaves_that_of_the_set() {
    let set =
        json!({"pcieDenyList": ["0000:01:00.0"], "nodeConfigs": {"w": {"pcieDenyList": [""]}}});
    let denied = &specs(json!({}), set).unwrap()[0]["pcieDenyList"];
    assert_eq!(*denied, json!(["0000:01:00.0"]));
}

#[test]
fn a_bad_value_is_named() {
    for (field, value) in [
        ("pcieDenyList", json!(["nvme0"])),
        ("driveSizeRange", json!("big")),
        ("socketsToUse", json!(["left"])),
        ("reservedSystemCPU", json!("0-")),
    ] {
        let refusal = specs(json!({}), json!({field: value})).unwrap_err();
        assert!(refusal.message.contains(field), "{refusal:?}");
    }
}
