//! Block devices that Rust code serves.

mod request;

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use uuid::Uuid;

pub use request::{Operation, Request};

use crate::callback::{call, finish_status};
use crate::{Errno, Result, c_string, check, reactor, sys};

pub struct Geometry {
    pub size: u64,
    pub block_size: u32,
    /// No read or write that arrives crosses a multiple of this many bytes.
    pub boundary: u32,
    /// Clients are told that a write is atomic unless it crosses a multiple of this many bytes.
    pub atomic_write: u32,
}

/// Takes the requests that arrive on one reactor.
pub type Handler = Box<dyn Fn(Request)>;

/// A registered block device.
pub struct Bdev(NonNull<Device>);

struct Device {
    raw: sys::spdk_bdev,
    name: CString,
    new_handler: Box<dyn Fn() -> Handler + Send + Sync>,
}

static MODULE: AtomicPtr<sys::spdk_bdev_module> = AtomicPtr::new(ptr::null_mut());
static FUNCTIONS: AtomicPtr<sys::spdk_bdev_fn_table> = AtomicPtr::new(ptr::null_mut());

/// Called once, before SPDK starts.
pub(crate) fn register_module() {
    extern "C" fn nothing_to_do() -> c_int {
        0
    }
    let module = Box::into_raw(Box::new(sys::spdk_bdev_module {
        name: c"davit".as_ptr(),
        module_init: Some(nothing_to_do),
        ..Default::default()
    }));
    // SAFETY: the module is never freed, and no other thread uses SPDK's list yet.
    unsafe { sys::spdk_bdev_module_list_add(module) };
    MODULE.store(module, Ordering::Release);
    let functions = sys::spdk_bdev_fn_table {
        destruct: Some(destruct),
        submit_request: Some(submit),
        io_type_supported: Some(supports),
        get_io_channel: Some(sys::spdk_get_io_channel),
        ..Default::default()
    };
    FUNCTIONS.store(Box::into_raw(Box::new(functions)), Ordering::Release);
}

impl Bdev {
    /// Each reactor that uses the device calls `new_handler` for its own.
    pub fn register(
        uuid: Uuid,
        geometry: &Geometry,
        new_handler: impl Fn() -> Handler + Send + Sync + 'static,
    ) -> Result<Self> {
        reactor::require_main()?;
        let name = c_string(uuid.to_string())?;
        let blocks_per_boundary = geometry.boundary / geometry.block_size;
        let mut raw = sys::spdk_bdev {
            name: name.as_ptr().cast_mut(),
            product_name: c"Davit head".as_ptr().cast_mut(),
            blocklen: geometry.block_size,
            blockcnt: geometry.size / u64::from(geometry.block_size),
            write_cache: 1,
            required_alignment: 12,
            optimal_io_boundary: blocks_per_boundary,
            atomic_write_blocks: u16::try_from(geometry.atomic_write / geometry.block_size)
                .map_err(|_| Errno::EINVAL)?,
            max_num_segments: 1,
            module: MODULE.load(Ordering::Acquire),
            fn_table: FUNCTIONS.load(Ordering::Acquire),
            ..Default::default()
        };
        raw.uuid.u.raw = uuid.into_bytes();
        raw.__bindgen_anon_1.set_split_on_optimal_io_boundary(1);
        let device = Box::leak(Box::new(Device {
            raw,
            name,
            new_handler: Box::new(new_handler),
        }));
        let (name, context) = (device.name.as_ptr(), ptr::from_mut(device).cast::<c_void>());
        let bdev = Self(NonNull::new(context.cast()).ok_or(Errno::ENOMEM)?);
        let handler_size = u32::try_from(size_of::<Handler>()).map_err(|_| Errno::EINVAL)?;
        // SAFETY: the device stays in place until `free`, which runs when its last channel is gone.
        let status = unsafe {
            (*bdev.raw()).ctxt = context;
            sys::spdk_io_device_register(
                context,
                Some(open_channel),
                Some(close_channel),
                handler_size,
                name,
            );
            sys::spdk_bdev_register(bdev.raw())
        };
        if let Err(errno) = check(status) {
            // SAFETY: the bdev layer did not take the device.
            unsafe { sys::spdk_io_device_unregister(context, Some(free)) };
            return Err(errno);
        }
        Ok(bdev)
    }

    pub(crate) fn name(&self) -> &CStr {
        // SAFETY: the device lives until `unregister`, and SPDK never writes this field.
        unsafe { &(*self.0.as_ptr()).name }
    }

    /// Says whether the size has changed.
    pub(crate) fn grow(&self, size: u64) -> Result<bool> {
        // SAFETY: the device is registered, and only this thread changes these fields.
        let (block_size, before) = unsafe { ((*self.raw()).blocklen, (*self.raw()).blockcnt) };
        let blocks = size / u64::from(block_size);
        // SAFETY: the device is registered.
        check(unsafe { sys::spdk_bdev_notify_blockcnt_change(self.raw(), blocks) })?;
        Ok(blocks != before)
    }

    /// Waits until every user has closed the device.
    pub async fn unregister(self) -> Result<()> {
        let context = self.0.as_ptr().cast();
        // SAFETY: the device is registered, and this is the main reactor, as `Bdev` is not `Send`.
        call::<()>(|done| unsafe {
            sys::spdk_bdev_unregister(self.raw(), Some(finish_status), done)
        })
        .await?;
        // SAFETY: the bdev layer has let go of the device.
        unsafe { sys::spdk_io_device_unregister(context, Some(free)) };
        Ok(())
    }

    fn raw(&self) -> *mut sys::spdk_bdev {
        // SAFETY: the device lives until `unregister`.
        unsafe { &raw mut (*self.0.as_ptr()).raw }
    }
}

unsafe extern "C" fn open_channel(device: *mut c_void, handler: *mut c_void) -> c_int {
    // SAFETY: SPDK passes our device, and room for a handler that is aligned like a pointer.
    unsafe {
        handler
            .cast::<Handler>()
            .write(((*device.cast::<Device>()).new_handler)())
    };
    0
}

unsafe extern "C" fn close_channel(_: *mut c_void, handler: *mut c_void) {
    // SAFETY: `open_channel` wrote the handler, on this thread.
    unsafe { handler.cast::<Handler>().drop_in_place() }
}

unsafe extern "C" fn free(device: *mut c_void) {
    // SAFETY: `register` leaked this box, and it has no channel left.
    drop(unsafe { Box::from_raw(device.cast::<Device>()) });
}

/// The device is freed by `Bdev::unregister`, so that the handle never dangles.
extern "C" fn destruct(_: *mut c_void) -> c_int {
    0
}

extern "C" fn supports(_: *mut c_void, kind: sys::spdk_bdev_io_type) -> bool {
    matches!(
        kind,
        sys::SPDK_BDEV_IO_TYPE_READ
            | sys::SPDK_BDEV_IO_TYPE_WRITE
            | sys::SPDK_BDEV_IO_TYPE_FLUSH
            | sys::SPDK_BDEV_IO_TYPE_UNMAP
            | sys::SPDK_BDEV_IO_TYPE_WRITE_ZEROES
    )
}

unsafe extern "C" fn submit(channel: *mut sys::spdk_io_channel, io: *mut sys::spdk_bdev_io) {
    reactor::stay_awake();
    // SAFETY: SPDK hands over a live I/O. Reads and writes have block parameters, and for them it
    // finds aligned memory and then calls `dispatch`.
    unsafe {
        match u32::from((*io).type_) {
            sys::SPDK_BDEV_IO_TYPE_READ | sys::SPDK_BDEV_IO_TYPE_WRITE => {
                let length = (*io).u.bdev.num_blocks * u64::from((*(*io).bdev).blocklen);
                sys::spdk_bdev_io_get_buf(io, Some(dispatch), length);
            }
            _ => dispatch(channel, io, true),
        }
    }
}

unsafe extern "C" fn dispatch(
    channel: *mut sys::spdk_io_channel,
    io: *mut sys::spdk_bdev_io,
    ready: bool,
) {
    // SAFETY: the I/O is ours until it is completed, which only the request does.
    if let Some(request) = unsafe { Request::take(io, ready) } {
        // SAFETY: a channel's context follows its header, and holds what `open_channel` wrote.
        let handler = unsafe {
            &*channel
                .byte_add(sys::SPDK_IO_CHANNEL_STRUCT_SIZE as usize)
                .cast::<Handler>()
        };
        handler(request);
    }
}
