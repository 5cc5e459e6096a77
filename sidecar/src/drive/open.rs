//! Brings a drive online.

use std::sync::Arc;

use davit_format::{DataArea, FormatError, StoreArea};
use davit_sidecar_protocol::DriveSource;
use davit_spdk::{Errno, PooledBuffer};
use davit_store::Settings;
use uuid::Uuid;

use super::block_device::{BlockDevice, LeaseError};
use super::label::{LabelSlots, nonce};
use super::store_device::{BLOCK, Cache, Store, StoreDevice};
use super::tail::Tail;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it cannot be opened ({0})")]
    Unavailable(Errno),
    #[error("it has no Davit label")]
    NoLabel,
    #[error("its label cannot be used: {0}")]
    Label(FormatError),
    #[error("its label is that of drive {drive} of node {node}")]
    Another { drive: Uuid, node: Uuid },
    #[error("it has {size} bytes, and its label needs {needed}")]
    Shrunk { size: u64, needed: u64 },
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error("one of its records cannot be used: {0}")]
    Record(FormatError),
    #[error("it keeps format 1, since it cannot be converted: {0}")]
    Conversion(davit_store::Error),
    #[error("its store cannot be opened: {0}")]
    Store(#[from] davit_store::Error),
    #[error("I/O to it failed ({0})")]
    Io(#[from] Errno),
}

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
