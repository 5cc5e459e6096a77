//! What can go wrong, and file access that says where it did.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use crate::PoolId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} holds {text:?}, which is not a number", path.display())]
    NotANumber { path: PathBuf, text: String },
    #[error("the hugepage ledger {} is damaged: {source}", path.display())]
    DamagedLedger {
        path: PathBuf,
        source: serde_json::Error,
    },
    #[error("the hugepage ledger {} has version {version}; run the newer Davit that wrote it", path.display())]
    NewerLedger { path: PathBuf, version: u32 },
    #[error("this host has no pool of {0}")]
    NoSuchPool(PoolId),
    #[error(
        "wanted {wanted} {pool} but obtained {obtained}, even after compacting memory; free some \
         memory, or reserve the pages at boot with hugepagesz= and hugepages="
    )]
    Shortfall {
        pool: PoolId,
        wanted: u64,
        obtained: u64,
    },
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io {
        path: path.to_owned(),
        source,
    }
}

pub(crate) fn unless_absent<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(at(path)),
    }
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<String>, Error> {
    let bytes = unless_absent(path, fs::read(path))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

pub(crate) fn parse_number<T: FromStr>(path: &Path, text: &str) -> Result<T, Error> {
    text.trim().parse().map_err(|_| Error::NotANumber {
        path: path.to_owned(),
        text: text.to_owned(),
    })
}

pub(crate) fn read_number(path: &Path) -> Result<u64, Error> {
    parse_number(path, &fs::read_to_string(path).map_err(at(path))?)
}
