//! What is stored of a node. It is written before the steps that it describes.

use std::fmt;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use davit_api::host_plan::{Driver, HostPlan, PlannedDrive};
use davit_api::{Name, NodeSpec, SidecarVersion};
use davit_host::drive::{Kind, Origin};
use davit_sidecar_protocol::Launch;
use davit_state_files as files;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::RECORD_FILE;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeRecord {
    pub name: Name,
    pub goal: Goal,
    pub config: NodeConfig,
    /// Present until `config` has been seen to work.
    pub change: Option<Change>,
    #[serde(rename = "discards")]
    pub pending_deletes: Vec<PendingDelete>,
    #[serde(default)]
    pub suspended: bool,
    #[serde(default)]
    pub frozen: bool,
    pub comment: Option<String>,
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
pub struct NodeConfig {
    pub spec: NodeSpec,
    pub launch: Launch,
    pub host: HostPlan,
    /// The boot in which `host` was planned.
    pub boot_id: Option<Uuid>,
    pub drives: Vec<DriveRecord>,
    #[serde(default)]
    pub programs: Programs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DriveRecord {
    pub id: Uuid,
    #[serde(rename = "place")]
    pub locator: Locator,
    pub size: u64,
    pub sector_size: u32,
}

/// The builds of the sidecar that a node has copies of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Programs {
    /// `None` until the node's first start.
    pub current: Option<SidecarVersion>,
    pub previous: Option<SidecarVersion>,
}

/// How a drive is found again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Locator {
    Path { kind: Kind, path: PathBuf },
    Pcie { serial: String, nsid: u32 },
}

/// All that finishing or undoing a change needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Change {
    /// `None` while the node is first added.
    pub previous: Option<NodeConfig>,
    pub formatted: Vec<Formatted>,
    /// The dropped drives that were seen to be empty, and so lose their labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emptied: Vec<Uuid>,
    /// The lost volumes and snapshots of the added drives, which stay listed after an undo.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<Uuid>,
    /// The drives that were online before, and must be afterwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<Uuid>,
    /// The change is past undoing: drives may have been released, or have a newer format.
    #[serde(rename = "proved", default, skip_serializing_if = "std::ops::Not::not")]
    pub committed: bool,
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
pub struct PendingDelete {
    pub volume: Uuid,
    pub drive: Uuid,
}

impl NodeRecord {
    pub fn new(name: Name, config: NodeConfig, change: Option<Change>) -> Self {
        Self {
            name,
            goal: Goal::Run,
            config,
            change,
            pending_deletes: Vec::new(),
            suspended: false,
            frozen: false,
            comment: None,
        }
    }

    /// For a node whose record cannot be read; it is never stored. With the last sidecar's
    /// `launch`, no other node takes its cores or port.
    pub fn placeholder(name: Name, launch: Option<Launch>) -> Self {
        let launch = launch.unwrap_or_else(|| Launch {
            node: Uuid::nil(),
            cpus: Vec::new(),
            memory: 0,
            hugepage_mount: None,
            dma: None,
            address: (Ipv4Addr::UNSPECIFIED, 0).into(),
            more_addresses: Vec::new(),
            max_volumes: 0,
            always_poll: false,
        });
        let config = NodeConfig {
            spec: NodeSpec::default(),
            host: HostPlan {
                cpus: launch.cpus.clone(),
                ..HostPlan::default()
            },
            launch,
            boot_id: None,
            drives: Vec::new(),
            programs: Default::default(),
        };
        Self {
            goal: Goal::Stop,
            ..Self::new(name, config, None)
        }
    }

    /// Consent to erase holds for one call, but version 1 of the record may have kept it.
    pub fn without_consent(mut self) -> Self {
        let previous = self.change.iter_mut().flat_map(|it| &mut it.previous);
        for config in previous.chain([&mut self.config]) {
            config.spec.erase_serials.clear();
        }
        self
    }

    pub fn pending_deletes_on(&self, drive: Uuid) -> Vec<Uuid> {
        let there = self.pending_deletes.iter().filter(|it| it.drive == drive);
        there.map(|it| it.volume).collect()
    }

    /// The configs whose drives and port no other node may take.
    pub fn claims(&self) -> impl Iterator<Item = &NodeConfig> {
        let previous = self.change.iter().flat_map(|it| &it.previous);
        std::iter::once(&self.config).chain(previous)
    }
}

impl NodeConfig {
    pub fn drive(&self, id: Uuid) -> Option<&DriveRecord> {
        self.drives.iter().find(|drive| drive.id == id)
    }

    pub fn pcie(&self, drive: &DriveRecord) -> Option<&PlannedDrive> {
        self.host
            .held()
            .find(|planned| Locator::of(planned) == drive.locator)
    }

    pub fn driver(&self, drive: &DriveRecord) -> Driver {
        self.pcie(drive).map_or(Driver::Kernel, |it| it.driver)
    }

    /// Whether a sidecar that serves `earlier` can go on to serve this.
    pub fn continues(&self, earlier: &Self) -> bool {
        let same_driver = |drive| {
            self.pcie(drive)
                .zip(earlier.pcie(drive))
                .is_none_or(|(a, b)| a.driver == b.driver)
        };
        self.can_run_in(&earlier.launch)
            && self.drives.iter().all(same_driver)
            && self.programs.build() == earlier.programs.build()
            && self.spec.resources.can_follow(&earlier.spec.resources)
    }

    /// A sidecar takes more hugepages as it needs them, but never more ordinary memory.
    pub fn can_run_in(&self, running: &Launch) -> bool {
        let mut grown = running.clone();
        if running.hugepage_mount.is_some() {
            grown.memory = running.memory.max(self.launch.memory);
        }
        grown == self.launch
    }

    pub fn without(mut self, drive: &DriveRecord) -> Self {
        self.drives.retain(|kept| kept.id != drive.id);
        let kept = |path: &PathBuf| drive.locator.path() != Some(path);
        self.spec.device_files.retain(|file| kept(&file.path));
        self.spec.block_devices.retain(kept);
        self.host.paths.retain(|planned| kept(&planned.path));
        if let Some(planned) = self.pcie(drive).cloned() {
            self.host.drives.retain(|other| *other != planned);
            self.host.missing.retain(|other| *other != planned);
            davit_host::plan::remove_drive_names(&mut self.spec, &planned, &self.host);
        }
        self
    }
}

impl Change {
    /// A change that formats no drive.
    pub fn away_from(previous: NodeConfig) -> Self {
        Self {
            previous: Some(previous),
            ..Self::default()
        }
    }
}

impl Programs {
    pub fn build(&self) -> Option<&str> {
        Some(&self.current.as_ref()?.build)
    }
}

impl Locator {
    pub fn of(drive: &PlannedDrive) -> Self {
        Self::Pcie {
            serial: drive.serial.clone(),
            nsid: drive.nsid,
        }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path { path, .. } => Some(path),
            Self::Pcie { .. } => None,
        }
    }

    pub fn serial(&self) -> Option<&str> {
        match self {
            Self::Path { .. } => None,
            Self::Pcie { serial, .. } => Some(serial),
        }
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path { path, .. } => path.display().fmt(f),
            Self::Pcie { serial, nsid: 1 } => write!(f, "drive {serial}"),
            Self::Pcie { serial, nsid } => write!(f, "namespace {nsid} of drive {serial}"),
        }
    }
}

/// How long the sidecar may take to end, for the node in `folder`. It is the default if
/// the record cannot be read.
pub fn shutdown_timeout(folder: &Path) -> Duration {
    let record = files::read::<NodeRecord>(&folder.join(RECORD_FILE)).unwrap_or_default();
    let policy = record.map(|record| record.config.spec.supervision);
    policy.unwrap_or_default().shutdown_timeout()
}
