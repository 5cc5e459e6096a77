//! Reads a long extent at the drive's full speed.

use davit_format::Extent;
use davit_spdk::disk::Direction;
use davit_spdk::{DmaBuffer, Result, reactor};
use futures_util::future::join_all;

use super::block_device::BlockDevice;

/// Every extent of a layout is a multiple of it.
const READ_SIZE: usize = 512 << 10;
const READS_AT_ONCE: usize = 4;

/// Shows `visit` each piece of the extent with its offset in it, in no set order.
pub async fn scan(
    device: &BlockDevice,
    extent: Extent,
    piece: usize,
    visit: impl FnMut(u64, &[u8]),
) -> Result<()> {
    let visit = std::cell::RefCell::new(visit);
    let reader = async |reader| {
        let mut buffer = DmaBuffer::new(READ_SIZE)?;
        for offset in (0..extent.length)
            .step_by(READ_SIZE)
            .skip(reader)
            .step_by(READS_AT_ONCE)
        {
            let result;
            (result, buffer) = device
                .transfer(Direction::Read, buffer, extent.start + offset)
                .await;
            result?;
            for (offset, piece) in (offset..).step_by(piece).zip(buffer.chunks(piece)) {
                visit.borrow_mut()(offset, piece);
            }
            // A file in memory answers at once, and other drives' clients are waiting.
            reactor::sleep(std::time::Duration::from_micros(1)).await;
        }
        Ok(())
    };
    // Not `try_join_all`, which would abandon the other readers' I/O.
    join_all((0..READS_AT_ONCE).map(reader))
        .await
        .into_iter()
        .collect()
}
