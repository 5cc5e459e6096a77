//! Appends operations to the log, and makes the log durable.

use davit_format::store::{ImageId, Op, Position};

use super::pages;
use super::shared::Store;
use crate::device::Device;
use crate::error::Result;
use crate::guard::Guard;
use crate::state::State;

impl<D: Device> Store<D> {
    /// Waits for room, and then calls `append` with the lock held.
    pub(super) async fn when_room_for<T>(
        &self,
        op: &Op,
        mut append: impl FnMut(&mut State, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let bytes = op.encode()?;
        self.until(|state| {
            let has_room = state.has_room_for(op, bytes.len() + SHORT_OP);
            state.has_lacked_room |= !has_room;
            if has_room && !state.is_dirty() {
                self.jobs.quiet.notify_one();
            }
            let outcome = has_room.then(|| append(state, &bytes)).transpose();
            self.wake_jobs(state);
            outcome
        })
        .await
    }

    pub(super) async fn append(&self, op: &Op) -> Result<Position> {
        let tail = self.tail()?;
        (self.when_room_for(op, |state, bytes| state.append(op, bytes, tail))).await
    }

    /// Appends a write or trim. Returns how far the log must be durable before it is answered.
    pub(super) fn append_change(
        &self,
        state: &mut State,
        volume: ImageId,
        (op, bytes): (&Op, &[u8]),
        durable: bool,
    ) -> Result<Option<Position>> {
        let tail = match self.tail()? {
            Some(tail) if !durable => tail,
            tail => return state.append(op, bytes, tail).map(Some),
        };
        let (_, version) = state.images.volume(volume)?;
        let mut recorded_at = version.recorded_at;
        if !version.image.unflushed {
            let record = Op::Unflushed(volume);
            recorded_at = state.append(&record, &record.encode()?, Some(tail))?;
        }
        state.append(op, bytes, Some(tail))?;
        Ok(Guard::RecordUnflushed
            .applies(state.log.durable < recorded_at)
            .then_some(recorded_at))
    }

    /// Makes the log durable up to a position, with the data of its writes. Callers that wait
    /// together share the next flush.
    pub(super) async fn sync(&self, position: Position) -> Result<()> {
        if self.sound()?.log.durable >= position {
            return Ok(());
        }
        let _turn = self.turns.sync.lock().await;
        if self.sound()?.log.durable >= position {
            return Ok(());
        }
        self.write_log().await.map_err(|cause| self.fail(cause))
    }

    pub(super) async fn sync_all(&self) -> Result<()> {
        let end = self.sound()?.log.end;
        self.sync(end).await
    }

    async fn write_log(&self) -> Result<()> {
        let batch = self.state().log.cut()?;
        self.wake_jobs(&self.state());
        let copies = if Guard::CopyLogPages.is_on() { 2 } else { 1 };
        let mut blocks = Vec::new();
        for (page, number) in batch.pages.iter().zip(batch.first_page..) {
            let places = self.geometry.log_places(number).into_iter().take(copies);
            blocks.extend(places.map(|place| (place, page)));
        }
        pages::write(&self.device, &blocks).await?;
        self.device.flush().await?;
        // The tail's start moves first, since the room behind it is then used again.
        if let Some(tail) = self.tail()? {
            tail.set_start(batch.end);
        }
        self.state().log.mark_durable(&batch);
        self.note_progress();
        Ok(())
    }

    /// Like [`Self::sync`], and afterwards not even rot in an earlier write's data makes replay end
    /// before the position. That may take a second flush.
    pub(super) async fn confirm(&self, position: Position, last_write: Position) -> Result<()> {
        self.sync(position).await?;
        if Guard::ConfirmCommands.applies(self.state().log.confirmed < last_write) {
            self.sync(self.append(&Op::Mark).await?).await?;
        }
        Ok(())
    }
}

/// Room for the operation that may go before a change.
const SHORT_OP: usize = 16;
