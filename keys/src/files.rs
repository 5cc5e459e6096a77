//! The files of the key folder: versioned JSON, replaced atomically and durably.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    value: T,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is damaged ({0}); restore it from a copy")]
    Damaged(#[from] serde_json::Error),
    #[error("it has version {0}, and this release reads up to {VERSION}; upgrade Davit")]
    Newer(u32),
}

fn at<T>(path: &Path, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, FileError> {
    block_in_place(work).map_err(|cause| FileError {
        path: path.to_owned(),
        cause,
    })
}

pub fn write<T: Serialize>(path: &Path, value: &T) -> Result<(), FileError> {
    let version = VERSION;
    at(path, || {
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(&serde_json::to_vec_pretty(&Envelope { version, value })?)?;
        Ok(file.commit()?)
    })
}

/// Only a file that does not exist gives `None`.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FileError> {
    at(path, || {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        match serde_json::from_slice::<Envelope<IgnoredAny>>(&bytes)?.version {
            ..=VERSION => Ok(Some(serde_json::from_slice::<Envelope<T>>(&bytes)?.value)),
            newer => Err(Cause::Newer(newer)),
        }
    })
}

/// Reads every `.json` file of a folder, which leaves out files that were never committed.
pub fn read_each<T: DeserializeOwned>(folder: &Path) -> Vec<Result<T, FileError>> {
    let list = || fs::read_dir(folder)?.map(|it| Ok(it?.path())).collect();
    match at::<Vec<PathBuf>>(folder, list) {
        Ok(paths) => (paths.iter())
            .filter(|path| path.extension().is_some_and(|end| end == "json"))
            .filter_map(|path| read(path).transpose())
            .collect(),
        Err(error) => vec![Err(error)],
    }
}

pub fn create_folder(path: &Path) -> Result<(), FileError> {
    at(path, || {
        let existed = path.is_dir();
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // A file system that has turned read-only refuses even to sync.
        match File::open(path.parent().unwrap_or(path)).and_then(|it| it.sync_all()) {
            Err(error) if !existed => Err(error.into()),
            _ => Ok(()),
        }
    })
}
