//! A client's I/O.

use std::ptr::NonNull;
use std::time::Duration;

use crate::{Buffer, Errno, Result, sys};

const FORCE_UNIT_ACCESS: u32 = 1 << 30;
const NAMESPACE_IS_WRITE_PROTECTED: u32 = 0x20;
const UNRECOVERED_READ_ERROR: u32 = 0x81;
const PATH_IS_INACCESSIBLE: u32 = 0x02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write { durable: bool },
    Flush,
    Trim,
    WriteZeroes,
}

/// One I/O with its memory. Dropping the request answers the client, by default with a failure.
pub struct Request {
    io: NonNull<sys::spdk_bdev_io>,
    result: Result<()>,
    pub operation: Operation,
    pub offset: u64,
    pub length: u64,
    bytes: NonNull<[u8]>,
}

impl Request {
    /// Fails an I/O that has no memory or that we do not serve.
    ///
    /// # Safety
    ///
    /// `io` was submitted to our module on this thread, and nothing else will complete it.
    pub(super) unsafe fn take(io: *mut sys::spdk_bdev_io, has_memory: bool) -> Option<Self> {
        let mut request = Self {
            io: NonNull::new(io)?,
            result: Err(Errno::EIO),
            operation: Operation::Flush,
            offset: 0,
            length: 0,
            bytes: NonNull::slice_from_raw_parts(NonNull::dangling(), 0),
        };
        // SAFETY: the I/O is live. The union is plain data, and is used only for block operations.
        let (kind, block_size, params) =
            unsafe { ((*io).type_, (*(*io).bdev).blocklen, &(*io).u.bdev) };
        request.operation = match u32::from(kind) {
            sys::SPDK_BDEV_IO_TYPE_READ => Operation::Read,
            sys::SPDK_BDEV_IO_TYPE_WRITE => {
                // SAFETY: every view of this dword is plain data.
                let durable = unsafe { params.nvme_cdw12.raw } & FORCE_UNIT_ACCESS != 0;
                Operation::Write { durable }
            }
            sys::SPDK_BDEV_IO_TYPE_FLUSH => Operation::Flush,
            sys::SPDK_BDEV_IO_TYPE_UNMAP => Operation::Trim,
            sys::SPDK_BDEV_IO_TYPE_WRITE_ZEROES => Operation::WriteZeroes,
            _ => return None,
        };
        request.offset = params.offset_blocks * u64::from(block_size);
        request.length = params.num_blocks * u64::from(block_size);
        if matches!(request.operation, Operation::Read | Operation::Write { .. }) {
            // SAFETY: a read or write has `iovcnt` vectors.
            let vector = (has_memory && params.iovcnt == 1).then(|| unsafe { *params.iovs })?;
            let length = usize::try_from(request.length)
                .ok()
                .filter(|length| *length <= vector.iov_len)?;
            request.bytes =
                NonNull::slice_from_raw_parts(NonNull::new(vector.iov_base.cast())?, length);
        }
        Some(request)
    }

    /// The time since the bdev layer received the request.
    pub fn age(&self) -> Duration {
        // SAFETY: the I/O is live, and the clock is set up before any I/O exists.
        let (ticks, rate) = unsafe {
            let submitted = sys::spdk_bdev_io_get_submit_tsc(self.io.as_ptr());
            (
                sys::spdk_get_ticks().saturating_sub(submitted),
                sys::spdk_get_ticks_hz(),
            )
        };
        Duration::from_nanos(ticks.saturating_mul(1000) / (rate / 1_000_000).max(1))
    }

    /// `ENOSPC` and `EROFS` reach the client as such, `ENODATA` as a media error, and `ENOLINK`
    /// sends it to another path. Any other error is an internal one.
    pub fn complete(mut self, result: Result<()>) {
        self.result = result;
    }
}

// SAFETY: the transport's memory is DMA memory, and is the I/O's until drop completes it.
unsafe impl Buffer for Request {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `take` checked the length against the vector's, and the I/O is ours alone.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let code = match self.result {
            Ok(()) => sys::SPDK_NVME_SC_SUCCESS,
            Err(Errno::ENOSPC) => sys::SPDK_NVME_SC_CAPACITY_EXCEEDED,
            Err(Errno::EROFS) => NAMESPACE_IS_WRITE_PROTECTED,
            Err(Errno::ENOLINK) => PATH_IS_INACCESSIBLE,
            Err(Errno::ENODATA) => UNRECOVERED_READ_ERROR,
            Err(_) => sys::SPDK_NVME_SC_INTERNAL_DEVICE_ERROR,
        };
        let kind = match self.result {
            Err(Errno::ENOLINK) => sys::SPDK_NVME_SCT_PATH,
            Err(Errno::ENODATA) => sys::SPDK_NVME_SCT_MEDIA_ERROR,
            _ => sys::SPDK_NVME_SCT_GENERIC,
        };
        // SAFETY: this is the I/O's only completion, and a request is not `Send`.
        unsafe {
            sys::spdk_bdev_io_complete_nvme_status(
                self.io.as_ptr(),
                0,
                kind.cast_signed(),
                code.cast_signed(),
            )
        }
    }
}
