//! Fixtures for tests that drive the built programs as a user would.
//!
//! - [`Host`] is an agent with its sidecars, and [`TcpHost`] one that listens on TCP.
//! - [`Sidecar`] is a sidecar without an agent.
//! - [`Initiator`] is an NVMe/TCP client, and [`spdk_tools`] has SPDK's own.
//! - [`LoopDevice`] and [`VolatileDrive`] are drives, and [`S3`] is an object store.
//! - [`kubernetes`] works on the cluster of `scripts/cluster`.
//!
//! The tests are in `tests/`, one program for each part that `scripts/test` lists.

#![forbid(unsafe_code)]
#![allow(
    clippy::cast_possible_truncation,
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used
)]

mod host;
mod initiator;
pub mod kubernetes;
mod loop_device;
mod pair;
pub mod queue;
mod runbook;
mod s3;
mod sidecar;
pub mod simplyblock;
pub mod spdk_tools;
mod tcp;
mod volatile;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use host::{Host, Volume, has_ended, programs, unused_port};
pub use initiator::{CAPACITY_EXCEEDED, Initiator, UNRECOVERED_READ_ERROR};
pub use loop_device::LoopDevice;
pub use pair::MirrorPair;
pub use queue::{DISCONNECTED, Status};
pub use runbook::runbook;
pub use s3::S3;
pub use tcp::{Reply, TcpHost};

pub use sidecar::{Sidecar, send_command};
pub use volatile::{VolatileDrive, fuse_attributes};

pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
pub const BLOCK: usize = 4096;

/// Polls until `probe` finds something. The deadline only ends a test that would hang.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut block = vec![0; BLOCK];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(length / BLOCK);
    // Each block differs, so that one in the wrong place shows.
    for (index, block) in bytes.chunks_mut(BLOCK).enumerate() {
        block[8..16].copy_from_slice(&index.to_le_bytes());
    }
    bytes
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len());
    let differs = found
        .chunks(BLOCK)
        .zip(expected.chunks(BLOCK))
        .position(|(a, b)| a != b);
    assert_eq!(differs, None, "a block differs");
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(
        output.status.success(),
        "{command:?}: {}\n{out}{errors}",
        output.status
    );
    out
}

/// The JSON object with the fields of `more` added or replaced.
pub fn merged(mut object: Value, more: Value) -> Value {
    (object.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
    object
}

/// A number from the environment, such as a seed or a count of rounds.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.trim().parse().expect(name))
}

/// A program that `scripts/setup` has installed, by its path in the cache.
pub fn installed(path: &str) -> PathBuf {
    let home = || std::env::home_dir().unwrap().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    cache.join("davit").join(path)
}
