//! A kernel block device that a test makes for itself.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run;

pub struct LoopDevice(pub PathBuf);

impl LoopDevice {
    pub fn new(file: &Path, size: usize, sector_size: usize) -> Self {
        File::create(file).unwrap().set_len(size as u64).unwrap();
        Self::over(file, sector_size)
    }

    /// Over a file that exists, and that may back another.
    pub fn over(file: &Path, sector_size: usize) -> Self {
        let options = [
            "--find",
            "--show",
            "--sector-size",
            &sector_size.to_string(),
        ];
        Self(
            run(Command::new("losetup").args(options).arg(file))
                .trim()
                .into(),
        )
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        let _ = Command::new("losetup")
            .arg("--detach")
            .arg(&self.0)
            .status();
    }
}
