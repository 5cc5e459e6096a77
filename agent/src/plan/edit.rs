//! The spec that a call leaves a node with. Nothing here touches the host.

use std::path::PathBuf;

use davit_api::host_plan::DriveName;
use davit_api::request::Lenient;
use davit_api::{Code, DeviceFile, NodeSpec, PciAddress, Request, TerminationPolicy};
use davit_host::plan::drive_names;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::state::record::{DriveRecord, Locator, NodeConfig};

/// Two ways to say one thing. Naming one of them takes the other away.
const ALTERNATIVES: [[&str; 2]; 2] = [["dataAddress", "dataIfname"], ["cpus", "vcpuCount"]];
const PCIE_CHOICE: [&str; 8] = [
    "pcieAllowList",
    "deviceNames",
    "serials",
    "wwids",
    "pcieDenyList",
    "pcieModel",
    "driveSizeRange",
    "eraseSerials",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("name the `node` that you want to change")]
    NoNode,
    #[error("name at least one drive to add")]
    NoDrives,
    #[error("{0}")]
    InvalidMerge(String),
    #[error("the node has {0} already, with another size; choose another path")]
    FileExists(PathBuf),
    #[error("node {} exists, and differs in {}; choose another name, or change it with `davit drive add`, `node set` or `node apply`", .0, .1.join(", "))]
    NodeDiffers(String, Vec<String>),
    #[error(
        "the node's spec passes over the drive with {0}; widen its `pcieDenyList`, `pcieModel`, `driveSizeRange` or `socketsToUse` first"
    )]
    FilteredOut(DriveName),
    #[error("{0} is still the old drive; put a blank one in its place, or name another")]
    NotReplaced(Locator),
    #[error("no new drive was found; put a blank one in, or name it")]
    NoReplacement,
}

impl EditError {
    pub fn code(&self) -> Code {
        use EditError::*;
        match self {
            NoNode | NoDrives | InvalidMerge(_) => Code::InvalidField,
            FileExists(_) | NodeDiffers(..) => Code::NameExists,
            FilteredOut(_) | NotReplaced(_) | NoReplacement => Code::DriveUnusable,
        }
    }
}

pub enum Edit {
    /// Like `Apply`, but it may not change a node that exists.
    Create(WrittenSpec),
    Apply(WrittenSpec),
    Set(WrittenSpec),
    AddDrives(NewDrives),
    /// If it names no new drive, the old one's name or the node's filters choose it.
    ReplaceDrive(Uuid, NewDrives),
}

/// A spec, with the fields that its caller really wrote.
pub struct WrittenSpec {
    pub spec: NodeSpec,
    pub fields: Map<String, Value>,
}

/// Drives to add to a node. The fields are those of its spec.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct NewDrives {
    device_files: Vec<DeviceFile>,
    #[schema(value_type = Vec<String>)]
    block_devices: Vec<PathBuf>,
    #[schema(value_type = Vec<String>)]
    pcie_allow_list: Vec<PciAddress>,
    device_names: Vec<String>,
    serials: Vec<String>,
    wwids: Vec<String>,
    erase_serials: Vec<String>,
    #[schema(value_type = Vec<String>)]
    erase_devices: Vec<PathBuf>,
}

impl Request for NewDrives {}

impl WrittenSpec {
    fn names(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    /// What protects the node, and where its clients find it, go only when they are named.
    fn replacing(&self, current: &NodeSpec) -> NodeSpec {
        let mut spec = self.spec.clone();
        if !self.names("terminationPolicy")
            && current.termination_policy == TerminationPolicy::DoNotTerminate
        {
            spec.termination_policy = current.termination_policy;
        }
        if !self.names("dataAddress") && !self.names("dataIfname") {
            spec.data_address = current.data_address;
            spec.data_ifname.clone_from(&current.data_ifname);
        }
        spec
    }

    fn merged_into(&self, current: &NodeSpec) -> Result<NodeSpec, EditError> {
        let mut merged = json!(current);
        let has_value = |field| (self.fields.get(field)).is_some_and(|it| !is_blank(it));
        for pair in ALTERNATIVES {
            if pair.into_iter().any(has_value)
                && let Some(fields) = merged.as_object_mut()
            {
                fields.retain(|field, _| !pair.contains(&field.as_str()));
            }
        }
        merge(&mut merged, &self.fields);
        NodeSpec::deserialize(Lenient::new(merged))
            .map_err(|error| EditError::InvalidMerge(error.to_string()))
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

fn merge(into: &mut Value, fields: &Map<String, Value>) {
    for (field, value) in fields {
        match (&mut into[field], value) {
            (old @ Value::Object(_), Value::Object(inner)) => merge(old, inner),
            (old, _) => old.clone_from(value),
        }
    }
}

impl NewDrives {
    fn pcie_names(&self) -> Vec<DriveName> {
        let named = NodeSpec {
            pcie_allow_list: self.pcie_allow_list.clone(),
            device_names: self.device_names.clone(),
            serials: self.serials.clone(),
            wwids: self.wwids.clone(),
            ..NodeSpec::default()
        };
        drive_names(&named)
    }

    fn is_empty(&self) -> bool {
        self.pcie_names().is_empty()
            && self.device_files.is_empty()
            && self.block_devices.is_empty()
    }

    fn added_to(&self, current: &NodeConfig) -> Result<NodeSpec, EditError> {
        let (mut spec, names) = (current.spec.clone(), self.pcie_names());
        for file in &self.device_files {
            let size = (current.drives.iter())
                .find(|drive| drive.locator.path() == Some(&file.path))
                .map(|drive| drive.size);
            match (current.spec.device_files.iter()).find(|old| old.path == file.path) {
                None => spec.device_files.push(file.clone()),
                Some(old) if old == file || file.size.is_none_or(|it| Some(it.0) == size) => {}
                Some(_) => return Err(EditError::FileExists(file.path.clone())),
            }
        }
        if !names.is_empty() && drive_names(&spec).is_empty() {
            // Once a spec has names, it lets go of the drives that only its filters chose.
            let held = current.host.held().map(|drive| drive.serial.clone());
            append(&mut spec.serials, &Vec::from_iter(held));
        }
        append(&mut spec.block_devices, &self.block_devices);
        append(&mut spec.pcie_allow_list, &self.pcie_allow_list);
        append(&mut spec.device_names, &self.device_names);
        append(&mut spec.serials, &self.serials);
        append(&mut spec.wwids, &self.wwids);
        spec.erase_serials.clone_from(&self.erase_serials);
        spec.erase_devices.clone_from(&self.erase_devices);
        Ok(spec)
    }
}

fn append<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

impl Edit {
    pub fn device_files(&self) -> &[DeviceFile] {
        match self {
            Self::Create(it) | Self::Apply(it) | Self::Set(it) => &it.spec.device_files,
            Self::AddDrives(drives) | Self::ReplaceDrive(_, drives) => &drives.device_files,
        }
    }

    /// What is planned from: the config without a drive that is being replaced, so that its place
    /// counts as free.
    pub fn starting_point(&self, current: NodeConfig) -> NodeConfig {
        let Self::ReplaceDrive(id, drives) = self else {
            return current;
        };
        let Some(old) = current.drive(*id).cloned() else {
            return current;
        };
        let spec = current.spec.clone();
        let mut rest = current.without(&old);
        if drives.is_empty() {
            rest.spec = spec;
        }
        rest
    }

    /// Whether the node takes no further PCIe drive, whatever its filters match by now.
    pub fn keeps_pcie_drives(&self, current: &NodeConfig) -> bool {
        match self {
            Self::Create(_) => true,
            Self::Apply(_) => false,
            Self::Set(it) => !PCIE_CHOICE.into_iter().any(|field| it.names(field)),
            Self::AddDrives(drives) => drives.pcie_names().is_empty(),
            Self::ReplaceDrive(id, drives) if drives.is_empty() => {
                (current.drive(*id)).is_none_or(|old| old.locator.serial().is_none())
            }
            Self::ReplaceDrive(_, drives) => drives.pcie_names().is_empty(),
        }
    }

    /// The spec of a node that has none yet. The call must state all of it.
    pub fn full_spec(&self) -> Result<NodeSpec, EditError> {
        match self {
            Self::Create(it) | Self::Apply(it) => Ok(it.spec.clone()),
            Self::Set(_) | Self::AddDrives(_) | Self::ReplaceDrive(..) => Err(EditError::NoNode),
        }
    }

    pub fn applied_to(&self, name: &str, current: &NodeConfig) -> Result<NodeSpec, EditError> {
        match self {
            Self::Create(it) => {
                same_spec(name, it.replacing(&current.spec), &current.spec)?;
                Ok(current.spec.clone())
            }
            Self::Apply(it) => Ok(it.replacing(&current.spec)),
            Self::Set(it) => it.merged_into(&current.spec),
            Self::AddDrives(drives) if drives.is_empty() => Err(EditError::NoDrives),
            Self::AddDrives(drives) | Self::ReplaceDrive(_, drives) => drives.added_to(current),
        }
    }

    /// A filter in the node's spec passes over a named drive in silence.
    pub fn check_outcome(&self, planned: &NodeConfig) -> Result<(), EditError> {
        let (Self::AddDrives(drives) | Self::ReplaceDrive(_, drives)) = self else {
            return Ok(());
        };
        let is_taken = |name: &_| planned.host.held().any(|it| it.named_as.contains(name));
        match drives.pcie_names().iter().find(|name| !is_taken(name)) {
            None => Ok(()),
            Some(name) => Err(EditError::FilteredOut(name.clone())),
        }
    }
}

/// Checks that a plan has a new drive in place of `old`.
pub fn check_replaced(
    old: Uuid,
    current: &NodeConfig,
    planned: &NodeConfig,
) -> Result<(), EditError> {
    let is_new = |drive: &DriveRecord| current.drive(drive.id).is_none();
    match planned.drive(old) {
        Some(drive) => Err(EditError::NotReplaced(drive.locator.clone())),
        None if planned.drives.iter().any(is_new) => Ok(()),
        None => Err(EditError::NoReplacement),
    }
}

/// Consent to erase changes nothing on drives that the node has already.
fn same_spec(name: &str, wanted: NodeSpec, current: &NodeSpec) -> Result<(), EditError> {
    let wanted = NodeSpec {
        erase_serials: current.erase_serials.clone(),
        erase_devices: current.erase_devices.clone(),
        ..wanted
    };
    let changes = wanted.changes_from(current, false);
    let fields: Vec<_> = changes.iter().map(|it| format!("`{}`", it.field)).collect();
    if fields.is_empty() {
        return Ok(());
    }
    Err(EditError::NodeDiffers(name.to_owned(), fields))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::record::NodeRecord;

    fn config(spec: Value) -> NodeConfig {
        let mut config = NodeRecord::placeholder("n1".parse().unwrap(), None).config;
        config.spec = serde_json::from_value(spec).unwrap();
        config
    }

    fn written(fields: Value) -> WrittenSpec {
        WrittenSpec {
            spec: NodeSpec::from_json(fields.to_string().as_bytes()).unwrap(),
            fields: serde_json::from_value(fields).unwrap(),
        }
    }

    #[test]
    fn naming_one_of_two_alternatives_takes_the_other_away() {
        let current = config(json!({"dataIfname": ["eth0"], "cpus": "1", "vcpuCount": 1}));
        let set = |fields| Edit::Set(written(fields)).applied_to("n1", &current);
        let named = json!({"dataAddress": "10.0.0.1", "cpus": "2-3"});
        assert_eq!(set(named.clone()).unwrap(), config(named).spec);
        assert_eq!(set(json!({"dataAddress": null})).unwrap(), current.spec);
    }

    #[test]
    fn a_whole_spec_keeps_the_interfaces_but_not_a_policy_that_erases() {
        let current = config(json!({"dataIfname": ["eth0"], "terminationPolicy": "WipeOut"}));
        let spec = Edit::Apply(written(json!({}))).applied_to("n1", &current);
        assert_eq!(spec.unwrap(), config(json!({"dataIfname": ["eth0"]})).spec);
    }

    #[test]
    fn a_named_drive_joins_those_that_filters_chose_or_is_refused() {
        let mut current = config(json!({"pcieModel": "M"}));
        let old = json!({"address": "0000:81:00.0", "serial": "OLD", "nsid": 1, "wwid": "w",
            "size": 1, "blockSize": 4096, "driver": "kernel", "action": "keep",
            "format4K": false, "role": "dataOnly", "namedAs": []});
        current.host.drives = vec![serde_json::from_value(old).unwrap()];
        let edit = Edit::AddDrives(NewDrives::from_json(br#"{"serials": ["NEW"]}"#).unwrap());
        assert_eq!(
            edit.applied_to("n1", &current).unwrap().serials,
            ["OLD", "NEW"]
        );
        assert!(!edit.keeps_pcie_drives(&current));
        let refusal = edit.check_outcome(&current).unwrap_err();
        assert_eq!(refusal.code(), Code::DriveUnusable);
        current.host.drives[0].named_as = vec![DriveName::Serial("NEW".to_owned())];
        assert_eq!(edit.check_outcome(&current), Ok(()));
    }
}
