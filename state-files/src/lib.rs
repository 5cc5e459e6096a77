//! The files of the state folder and the key folder: versioned JSON, replaced atomically and durably.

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
    #[error("it could not be read, so it is not changed; {0}")]
    Unread(&'static str),
}

impl FileError {
    pub fn unread(path: PathBuf, advice: &'static str) -> Self {
        let cause = Cause::Unread(advice);
        Self { path, cause }
    }

    pub fn is_newer(&self) -> bool {
        matches!(self.cause, Cause::Newer(_))
    }
}

fn at<T>(path: &Path, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, FileError> {
    block_in_place(work).map_err(|cause| FileError {
        path: path.to_owned(),
        cause,
    })
}

pub fn write<T: Serialize>(path: &Path, value: &T) -> Result<(), FileError> {
    at(path, || {
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(&encode(value)?)?;
        Ok(file.commit()?)
    })
}

fn encode<T: Serialize>(value: &T) -> serde_json::Result<Vec<u8>> {
    let version = VERSION;
    serde_json::to_vec_pretty(&Envelope { version, value })
}

/// A power cut may leave the file torn.
pub fn write_unsynced<T: Serialize>(path: &Path, value: &T) -> Result<(), FileError> {
    at(path, || Ok(fs::write(path, encode(value)?)?))
}

/// Only a file that does not exist gives `None`.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FileError> {
    at(path, || {
        let Some(bytes) = unless_absent(fs::read(path))? else {
            return Ok(None);
        };
        match serde_json::from_slice::<Envelope<IgnoredAny>>(&bytes)?.version {
            ..=VERSION => Ok(Some(serde_json::from_slice::<Envelope<T>>(&bytes)?.value)),
            newer => Err(Cause::Newer(newer)),
        }
    })
}

/// Reads every `.json` file of a folder, which leaves out those that were never committed. A folder
/// that does not exist has none.
pub fn read_each<T: DeserializeOwned>(folder: &Path) -> Vec<Result<T, FileError>> {
    match list(folder) {
        Err(_) if !folder.exists() => Vec::new(),
        Ok(paths) => (paths.iter())
            .filter(|path| path.extension().is_some_and(|end| end == "json"))
            .filter_map(|path| read(path).transpose())
            .collect(),
        Err(error) => vec![Err(error)],
    }
}

/// For files that the agent can do without: one that cannot be read is logged and left out.
pub fn read_lenient<T: DeserializeOwned>(folder: &Path) -> Vec<T> {
    let warn = |error| tracing::warn!(%error, "the agent does without it");
    let files = read_each(folder).into_iter();
    files.filter_map(|file| file.map_err(warn).ok()).collect()
}

pub fn list(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    at(folder, || {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect()
    })
}

pub fn folders(parent: &Path) -> Result<Vec<PathBuf>, FileError> {
    let mut paths = list(parent)?;
    paths.retain(|path| !path.is_file());
    Ok(paths)
}

pub fn remove(path: &Path) -> Result<(), FileError> {
    at(path, || {
        unless_absent(fs::remove_file(path))?;
        sync_parent(path)
    })
}

pub fn create_folder(path: &Path) -> Result<(), FileError> {
    at(path, || {
        let existed = path.is_dir();
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // A file system that has turned read-only refuses even to sync.
        sync_parent(path).or_else(|error| if existed { Ok(()) } else { Err(error) })
    })
}

pub fn remove_folder(path: &Path) -> Result<(), FileError> {
    at(path, || {
        Ok(unless_absent(fs::remove_dir_all(path)).map(drop)?)
    })
}

fn sync_parent(path: &Path) -> Result<(), Cause> {
    Ok(File::open(path.parent().unwrap_or(path))?.sync_all()?)
}

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
