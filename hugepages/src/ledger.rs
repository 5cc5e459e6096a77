//! The record of who was promised which pages, and how many of them we added to the pools.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::PoolId;
use crate::error::{Error, at, read_if_present};

const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ledger {
    version: u32,
    #[serde(skip)]
    boot_id: String,
    pub claims: BTreeMap<String, Vec<Claim>>,
    pub accounts: Vec<Account>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(flatten)]
    pub pool: PoolId,
    pub pages: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Account {
    pub pool: PoolId,
    /// Pages that we put into the pool.
    pub added: u64,
    /// Pages that lay unused in the pool and now back our claims. They are never released.
    pub borrowed: u64,
    /// A resize that may or may not have happened.
    pub resize: Option<Resize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Resize {
    pub from: u64,
    pub to: u64,
}

impl Account {
    /// Accounts for as much of the pending resize as the pool's size shows to have happened.
    pub fn finish_resize(&mut self, size: u64) {
        if let Some(Resize { from, to }) = self.resize.take() {
            let reached = size.clamp(from.min(to), from.max(to));
            self.added = self.added.saturating_add(reached).saturating_sub(from);
        }
        // The operator may have shrunk the pool under us.
        self.added = self.added.min(size);
        self.borrowed = self.borrowed.min(size - self.added);
    }
}

impl Ledger {
    pub fn empty(boot_id: &str) -> Self {
        Self {
            version: VERSION,
            boot_id: boot_id.to_owned(),
            claims: BTreeMap::new(),
            accounts: Vec::new(),
        }
    }

    /// Pools do not outlive a boot, so neither does the ledger. The boot id leads the file on a
    /// line of its own, so that whatever a power cut left of it is discarded unread.
    pub fn load(path: &Path, boot_id: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = read_if_present(path)?.unwrap_or_default();
        let Some((_, json)) = text.split_once('\n').filter(|(boot, _)| *boot == boot_id) else {
            return Ok(Self::empty(boot_id));
        };
        let damaged = |source| Error::DamagedLedger {
            path: path.to_owned(),
            source,
        };
        let Versioned { version } = serde_json::from_str(json).map_err(damaged)?;
        if version > VERSION {
            return Err(Error::NewerLedger {
                path: path.to_owned(),
                version,
            });
        }
        let ledger = serde_json::from_str(json).map_err(damaged)?;
        Ok(Self {
            boot_id: boot_id.to_owned(),
            ..ledger
        })
    }

    /// Needs no sync: whatever loses the page cache also empties the pools.
    pub fn store(&self, path: &Path) -> Result<(), Error> {
        let temp_file = path.with_extension("new");
        let json = serde_json::to_string(self).map_err(|error| at(path)(error.into()))?;
        fs::write(&temp_file, format!("{}\n{json}\n", self.boot_id)).map_err(at(&temp_file))?;
        fs::rename(&temp_file, path).map_err(at(path))
    }

    pub fn claimed(&self, pool: PoolId) -> u64 {
        let claims = self
            .claims
            .values()
            .flatten()
            .filter(|claim| claim.pool == pool);
        claims.fold(0, |sum, claim| sum.saturating_add(claim.pages))
    }

    pub fn account(&mut self, pool: PoolId) -> &mut Account {
        let known = self.accounts.iter().position(|it| it.pool == pool);
        let index = known.unwrap_or_else(|| {
            self.accounts.push(Account {
                pool,
                added: 0,
                borrowed: 0,
                resize: None,
            });
            self.accounts.len() - 1
        });
        &mut self.accounts[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../tests/ledger-v1.txt");

    fn load(text: &str, boot_id: &str) -> Result<Ledger, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Ledger::load(file.path(), boot_id)
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let ledger = load(VERSION_1, "boot-a").unwrap();
        assert_eq!(ledger.claimed(ledger.accounts[0].pool), 256);
        let file = tempfile::NamedTempFile::new().unwrap();
        ledger.store(file.path()).unwrap();
        assert_eq!(fs::read_to_string(file.path()).unwrap(), VERSION_1);
    }

    #[test]
    fn a_ledger_of_another_boot_is_empty() {
        assert_eq!(load(VERSION_1, "boot-b").unwrap(), Ledger::empty("boot-b"));
        assert_eq!(load("\0\0\0", "boot-b").unwrap(), Ledger::empty("boot-b"));
    }

    #[test]
    fn newer_and_damaged_ledgers_are_refused() {
        assert!(matches!(
            load("a\n{\"version\":2}", "a"),
            Err(Error::NewerLedger { version: 2, .. })
        ));
        assert!(matches!(
            load("a\n{", "a"),
            Err(Error::DamagedLedger { .. })
        ));
    }
}
