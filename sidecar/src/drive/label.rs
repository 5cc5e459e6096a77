//! Checks whose drive this is, and makes a new one ready.

use std::sync::Arc;

use davit_format::{DataArea, LABEL_OFFSET, LABEL_SLOT_SIZE, Label, Slotted, Stored};
use davit_sidecar_protocol::DriveSource;
use davit_spdk::{DmaBuffer, Result};
use uuid::Uuid;

use super::OpenError;
use super::block_device::BlockDevice;
use super::store_io::StoreIo;

/// Nothing is written before the label has been found to name this drive and node.
pub async fn claim(
    device: &Arc<BlockDevice>,
    source: &DriveSource,
    node: Uuid,
) -> Result<Label, OpenError> {
    read(device, source.id, node).await?;
    device.acquire(&source.location).await?;
    // Until now another host may have been changing the label.
    let (slots, stored) = read(device, source.id, node).await?;
    let mut label = stored.value;
    if !label.initialised
        && let Some(area) = &label.layout.data
    {
        initialise(device, area).await?;
    }
    label.initialised = true;
    // Both slots must say so before the drive gets a volume. Otherwise damage to one of them would
    // have the drive initialised again.
    let says_so =
        |slot| matches!(Label::decode(slot), Ok(Some(stored)) if stored.value.initialised);
    let stale = slots
        .chunks(LABEL_SLOT_SIZE)
        .filter(|slot| !says_so(slot))
        .count();
    write(device, &label, stored.sequence, stale).await?;
    Ok(label)
}

/// Into both slots, so that damage to one does not undo it.
pub async fn set_cluster(
    device: &BlockDevice,
    (drive, node): (Uuid, Uuid),
    cluster: Uuid,
) -> Result<(), OpenError> {
    let (_, mut stored) = read(device, drive, node).await?;
    stored.value.cluster = Some(cluster);
    write(device, &stored.value, stored.sequence, 2).await
}

/// Writes the label into the `slots` slots that follow write number `last`.
async fn write(
    device: &BlockDevice,
    label: &Label,
    last: u64,
    slots: usize,
) -> Result<(), OpenError> {
    for sequence in (last + 1..).take(slots) {
        let slot = label.encode(sequence).map_err(OpenError::Label)?;
        device
            .write_durably(LABEL_OFFSET + slot.offset, &slot.bytes)
            .await?;
    }
    Ok(())
}

/// Returns both slots, and the label in them.
async fn read(
    device: &BlockDevice,
    drive: Uuid,
    node: Uuid,
) -> Result<(DmaBuffer, Stored<Label>), OpenError> {
    let slots = device
        .read_without_lease(LABEL_OFFSET, 2 * LABEL_SLOT_SIZE as u64)
        .await?;
    let stored = Label::decode(&slots)
        .map_err(OpenError::Label)?
        .ok_or(OpenError::NoLabel)?;
    let label = &stored.value;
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
    Ok((slots, stored))
}

async fn initialise(device: &Arc<BlockDevice>, area: &DataArea) -> Result<()> {
    device
        .write_zeroes(area.records.start, area.records.length)
        .await?;
    StoreIo::format(Arc::clone(device), area).await
}
