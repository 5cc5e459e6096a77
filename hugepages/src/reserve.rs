//! Growing and shrinking the pools on behalf of all of a host's nodes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::PoolId;
use crate::error::{Error, at};
use crate::ledger::{Claim, Ledger, Resize};
use crate::pool::{Kernel, Sysfs};

const ATTEMPTS: usize = 4;

/// The pages that each owner was promised in this boot.
pub type ClaimsByOwner = BTreeMap<String, Vec<Claim>>;

/// The host's hugepage ledger. Every call is safe to repeat and to kill.
#[derive(Clone, Debug)]
pub struct Reservations {
    root: PathBuf,
    folder: PathBuf,
}

impl Reservations {
    /// All agents of a host must name the same `folder`, such as `/run/davit`.
    pub fn new(root: impl Into<PathBuf>, folder: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            folder: folder.into(),
        }
    }

    /// Makes `claims` all that `owner` holds. On failure it holds what it held before.
    pub fn reserve(&self, owner: &str, claims: &[Claim]) -> Result<(), Error> {
        self.locked(|locked| locked.reserve(owner, claims))
    }

    /// Gives back what was added for `owner`, whose sidecar must have ended. Returns the pages
    /// whose release is pending: the kernel frees them once their user lets go.
    pub fn release(&self, owner: &str) -> Result<Vec<Claim>, Error> {
        self.locked(|locked| locked.release(owner))
    }

    /// Writes nothing and takes no lock, so it works on a captured host.
    pub fn claims_by_owner(&self) -> Result<ClaimsByOwner, Error> {
        Ok(self.load()?.claims)
    }

    /// A shell script that repeats this boot's reservations in another, if they added any page.
    pub fn boot_script(&self) -> Result<Option<String>, Error> {
        crate::boot::script(&self.root, &self.load()?, &self.ledger_path())
    }

    fn ledger_path(&self) -> PathBuf {
        self.folder.join("hugepages.ledger")
    }

    fn load(&self) -> Result<Ledger, Error> {
        if !self.folder.exists() {
            return Ok(Ledger::empty(""));
        }
        let path = self.root.join("proc/sys/kernel/random/boot_id");
        let boot_id = fs::read_to_string(&path).map_err(at(&path))?;
        Ledger::load(&self.ledger_path(), boot_id.trim())
    }

    fn locked<T>(
        &self,
        work: impl FnOnce(&mut LockedLedger) -> Result<T, Error>,
    ) -> Result<T, Error> {
        fs::create_dir_all(&self.folder).map_err(at(&self.folder))?;
        let path = self.folder.join("hugepages.lock");
        let lock = File::create(&path).map_err(at(&path))?;
        lock.lock().map_err(at(&path))?;
        work(&mut LockedLedger {
            kernel: &Sysfs(&self.root),
            path: &self.ledger_path(),
            ledger: self.load()?,
        })
    }
}

/// The ledger while its lock is held.
struct LockedLedger<'a> {
    kernel: &'a dyn Kernel,
    path: &'a Path,
    ledger: Ledger,
}

impl LockedLedger<'_> {
    fn reserve(&mut self, owner: &str, claims: &[Claim]) -> Result<(), Error> {
        for claim in claims {
            self.kernel.read(claim.pool)?;
        }
        let before = self.ledger.claims.insert(owner.to_owned(), claims.to_vec());
        let grown = claims.iter().try_for_each(|claim| self.grow(claim.pool));
        if grown.is_err() {
            match before {
                Some(claims) => self.ledger.claims.insert(owner.to_owned(), claims),
                None => self.ledger.claims.remove(owner),
            };
        }
        grown.and(self.trim())
    }

    fn release(&mut self, owner: &str) -> Result<Vec<Claim>, Error> {
        self.ledger.claims.remove(owner);
        self.trim()?;
        let mut pending = Vec::new();
        for account in &self.ledger.accounts {
            let pages = self.kernel.read(account.pool)?.surplus;
            pending.extend((pages > 0).then_some(Claim {
                pool: account.pool,
                pages,
            }));
        }
        Ok(pending)
    }

    fn grow(&mut self, id: PoolId) -> Result<(), Error> {
        let wanted = self.ledger.claimed(id);
        let pool = self.kernel.read(id)?;
        let account = self.ledger.account(id);
        account.finish_resize(pool.persistent());
        // Our own pages look free until a sidecar maps them, so only the rest can be borrowed.
        let backed = account.added + account.borrowed;
        account.borrowed += pool
            .usable()
            .saturating_sub(backed)
            .min(wanted.saturating_sub(backed));

        for attempt in 0..ATTEMPTS {
            let missing = wanted.saturating_sub(self.backed(id));
            if missing == 0 {
                break;
            }
            if attempt > 0 {
                self.kernel.compact(id);
            }
            let from = self.kernel.read(id)?.persistent();
            self.resize(id, from, from.saturating_add(missing))?;
        }
        match self.backed(id) {
            obtained if obtained < wanted => Err(Error::Shortfall {
                pool: id,
                wanted,
                obtained,
            }),
            _ => Ok(()),
        }
    }

    /// Shrinks every pool by what we added and nobody claims.
    fn trim(&mut self) -> Result<(), Error> {
        let ids: Vec<_> = self
            .ledger
            .accounts
            .iter()
            .map(|account| account.pool)
            .collect();
        for id in ids {
            let wanted = self.ledger.claimed(id);
            let from = self.kernel.read(id)?.persistent();
            let account = self.ledger.account(id);
            account.finish_resize(from);
            account.borrowed = account.borrowed.min(wanted);
            let excess = account.added.saturating_sub(wanted - account.borrowed);
            if excess > 0 {
                self.resize(id, from, from - excess)?;
            }
        }
        self.ledger.store(self.path)
    }

    fn backed(&mut self, id: PoolId) -> u64 {
        let account = self.ledger.account(id);
        account.added + account.borrowed
    }

    fn resize(&mut self, id: PoolId, from: u64, to: u64) -> Result<(), Error> {
        self.ledger.account(id).resize = Some(Resize { from, to });
        self.ledger.store(self.path)?;
        self.kernel.resize(id, to)?;
        let size = self.kernel.read(id)?.persistent();
        self.ledger.account(id).finish_resize(size);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
