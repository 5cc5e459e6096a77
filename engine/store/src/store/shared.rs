//! What all of a store's tasks share.

use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::settings::Geometry;
use crate::state::State;
use crate::state::tail::Tail;

/// Any thread may use a store, and one must [`run`](Self::run) it. No future of a store may be
/// dropped before it ends, unless the store is dropped too.
pub struct Store<D> {
    pub(super) device: D,
    /// Its areas are those that the store was opened with.
    pub(super) geometry: Geometry,
    state: Mutex<State>,
    /// Wakes all who wait in [`Self::until`].
    progress: Notify,
    pub(super) jobs: Jobs,
    pub(super) turns: Turns,
    /// How much longer work in the background is throttled.
    pub(super) pauses_left: AtomicU32,
}

/// Each wakes one task of the background.
#[derive(Default)]
pub struct Jobs {
    pub checkpoint: Notify,
    pub sync: Notify,
    pub refill: Notify,
    pub discard: Notify,
    pub quiet: Notify,
}

/// Work that one task does at a time. A task takes these only in the order given here.
#[derive(Default)]
pub struct Turns {
    /// First come, first served, so that small writes cannot starve a large one of space.
    pub admission: tokio::sync::Mutex<()>,
    /// Whoever holds it also knows that no block is freed.
    pub checkpoint: tokio::sync::Mutex<()>,
    pub refill: tokio::sync::Mutex<()>,
    pub sync: tokio::sync::Mutex<()>,
}

impl<D: Device> Store<D> {
    pub(super) fn new(device: D, geometry: Geometry, state: State) -> Self {
        Self {
            device,
            geometry,
            state: Mutex::new(state),
            progress: Notify::new(),
            jobs: Jobs::default(),
            turns: Turns::default(),
            pauses_left: AtomicU32::new(0),
        }
    }

    pub fn device(&self) -> &D {
        &self.device
    }

    pub(super) fn tail(&self) -> Result<Option<Tail<'_>>> {
        self.device.tail().map(Tail::new).transpose()
    }

    /// A panic ends the process, so poisoning tells nothing.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state, unless the store has failed or is closed.
    pub(super) fn sound(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state();
        state.failure.clone().map_or(Ok(state), Err)
    }

    /// Tries again after each [`Self::note_progress`], until `attempt` gives a value.
    pub(super) async fn until<T>(
        &self,
        mut attempt: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            let progress = self.progress.notified();
            if let Some(value) = attempt(&mut *self.sound()?)? {
                return Ok(value);
            }
            progress.await;
        }
    }

    pub(super) fn note_progress(&self) {
        self.progress.notify_waiters();
    }

    /// Wakes the tasks that have work.
    pub(super) fn wake_jobs(&self, state: &State) {
        if state.needs_checkpoint() {
            self.jobs.checkpoint.notify_one();
        }
        if state.needs_sync() {
            self.jobs.sync.notify_one();
        }
        if state.needs_refill() {
            self.jobs.refill.notify_one();
        }
    }

    /// After a failed write of its own structures, the store no longer knows what the drive has.
    /// Only opening it again is safe. The first cause is the one that is kept and returned.
    pub(super) fn fail(&self, cause: Error) -> Error {
        let cause = self.state().failure.get_or_insert(cause).clone();
        let Jobs {
            checkpoint,
            sync,
            refill,
            discard,
            quiet,
        } = &self.jobs;
        for job in [checkpoint, sync, refill, discard, quiet] {
            job.notify_one();
        }
        self.note_progress();
        cause
    }

    /// Runs a read until it has an answer that no checkpoint can have spoilt. A block that was
    /// freed under a read may hold anything, which its checksum then shows.
    pub(super) async fn reread_if_moved<T>(
        &self,
        mut read: impl AsyncFnMut() -> Result<(T, Certainty)>,
    ) -> Result<T> {
        loop {
            let checkpoint = self.state().root.checkpoint;
            let (value, certainty) = read().await?;
            if certainty == Certainty::Verified || !self.has_freed_since(checkpoint) {
                return Ok(value);
            }
        }
    }

    pub(super) fn has_freed_since(&self, checkpoint: u64) -> bool {
        crate::guard::Guard::RetryMovedReads.applies(self.state().root.checkpoint != checkpoint)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Verified,
    /// Something was damaged, or had no checksum.
    Doubtful,
}

impl Certainty {
    pub fn doubtful_if(condition: bool) -> Self {
        if condition {
            Self::Doubtful
        } else {
            Self::Verified
        }
    }
}
