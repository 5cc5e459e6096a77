//! What is stored of a node. It is written before the steps that it describes.

use std::path::PathBuf;

use davit_api::sidecar::Launch;
use davit_api::{Name, NodeSpec};
use davit_host::drive::{Kind, Origin};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeRecord {
    pub name: Name,
    pub goal: Goal,
    pub config: Config,
    /// Present until `config` has proved to work.
    pub change: Option<Change>,
    pub discards: Vec<Discard>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Goal {
    Run,
    Stop,
    Remove { wipe: bool },
}

/// A spec, and what was decided for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub spec: NodeSpec,
    pub launch: Launch,
    pub drives: Vec<DriveRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DriveRecord {
    pub id: Uuid,
    pub kind: Kind,
    pub path: PathBuf,
    pub size: u64,
    pub sector_size: u32,
}

/// All that undoing a change needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Change {
    /// `None` while the node is first added.
    pub previous: Option<Config>,
    pub formatted: Vec<Formatted>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Formatted {
    pub drive: Uuid,
    pub origin: Origin,
}

/// A volume that was deleted while lost, and must not return with its drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Discard {
    pub volume: Uuid,
    pub drive: Uuid,
}

impl NodeRecord {
    /// The configs whose drives and port no other node may take.
    pub fn claims(&self) -> impl Iterator<Item = &Config> {
        let previous = self
            .change
            .as_ref()
            .and_then(|change| change.previous.as_ref());
        std::iter::once(&self.config).chain(previous)
    }
}

impl Config {
    pub fn drive(&self, id: Uuid) -> Option<&DriveRecord> {
        self.drives.iter().find(|drive| drive.id == id)
    }

    pub fn without(mut self, drive: &DriveRecord) -> Self {
        self.drives.retain(|kept| kept.id != drive.id);
        let kept = |path: &PathBuf| self.drives.iter().any(|drive| drive.path == *path);
        self.spec.device_files.retain(|file| kept(&file.path));
        self.spec.block_devices.retain(kept);
        self
    }
}
