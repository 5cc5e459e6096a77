//! Hands a blobstore's I/O to Rust code.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use crate::{Errno, Result, sys};

pub const BLOCK_SIZE: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceOperation {
    Read,
    Write,
    WriteZeroes,
    Discard,
}

/// One I/O of a store, in bytes from its start. Dropping the request completes it, by default with
/// a failure. That must not happen before the handler returns, or a long recovery would overflow
/// the stack.
pub struct DeviceRequest {
    pub operation: DeviceOperation,
    pub offset: u64,
    pub length: u64,
    bytes: NonNull<[u8]>,
    callback: sys::spdk_bs_dev_cb_args,
    result: Result<()>,
}

impl DeviceRequest {
    pub fn complete(mut self, result: Result<()>) {
        self.result = result;
    }

    /// Empty unless this is a read or write. The store does not align it for direct I/O.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the store leaves this memory alone until it has its answer.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for DeviceRequest {
    fn drop(&mut self) {
        // EIO is the only failure after which an unload still frees the store.
        let status = self.result.map_or(-libc::EIO, |()| 0);
        if let Some(callback) = self.callback.cb_fn {
            // SAFETY: this is the I/O's only answer, and a request is not `Send`.
            unsafe { callback(self.callback.channel, self.callback.cb_arg, status) }
        }
    }
}

#[repr(C)]
struct Device {
    raw: sys::spdk_bs_dev,
    handler: Box<dyn Fn(DeviceRequest)>,
}

/// The store frees the result through `destroy`. It needs the other functions only for blobs' data.
pub(super) fn new(size: u64, handler: Box<dyn Fn(DeviceRequest)>) -> *mut sys::spdk_bs_dev {
    let raw = sys::spdk_bs_dev {
        create_channel: Some(create_channel),
        destroy_channel: Some(destroy_channel),
        destroy: Some(destroy),
        read: Some(transfer::<false>),
        write: Some(transfer::<true>),
        write_zeroes: Some(zero_or_discard::<true>),
        unmap: Some(zero_or_discard::<false>),
        blockcnt: size / u64::from(BLOCK_SIZE),
        blocklen: BLOCK_SIZE,
        phys_blocklen: BLOCK_SIZE,
        ..Default::default()
    };
    Box::into_raw(Box::new(Device { raw, handler })).cast()
}

/// The store only tests a channel for null and passes it back.
extern "C" fn create_channel(_: *mut sys::spdk_bs_dev) -> *mut sys::spdk_io_channel {
    ptr::dangling_mut()
}

extern "C" fn destroy_channel(_: *mut sys::spdk_bs_dev, _: *mut sys::spdk_io_channel) {}

unsafe extern "C" fn destroy(device: *mut sys::spdk_bs_dev) {
    // SAFETY: `new` gave up this box, and the store destroys it once, with no I/O in flight.
    drop(unsafe { Box::from_raw(device.cast::<Device>()) });
}

unsafe extern "C" fn transfer<const WRITE: bool>(
    device: *mut sys::spdk_bs_dev,
    _: *mut sys::spdk_io_channel,
    memory: *mut c_void,
    block: u64,
    blocks: u32,
    callback: *mut sys::spdk_bs_dev_cb_args,
) {
    let operation = match WRITE {
        true => DeviceOperation::Write,
        false => DeviceOperation::Read,
    };
    let bytes = NonNull::new(memory.cast())
        .map(|start| NonNull::slice_from_raw_parts(start, blocks as usize * BLOCK_SIZE as usize));
    // SAFETY: these are the store's own arguments.
    unsafe { submit(device, operation, bytes, block, blocks.into(), callback) }
}

unsafe extern "C" fn zero_or_discard<const ZERO: bool>(
    device: *mut sys::spdk_bs_dev,
    _: *mut sys::spdk_io_channel,
    block: u64,
    blocks: u64,
    callback: *mut sys::spdk_bs_dev_cb_args,
) {
    let operation = match ZERO {
        true => DeviceOperation::WriteZeroes,
        false => DeviceOperation::Discard,
    };
    // SAFETY: these are the store's own arguments.
    unsafe { submit(device, operation, None, block, blocks, callback) }
}

/// # Safety
///
/// `device` comes from [`new`], and `callback` and `bytes` from one call by its store.
unsafe fn submit(
    device: *mut sys::spdk_bs_dev,
    operation: DeviceOperation,
    bytes: Option<NonNull<[u8]>>,
    block: u64,
    blocks: u64,
    callback: *mut sys::spdk_bs_dev_cb_args,
) {
    // SAFETY: `raw` is the first field of a live `Device`, and the answer is valid during the call.
    let (device, callback) = unsafe { (&*device.cast::<Device>(), *callback) };
    (device.handler)(DeviceRequest {
        operation,
        offset: block * u64::from(BLOCK_SIZE),
        length: blocks * u64::from(BLOCK_SIZE),
        bytes: bytes.unwrap_or(NonNull::slice_from_raw_parts(NonNull::dangling(), 0)),
        callback,
        result: Err(Errno::EIO),
    });
}
