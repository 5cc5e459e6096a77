//! Brings a drive online.

use std::sync::Arc;

use davit_format::{DataArea, StoreArea};
use davit_sidecar_protocol::DriveSource;
use davit_spdk::PooledBuffer;
use davit_store::Settings;
use uuid::Uuid;

use super::block_device::BlockDevice;
use super::label::{LabelSlots, nonce};
use super::open_error::OpenError;
use super::store_device::{BLOCK, Cache, Store, StoreDevice};
use super::tail::Tail;

/// Runs `work` on a device that it has opened. The device is closed again if that fails.
pub async fn with_device<T>(
    source: &DriveSource,
    work: impl AsyncFnOnce(&Arc<BlockDevice>) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    let device = BlockDevice::open(&source.location).await;
    let device = device.map_err(OpenError::Unavailable)?;
    // Only closing ends the I/O of a drive that hangs.
    let watch = async {
        device.failure().await;
        device.close().await;
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = work(&device) => outcome,
        never = watch => never,
    };
    if outcome.is_err() {
        device.close().await;
    }
    outcome
}

/// Converts a drive of format 1 up to the last step, so that it keeps that format.
pub async fn try_conversion(source: &DriveSource, node: Uuid) -> Result<(), OpenError> {
    let device = with_device(source, async |device| {
        let slots = LabelSlots::claim(device, source, node).await?;
        if let Some(DataArea::Blobstore(_)) = slots.label.layout.data {
            slots.prepare_store(device).await?;
        }
        Ok(Arc::clone(device))
    });
    device.await?.close().await;
    Ok(())
}

pub async fn open_store(
    device: &Arc<BlockDevice>,
    source: &DriveSource,
    area: &StoreArea,
) -> Result<Store, OpenError> {
    let device = StoreDevice {
        cache: cache(device, source).await,
        device: Arc::clone(device),
    };
    let settings = Settings {
        largest_write: PooledBuffer::MAX_LENGTH as u64 / BLOCK,
        ..Settings::default()
    };
    Ok(Store::open(device, area.into(), settings, nonce()).await?)
}

async fn cache(device: &BlockDevice, source: &DriveSource) -> Cache {
    if !device.disk().has_volatile_cache() {
        return Cache::Ignored;
    }
    match Tail::open(source).await {
        Ok(tail) => Cache::Tracked(Arc::new(tail)),
        Err(errno) => {
            let id = source.id;
            tracing::warn!(
                "drive {id} flushes each write, since it can have no tail file: {errno}"
            );
            Cache::WrittenThrough
        }
    }
}
