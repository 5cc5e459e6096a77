//! Writes, trims and flushes.

use std::ops::Range;

use davit_format::store::{Checksum, Entry, ImageId, Op, PAGE_SIZE, Position, Replaced};

use super::pages::all;
use super::read::Mapping;
use super::shared::Store;
use crate::device::{Device, DeviceError, Run, Transfer};
use crate::error::{Error, Result};
use crate::node::{BLOCKS_PER_LEAF, MAX_BLOCKS, Span, overlap};
use crate::state::admission::{Demand, Grant, Purpose};
use crate::state::ancestry::Owner;

impl<D: Device> Store<D> {
    /// Writes the buffer from the block `first` on. It must not reach into the next MiB. A crash
    /// leaves all of the write or none, and a write that fails changes nothing. A `durable` one is
    /// flushed before it is answered, and so never makes a crash count as a loss.
    pub async fn write<B: AsMut<[u8]>>(
        &self,
        volume: ImageId,
        first: u64,
        mut buffer: B,
        durable: bool,
    ) -> (Result<()>, B)
    where
        D: Transfer<B>,
    {
        self.note_request();
        let (grant, op) = match self.prepare_write(volume, first, buffer.as_mut()).await {
            Ok(prepared) => prepared,
            Err(error) => return (Err(error), buffer),
        };
        let runs = Run::join(grant.places.iter().copied().enumerate());
        let (written, buffer) = Transfer::<B>::write(&self.device, buffer, &runs).await;
        let result = match written {
            Ok(()) => self.commit(volume, &op, grant, durable).await,
            Err(DeviceError::Gone) => Err(self.fail(DeviceError::Gone.into())),
            Err(error) => {
                self.end_unused_grant(grant);
                Err(error.into())
            }
        };
        let result = match result {
            Ok(Some(position)) => Box::pin(self.sync(position)).await,
            result => result.map(drop),
        };
        (result, buffer)
    }

    async fn prepare_write(
        &self,
        volume: ImageId,
        first: u64,
        bytes: &[u8],
    ) -> Result<(Grant, Op)> {
        let span = Span::of_bytes(first, bytes)?;
        let replaced = replaced(&self.map_for_changing(volume, &span).await?);
        let demand = Demand {
            purpose: match usize::from(replaced.own) == span.slots.len() {
                true => Purpose::Overwrite,
                false => Purpose::Growth,
            },
            blocks: span.slots.len() as u64,
            record: 0,
        };
        let grant = self.admit(demand).await?;
        let checksums = bytes.chunks(PAGE_SIZE).map(Checksum::of);
        let op = Op::Write {
            volume,
            first,
            blocks: grant.places.iter().copied().zip(checksums).collect(),
            replaced,
        };
        Ok((grant, op))
    }

    async fn map_for_changing(&self, volume: ImageId, span: &Span) -> Result<Mapping> {
        loop {
            let mapping = self.map(volume, span).await?;
            if !mapping.entries.contains(&Entry::Lost) || !self.has_freed_since(mapping.checkpoint)
            {
                return Ok(mapping);
            }
        }
    }

    /// Returns how far the log must be durable before the change is answered.
    async fn commit(
        &self,
        volume: ImageId,
        op: &Op,
        grant: Grant,
        durable: bool,
    ) -> Result<Option<Position>> {
        let mut grant = Some(grant);
        self.when_room_for(op, |state, bytes| {
            let appended = self.append_change(state, volume, (op, bytes), durable);
            if let Some(grant) = grant.take() {
                state.end_grant(grant, appended.is_ok());
            }
            if state.waiting > 0 {
                self.note_progress();
            }
            appended
        })
        .await
    }

    /// Makes blocks read as zeros, and frees those that no snapshot has. It takes time only for what
    /// is mapped. Each MiB is trimmed atomically.
    pub async fn trim(&self, volume: ImageId, blocks: Range<u64>) -> Result<()> {
        if blocks.end > MAX_BLOCKS || blocks.start > blocks.end {
            return Err(Error::OutOfRange);
        }
        let mut leaves = blocks.start / BLOCKS_PER_LEAF..blocks.end.div_ceil(BLOCKS_PER_LEAF);
        while !leaves.is_empty() {
            let search = async || self.differing_leaves(volume, None, leaves.clone()).await;
            let (mapped, next) = self.reread_if_moved(search).await?;
            let trim = |leaf| {
                let all = leaf * BLOCKS_PER_LEAF..(leaf + 1) * BLOCKS_PER_LEAF;
                self.trim_leaf(volume, overlap(&blocks, &all))
            };
            all(mapped.into_iter().map(trim)).await?;
            self.device.sleep(std::time::Duration::ZERO).await;
            leaves.start = next;
        }
        // A block may have been a hole only through another trim, which is not answered yet.
        let position = {
            let state = self.sound()?;
            let (_, version) = state.images.volume(volume)?;
            match state.log.tail_bytes {
                0 => version.changed_at,
                _ => version.recorded_at,
            }
        };
        self.sync(position).await
    }

    async fn trim_leaf(&self, volume: ImageId, blocks: Range<u64>) -> Result<()> {
        let count = (blocks.end - blocks.start) as u16;
        if count == 0 {
            return Ok(());
        }
        let span = Span::new(blocks.start, count.into())?;
        let mapping = self.map_for_changing(volume, &span).await?;
        if mapping.entries.iter().all(|it| *it == Entry::Hole) {
            return Ok(());
        }
        let replaced = replaced(&mapping);
        let demand = Demand {
            purpose: match replaced.own {
                0 => Purpose::Metadata,
                _ => Purpose::Trim,
            },
            blocks: 0,
            record: 0,
        };
        let op = Op::Trim {
            volume,
            first: blocks.start,
            count,
            replaced,
        };
        let grant = self.admit(demand).await?;
        self.commit(volume, &op, grant, false).await.map(drop)
    }

    /// Makes reads of a block fail until it is written, as a copy of a damaged block must. It is as
    /// durable as a write.
    pub async fn mark_damaged(&self, volume: ImageId, block: u64) -> Result<()> {
        let replaced = replaced(&self.map_for_changing(volume, &Span::new(block, 1)?).await?);
        let demand = Demand {
            purpose: Purpose::Growth,
            blocks: 0,
            record: 0,
        };
        let op = Op::MarkDamaged {
            volume,
            block,
            replaced,
        };
        let position = self.commit(volume, &op, self.admit(demand).await?, false);
        self.sync(position.await?.unwrap_or(0)).await
    }

    /// Makes the volume's completed writes and trims durable.
    pub async fn flush(&self, volume: ImageId) -> Result<()> {
        let position = self.sound()?.images.find(volume)?.1.changed_at;
        self.sync(position).await
    }
}

fn replaced(mapping: &Mapping) -> Replaced {
    let mut replaced = Replaced::default();
    for (_, block) in mapping.blocks() {
        match mapping.ownership.of(block.birth) {
            Owner::Itself => replaced.own += 1,
            Owner::Parent => replaced.parents += 1,
            Owner::Older => {}
        }
    }
    replaced
}
