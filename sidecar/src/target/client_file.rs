//! What the next sidecar should know of this one's clients, in a file in the node's folder.
//!
//! The folder may be read-only, so nothing fails for want of the file. A thread of its own writes it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io, thread};

use davit_sidecar_protocol::VOLATILE_MARKER;
use davit_spdk::{lock, nvmf, reactor};
use davit_types::now_ms;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::sessions::{LONGEST_ABSENCE, StoredSession};
use crate::boot::BOOT;

const FILE: &str = "clients.json";
const TEMPORARY: &str = "clients.json.new";
const VERSION: u32 = 1;
const MAX_DELETED: usize = 1024;
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Serialize, Deserialize)]
struct ClientFile {
    version: u32,
    boot: String,
    /// A file that was not synced is complete only within its boot.
    #[serde(default)]
    synced: bool,
    volumes: BTreeMap<Uuid, Vec<StoredSession>>,
    /// A sidecar's start in seconds since 1970, if the file may lack clients from before that.
    #[serde(default)]
    incomplete_before: Option<u64>,
    /// The volumes that have lost writes, whose hosts from before that are all to be revoked.
    #[serde(default)]
    revoking_unknown: BTreeSet<Uuid>,
    /// NQNs, the oldest first.
    deleted: VecDeque<String>,
}

#[derive(Default)]
struct State {
    contents: ClientFile,
    changes: u64,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
/// How many of the changes have been written, or have failed.
static WRITTEN: AtomicU64 = AtomicU64::new(0);
static IS_DURABLE: AtomicBool = AtomicBool::new(false);
static CHANGED: Condvar = Condvar::new();

fn parse(bytes: &[u8]) -> Option<ClientFile> {
    serde_json::from_slice(bytes)
        .ok()
        .filter(|it: &ClientFile| it.version == VERSION)
}

/// Called once, before any volume is exported.
pub fn load() -> io::Result<()> {
    let boot = BOOT.to_string();
    let found = fs::read(FILE).ok().and_then(|bytes| parse(&bytes));
    let is_current = found.as_ref().is_some_and(|it| it.boot == boot);
    let was_complete = is_current || found.as_ref().is_some_and(|it| it.synced);
    let mut contents = ClientFile {
        version: VERSION,
        boot,
        synced: true,
        ..found.unwrap_or_default()
    };
    if !is_current {
        // This host's own clients ended with its last boot.
        let volumes = contents.volumes.values_mut();
        volumes.for_each(|paths| paths.retain(|it| !it.path.address.is_loopback()));
    }
    let now = now_ms() / 1000;
    let is_recent = |start: &u64| now < start + LONGEST_ABSENCE.as_secs();
    contents.incomplete_before = match was_complete {
        true => contents.incomplete_before.filter(is_recent),
        false => Some(now),
    };
    if contents.incomplete_before.is_none() {
        contents.revoking_unknown.clear();
    }
    // If this sidecar cannot write the file, the last one may not have been able to.
    if write(&contents).is_err() {
        contents.incomplete_before = Some(now);
    }
    nvmf::set_deleted(contents.deleted.iter().cloned());
    lock(&STATE).contents = contents;
    let writer = thread::Builder::new().name("clients".to_owned());
    writer.spawn(write_changes).map(drop)
}

/// Whether a volume that was `created` then may have hosts that the file does not name.
pub fn may_lack_hosts(created: u64) -> bool {
    (lock(&STATE).contents.incomplete_before).is_some_and(|start| created < start)
}

pub fn is_revoking_unknown(volume: Uuid) -> bool {
    lock(&STATE).contents.revoking_unknown.contains(&volume)
}

pub fn set_revoking_unknown(volume: Uuid) {
    change(|it| it.revoking_unknown.insert(volume));
}

/// Whether the next sidecar would find what was last written, even after a power cut.
pub fn is_durable() -> bool {
    IS_DURABLE.load(Acquire)
}

pub fn sessions(volume: Uuid) -> Vec<StoredSession> {
    let volumes = &lock(&STATE).contents.volumes;
    volumes.get(&volume).cloned().unwrap_or_default()
}

/// If that adds a host, it returns the number of the change.
pub fn set_sessions(volume: Uuid, sessions: Vec<StoredSession>) -> Option<u64> {
    let mut adds_host = false;
    let number = change(|ClientFile { volumes, .. }| {
        let before = volumes.remove(&volume).unwrap_or_default();
        adds_host = sessions
            .iter()
            .any(|it| !it.revoked && !before.contains(it));
        let differs = before != sessions;
        volumes.extend((!sessions.is_empty()).then_some((volume, sessions)));
        differs
    });
    adds_host.then_some(number)
}

pub fn is_written(change: u64) -> bool {
    WRITTEN.load(Acquire) >= change
}

pub fn set_deleted(nqn: &str, is_deleted: bool) {
    change(|ClientFile { deleted, .. }| {
        let differs = deleted.iter().any(|it| it == nqn) != is_deleted;
        if differs {
            deleted.retain(|it| it != nqn);
            deleted.extend(is_deleted.then(|| nqn.to_owned()));
            deleted.drain(..deleted.len().saturating_sub(MAX_DELETED));
            nvmf::set_deleted(deleted.iter().cloned());
        }
        differs
    });
}

/// Waits until the changes so far have been written or have failed, but not for a folder that hangs.
pub async fn flush() {
    let wanted = lock(&STATE).changes;
    reactor::poll_until(WRITE_TIMEOUT, || is_written(wanted)).await;
}

/// `edit` says whether it has changed anything. Returns the number of the last change.
fn change(edit: impl FnOnce(&mut ClientFile) -> bool) -> u64 {
    let mut state = lock(&STATE);
    if edit(&mut state.contents) {
        state.changes += 1;
        CHANGED.notify_one();
    }
    state.changes
}

fn write_changes() {
    reactor::leave_reactor_cpus();
    let mut has_failed = false;
    loop {
        let (contents, changes) = {
            let state = CHANGED.wait_while(lock(&STATE), |it| is_written(it.changes));
            let state = state.unwrap_or_else(PoisonError::into_inner);
            (state.contents.clone(), state.changes)
        };
        let result = write(&contents);
        if let Err(error) = &result {
            // The next sidecar must not trust what is there.
            let _read_only = fs::remove_file(FILE);
            if !has_failed {
                tracing::warn!("cannot write {FILE}: {error}");
            }
        }
        has_failed = result.is_err();
        IS_DURABLE.store(!has_failed && !Path::new(VOLATILE_MARKER).exists(), Release);
        WRITTEN.store(changes, Release);
    }
}

fn write(contents: &ClientFile) -> io::Result<()> {
    let mut file = File::create(TEMPORARY)?;
    file.write_all(&serde_json::to_vec(contents)?)?;
    file.sync_data()?;
    fs::rename(TEMPORARY, FILE)?;
    File::open(".")?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_no_other() {
        let text = include_str!("../../fixtures/clients-v1.json");
        let contents = parse(text.as_bytes()).unwrap();
        let sessions = &contents.volumes[&Uuid::from_u128(1)];
        assert_eq!(sessions[0].path.host, "nqn.2026-01.com.example:a");
        assert_eq!((sessions[1].revoked, contents.deleted.len()), (true, 1));
        assert!(parse(text.replace("\"version\": 1", "\"version\": 2").as_bytes()).is_none());
    }
}
