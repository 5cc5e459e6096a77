//! Reads and writes single blocks through the device's own buffers.

use std::cell::RefCell;

use davit_format::store::{PAGE_SIZE, Page, Place};
use futures_util::future::join_all;

use crate::device::{Device, DeviceError, MAX_BUFFER_BLOCKS, Run};
use crate::error::{Error, Result};

const READS_AT_ONCE: usize = 4;

/// Shows `visit` each block with its index in `places`, in no set order. It gets `None` for a block
/// that the drive has twice failed to read by itself.
pub async fn scan(
    device: &impl Device,
    places: &[Place],
    visit: impl FnMut(usize, Option<&Page>),
) -> Result<()> {
    let visit = RefCell::new(visit);
    let read = async |first: usize, places: &[Place]| -> Result<()> {
        let show = |index, page: Option<&Page>| visit.borrow_mut()(first + index, page);
        if read_together(device, places, |index, page| show(index, Some(page))).await? {
            return Ok(());
        }
        for (index, place) in places.iter().enumerate() {
            let alone =
                async || read_together(device, &[*place], |_, it| show(index, Some(it))).await;
            if !alone().await? && !alone().await? {
                show(index, None);
            }
        }
        Ok(())
    };
    if places.len() <= MAX_BUFFER_BLOCKS {
        return read(0, places).await;
    }
    let parts = places.chunks(MAX_BUFFER_BLOCKS);
    let parts: Vec<_> = parts.zip((0..).step_by(MAX_BUFFER_BLOCKS)).collect();
    for parts in parts.chunks(READS_AT_ONCE) {
        all(parts.iter().map(|(places, first)| read(*first, places))).await?;
    }
    Ok(())
}

/// Returns `false` if the drive has failed the request.
async fn read_together(
    device: &impl Device,
    places: &[Place],
    mut visit: impl FnMut(usize, &Page),
) -> Result<bool> {
    if places.is_empty() {
        return Ok(true);
    }
    let runs = Run::join(places.iter().copied().enumerate());
    match device.read(device.buffer(places.len()).await?, &runs).await {
        (Ok(()), mut buffer) => {
            let pages = buffer.as_mut().as_chunks().0.iter().enumerate();
            pages.for_each(|(index, page)| visit(index, page));
            Ok(true)
        }
        (Err(DeviceError::Gone), _) => Err(DeviceError::Gone.into()),
        (Err(_), _) => Ok(false),
    }
}

pub async fn read_all(device: &impl Device, places: &[Place]) -> Result<Vec<Option<Box<Page>>>> {
    let mut pages = vec![None; places.len()];
    let keep = |index: usize, page: Option<&Page>| pages[index] = page.map(|it| Box::new(*it));
    scan(device, places, keep).await?;
    Ok(pages)
}

pub async fn write(device: &impl Device, pages: &[(Place, &Page)]) -> Result<()> {
    for pages in pages.chunks(MAX_BUFFER_BLOCKS) {
        let mut buffer = device.buffer(pages.len()).await?;
        for (block, (_, page)) in buffer.as_mut().as_chunks_mut().0.iter_mut().zip(pages) {
            *block = **page;
        }
        let runs = Run::join(pages.iter().map(|(place, _)| *place).enumerate());
        device.write(buffer, &runs).await.0?;
    }
    Ok(())
}

/// Overwrites blocks that nothing refers to any more. One that cannot be written stays as it is.
pub async fn erase(device: &impl Device, places: &[Place]) -> Result<()> {
    let zeros = Vec::from_iter(places.iter().map(|place| (*place, &[0; PAGE_SIZE])));
    match write(device, &zeros).await {
        Err(Error::Device(DeviceError::Io | DeviceError::Full)) => Ok(()),
        result => result,
    }
}

/// Not `try_join_all`, which would abandon the others' I/O at the first error.
pub async fn all<T>(tasks: impl IntoIterator<Item: Future<Output = Result<T>>>) -> Result<Vec<T>> {
    join_all(tasks).await.into_iter().collect()
}
