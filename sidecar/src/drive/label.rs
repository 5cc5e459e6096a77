//! Checks whose drive this is, and gives it a store: an empty one, or one around format 1's data.

use std::sync::Arc;

use davit_format::{DataArea, LABEL_OFFSET, LABEL_SLOT_SIZE, Label, Slotted, StoreArea};
use davit_sidecar_protocol::DriveSource;
use davit_store::{Geometry, OldRecords};
use davit_types::now_ms;
use uuid::Uuid;

use super::OpenError;
use super::block_device::BlockDevice;
use super::store_device::StoreDevice;

/// A drive's label, and what its two slots hold.
pub struct LabelSlots {
    pub label: Label,
    sequence: u64,
    are_equal: bool,
}

impl LabelSlots {
    /// Takes the lease. Nothing is written before the label has been found to name this drive and
    /// node.
    pub async fn claim(
        device: &Arc<BlockDevice>,
        source: &DriveSource,
        node: Uuid,
    ) -> Result<Self, OpenError> {
        Self::read(device, source.id, node).await?;
        device.acquire(&source.location).await?;
        // Until now another host may have been changing the label.
        Self::read(device, source.id, node).await
    }

    async fn read(device: &BlockDevice, drive: Uuid, node: Uuid) -> Result<Self, OpenError> {
        let slots = device
            .read_without_lease(LABEL_OFFSET, 2 * LABEL_SLOT_SIZE as u64)
            .await?;
        let stored = Label::decode(&slots)
            .map_err(OpenError::Label)?
            .ok_or(OpenError::NoLabel)?;
        let label = stored.value;
        if (label.drive, label.node) != (drive, node) {
            return Err(OpenError::Another {
                drive: label.drive,
                node: label.node,
            });
        }
        let (size, needed) = (device.disk().size(), label.layout.end());
        if size < needed {
            return Err(OpenError::Shrunk { size, needed });
        }
        let has_it = |slot| matches!(Label::decode(slot), Ok(Some(it)) if it.value == label);
        Ok(Self {
            are_equal: slots.chunks(LABEL_SLOT_SIZE).all(has_it),
            sequence: stored.sequence,
            label,
        })
    }

    /// Gives the drive a store, unless it has one.
    pub async fn ensure_store(&mut self, device: &Arc<BlockDevice>) -> Result<(), OpenError> {
        let (label, old_records) = self.prepare_store(device).await?;
        self.write(device, label).await?;
        if let Some(records) = old_records {
            records
                .erase(&StoreDevice::flushed_by_caller(device))
                .await?;
        }
        Ok(())
    }

    /// Returns the label under which the store counts. Until that is written, the drive is as good
    /// as it was.
    pub async fn prepare_store(
        &self,
        device: &Arc<BlockDevice>,
    ) -> Result<(Label, Option<OldRecords>), OpenError> {
        let (mut label, mut old_records) = (self.label.clone(), None);
        let device = StoreDevice::flushed_by_caller(device);
        let new = |partition| StoreArea {
            scrubbed: now_ms() / 1000,
            ..StoreArea::new(partition)
        };
        let area = match label.layout.data {
            Some(DataArea::Store(area)) if label.initialised => Some(area),
            Some(DataArea::Store(area)) => Some(new(area.partition)),
            Some(DataArea::Blobstore(old)) => Some(new(old.partition)),
            None => None,
        };
        match (label.layout.data, area.as_ref().map(Geometry::from)) {
            (_, Some(geometry)) if !label.initialised => {
                davit_store::format(device, geometry, nonce()).await?;
            }
            (Some(DataArea::Blobstore(old)), Some(geometry)) => {
                let converted = davit_store::convert(device, &old, geometry, nonce());
                old_records = Some(Box::pin(converted).await.map_err(OpenError::Conversion)?);
            }
            _ => {}
        }
        (label.layout.data, label.initialised) = (area.map(DataArea::Store), true);
        Ok((label, old_records))
    }

    /// Afterwards both slots have the label, so that damage to one brings back no earlier one. The
    /// first write is the one that counts.
    pub async fn write(&mut self, device: &BlockDevice, label: Label) -> Result<(), OpenError> {
        let writes = match (label == self.label, self.are_equal) {
            (true, true) => 0,
            (true, false) => 1,
            (false, _) => 2,
        };
        for _ in 0..writes {
            let sequence = self.sequence.saturating_add(1);
            let slot = label.encode(sequence).map_err(OpenError::Label)?;
            self.are_equal = false;
            (device.write_durably(LABEL_OFFSET + slot.offset, &slot.bytes)).await?;
            (self.label, self.sequence) = (label.clone(), sequence);
        }
        self.are_equal = true;
        Ok(())
    }
}

pub fn nonce() -> u64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}
