//! The `snode` section of the agent's config.

use std::path::PathBuf;

use davit_api::NodeSpec;
use davit_api::host_plan::Driver;
use davit_host::plan::drive_names;
use serde::Deserialize;

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// What the control plane may have. A drive that is not blank needs `eraseSerials`.
    pub node: Option<NodeSpec>,
    /// Takes SPDK's usual arguments. A bare name is looked for on the `PATH`.
    pub program: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(
        "`snode.node` must name its drives, by `pcieAllowList`, `serials`, `wwids` or `deviceNames`"
    )]
    NoNames,
    #[error("`snode.node` takes only PCIe drives that leave the kernel")]
    KernelDrives,
    #[error("`snode.program` must be an absolute path or a bare name")]
    RelativeProgram,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            node: None,
            program: "spdk_tgt".into(),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), SettingsError> {
        if self.program.is_relative() && self.program.components().count() != 1 {
            return Err(SettingsError::RelativeProgram);
        }
        let Some(spec) = &self.node else {
            return Ok(());
        };
        let paths = spec.device_files.len() + spec.block_devices.len();
        if paths > 0 || spec.driver == Some(Driver::Kernel) {
            return Err(SettingsError::KernelDrives);
        }
        // A filter alone could come to match a drive that nobody meant to give up.
        if drive_names(spec).is_empty() {
            return Err(SettingsError::NoNames);
        }
        Ok(())
    }
}
