//! The bindings of all of a host's nodes.
//!
//! They are kept in `/run`, which lasts exactly as long as they do. So they outlive a lost state
//! folder, and a command with no agent behind it can still tell whose a drive is.

use std::fs;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use davit_api::PciAddress;

use super::{Binding, NvmeError};
use crate::sysroot::{HostError, at};

const FOLDER: &str = "run/davit/bindings";

pub struct BindingStore<'a>(pub &'a Path);

impl BindingStore<'_> {
    /// Only root binds drives, and anyone else is shown none.
    pub fn all(&self) -> Result<Vec<Binding>, HostError> {
        let folder = self.0.join(FOLDER);
        let entries = match fs::read_dir(&folder) {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => {
                return Ok(Vec::new());
            }
            entries => entries.map_err(at(&folder))?,
        };
        let mut bindings = Vec::new();
        for entry in entries {
            let path = entry.map_err(at(&folder))?.path();
            if path.extension().is_some_and(|end| end == "json") {
                let json = match fs::read(&path) {
                    Err(error) if error.kind() == NotFound => continue,
                    json => json.map_err(at(&path))?,
                };
                bindings
                    .push(serde_json::from_slice(&json).map_err(|error| at(&path)(error.into()))?);
            }
        }
        Ok(bindings)
    }

    pub fn of(&self, serial: &str) -> Result<Option<Binding>, HostError> {
        Ok(self
            .all()?
            .into_iter()
            .find(|binding| binding.serial == serial))
    }

    /// Replaces the record of any drive that was at the same address before.
    pub fn insert(&self, binding: &Binding) -> Result<(), HostError> {
        let path = self.file(binding.address);
        let temp_file = path.with_extension("new");
        let write = || {
            fs::create_dir_all(self.0.join(FOLDER))?;
            fs::write(&temp_file, serde_json::to_vec_pretty(binding)?)?;
            fs::rename(&temp_file, &path)
        };
        write().map_err(at(&path))
    }

    /// Gives the drive back to the kernel, and only then forgets it.
    pub fn release(&self, binding: &Binding) -> Result<(), NvmeError> {
        binding.restore(self.0)?;
        let path = self.file(binding.address);
        Ok(fs::remove_file(&path).map_err(at(&path))?)
    }

    fn file(&self, address: PciAddress) -> PathBuf {
        self.0.join(FOLDER).join(format!("{address}.json"))
    }
}
