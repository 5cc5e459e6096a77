//! The folder that a sidecar runs in, with its launch file, lock, sockets and log.
//!
//! That is its node's folder, where the log outlasts a reboot. While the state folder is read-only
//! or full, sidecars start in a fallback folder beside the agent's socket.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use davit_sidecar_protocol::{LAUNCH_FILE, Launch};

use davit_sidecar_protocol::VOLATILE_MARKER;
use davit_sidecar_protocol::tail_file;
use uuid::Uuid;

use super::{Result, Sidecar, SidecarError, log};

/// With less room, the sidecar might fail to make its own files.
const MIN_FREE_BYTES: u64 = 1 << 20;
const MIN_FREE_FILES: u64 = 8;

/// Holds the fallback folder of each node that needs one. A process runs only one agent.
static FALLBACKS: OnceLock<PathBuf> = OnceLock::new();

#[derive(Clone)]
pub struct Workdir {
    own: PathBuf,
    fallback: PathBuf,
}

/// Comes before any use of a [`Workdir`].
pub fn set_fallback_beside(socket: &Path) -> io::Result<()> {
    let folder = std::path::absolute(socket)?.with_added_extension("nodes");
    FALLBACKS.get_or_init(|| folder);
    Ok(())
}

impl Workdir {
    pub fn of(node_folder: &Path) -> Self {
        let name = node_folder.file_name().unwrap_or_default();
        let fallback = FALLBACKS.get().map(|all| all.join(name));
        Self {
            own: node_folder.to_owned(),
            fallback: fallback.unwrap_or_default(),
        }
    }

    /// That of the last sidecar. The fallback folder exists only if that started there.
    pub fn current(&self) -> &Path {
        if self.has_fallback() {
            &self.fallback
        } else {
            &self.own
        }
    }

    /// The socket may lie in a folder like /tmp, and whoever answers in the fallback one gets keys.
    fn has_fallback(&self) -> bool {
        self.is_private(&self.fallback)
    }

    /// Where sidecars keep the ends of their drives' logs. The socket's folder is in memory, and
    /// outlasts both them and the agent.
    pub fn tail_folder(&self) -> Option<PathBuf> {
        let folder = FALLBACKS.get()?.join(".tails");
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        (made.is_ok() && self.is_private(&folder)).then_some(folder)
    }

    /// A sidecar that was killed has left these drives' tails.
    pub fn remove_tails(&self, drives: impl Iterator<Item = Uuid>) {
        if let Some(folder) = self.tail_folder() {
            drives.for_each(|id| drop(fs::remove_file(folder.join(tail_file(id)))));
        }
    }

    fn is_private(&self, folder: &Path) -> bool {
        let owner = fs::metadata(&self.own).ok().map(|own| own.uid());
        let is_ours = |path: &Path| {
            fs::symlink_metadata(path).is_ok_and(|it| {
                it.is_dir() && (it.uid() == 0 || Some(it.uid()) == owner) && it.mode() & 0o022 == 0
            })
        };
        folder.ancestors().take(2).all(is_ours)
    }

    pub async fn find(&self) -> Result<Option<Sidecar>> {
        if self.has_fallback()
            && let Some(sidecar) = Sidecar::find(&self.fallback).await?
        {
            return Ok(Some(sidecar));
        }
        Sidecar::find(&self.own).await
    }

    /// Gives the folder for the next sidecar, with `launch` in it. None may be running.
    pub fn prepare(&self, launch: &Launch) -> Result<&Path> {
        let Err(error) = check_room(&self.own).and_then(|()| write_launch(&self.own, launch))
        else {
            self.remove_fallback();
            return Ok(&self.own);
        };
        let (own, fallback) = (self.own.display(), self.fallback.display());
        tracing::warn!(%error, "cannot write to {own}, so the sidecar starts in {fallback}");
        let prepare = || {
            let mut folders = DirBuilder::new();
            folders.recursive(true).mode(0o700).create(&self.fallback)?;
            if !self.has_fallback() {
                return Err(io::Error::other("another user can write to it"));
            }
            fs::write(self.fallback.join(VOLATILE_MARKER), [])?;
            write_launch(&self.fallback, launch)
        };
        match prepare() {
            Ok(()) => Ok(&self.fallback),
            Err(cause) => Err(SidecarError::NoWorkdir(format!(
                "{own} ({error}) nor to {fallback} ({cause})"
            ))),
        }
    }

    /// Its log goes on in the node's own folder, if that is still there.
    pub fn remove_fallback(&self) {
        if !self.has_fallback() {
            return;
        }
        let _only_a_log = log::append(&self.fallback, &self.own);
        if let Err(error) = fs::remove_dir_all(&self.fallback) {
            tracing::warn!(folder = %self.fallback.display(), %error, "cannot remove a fallback folder");
        }
    }

    /// What the last sidecar was started with.
    pub fn launch(&self) -> Option<Launch> {
        serde_json::from_slice(&fs::read(self.current().join(LAUNCH_FILE)).ok()?).ok()
    }
}

fn check_room(folder: &Path) -> io::Result<()> {
    let room = rustix::fs::statvfs(folder)?;
    // A file system without a limit reports a total of 0.
    let lacks_bytes =
        room.f_blocks > 0 && room.f_bavail.saturating_mul(room.f_frsize) < MIN_FREE_BYTES;
    if lacks_bytes || (room.f_files > 0 && room.f_favail < MIN_FREE_FILES) {
        return Err(ErrorKind::StorageFull.into());
    }
    Ok(())
}

fn write_launch(folder: &Path, launch: &Launch) -> io::Result<()> {
    fs::write(folder.join(LAUNCH_FILE), serde_json::to_vec_pretty(launch)?)?;
    log::open(folder).map(drop)
}
