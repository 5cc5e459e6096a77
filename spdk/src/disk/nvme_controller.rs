//! The admin side of an NVMe controller. Every call here may block.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use super::HANG_SECONDS;
use crate::reactor::nvme_queue::{Queue, outcome};
use crate::{Errno, Result, check, lock, sys};

/// Detaches on drop, which also frees any queues.
pub struct Controller(NonNull<sys::spdk_nvme_ctrlr>);

// SAFETY: the driver guards a controller's admin calls with a lock of its own.
unsafe impl Send for Controller {}

pub struct Namespace {
    pub size: u64,
    pub sector_size: u64,
    pub flags: u32,
}

impl Controller {
    pub fn connect(address: &CStr) -> Result<Self> {
        let mut id = sys::spdk_nvme_transport_id::default();
        // SAFETY: it fills the id from a C string.
        check(unsafe { sys::spdk_nvme_transport_id_parse(&raw mut id, address.as_ptr()) })?;
        // The driver's first call makes up a host NQN without its lock. A second call at that
        // moment would attach its controller under one name, and look for it under another.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = lock(&ONE_AT_A_TIME);
        // SAFETY: the id names one controller, and no options means the defaults.
        let controller = unsafe { sys::spdk_nvme_connect(&raw const id, ptr::null(), 0) };
        let controller = Self(NonNull::new(controller).ok_or(Errno::ENODEV)?);
        let timeout = u64::from(HANG_SECONDS) * 1_000_000;
        // SAFETY: the controller is attached, and the callback uses no context.
        unsafe {
            sys::spdk_nvme_ctrlr_register_timeout_callback(
                controller.raw(),
                timeout,
                timeout,
                Some(timed_out),
                ptr::null_mut(),
            );
        }
        Ok(controller)
    }

    /// Describes a namespace and makes `count` queues for it.
    pub fn open(&self, nsid: u32, count: usize) -> Result<(Namespace, Vec<Queue>)> {
        // SAFETY: the controller is attached. A namespace lives as long as it does.
        let namespace = NonNull::new(unsafe { sys::spdk_nvme_ctrlr_get_ns(self.raw(), nsid) });
        let namespace = namespace.ok_or(Errno::ENXIO)?;
        let raw = namespace.as_ptr();
        // SAFETY: these only read the live namespace.
        let (size, sector_size, metadata, flags) = unsafe {
            (
                sys::spdk_nvme_ns_get_size(raw),
                sys::spdk_nvme_ns_get_sector_size(raw).into(),
                sys::spdk_nvme_ns_get_md_size(raw),
                sys::spdk_nvme_ns_get_flags(raw),
            )
        };
        if metadata != 0 || !4096_u64.is_multiple_of(sector_size) {
            return Err(Errno::EMEDIUMTYPE);
        }
        let queues =
            (0..count).map(|_| self.new_queue_pair().map(|pair| Queue { namespace, pair }));
        let described = Namespace {
            size,
            sector_size,
            flags,
        };
        Ok((described, queues.collect::<Result<_>>()?))
    }

    fn new_queue_pair(&self) -> Result<NonNull<sys::spdk_nvme_qpair>> {
        let mut opts = sys::spdk_nvme_io_qpair_opts::default();
        let size = size_of_val(&opts);
        // SAFETY: the controller is attached, and the size is that of the structure.
        unsafe { sys::spdk_nvme_ctrlr_get_default_io_qpair_opts(self.raw(), &raw mut opts, size) };
        // One doorbell write per turn, not one per command.
        opts.__bindgen_anon_1.delay_cmd_submit = true;
        // SAFETY: as above.
        NonNull::new(unsafe {
            sys::spdk_nvme_ctrlr_alloc_io_qpair(self.raw(), &raw const opts, size)
        })
        .ok_or(Errno::ENOMEM)
    }

    pub fn check(&self) -> Result<()> {
        // SAFETY: the id lives as long as the controller. The scan only marks removed controllers.
        unsafe { sys::spdk_nvme_scan_attached(sys::spdk_nvme_ctrlr_get_transport_id(self.raw())) };
        // SAFETY: the controller is attached.
        let failed = unsafe {
            sys::spdk_nvme_ctrlr_process_admin_completions(self.raw()) < 0
                || sys::spdk_nvme_ctrlr_is_failed(self.raw())
        };
        if failed { Err(Errno::ENODEV) } else { Ok(()) }
    }

    /// The driver reads it again when the controller says that a namespace has changed.
    pub fn size_of(&self, nsid: u32) -> Result<u64> {
        // SAFETY: the controller is attached.
        let namespace = NonNull::new(unsafe { sys::spdk_nvme_ctrlr_get_ns(self.raw(), nsid) });
        // SAFETY: a namespace lives as long as its controller.
        Ok(unsafe { sys::spdk_nvme_ns_get_size(namespace.ok_or(Errno::ENODEV)?.as_ptr()) })
    }

    pub fn smart_log(&self) -> Result<Vec<u8>> {
        const HEALTH_PAGE: u8 = 2;
        const WHOLE_CONTROLLER: u32 = u32::MAX;
        let (sender, receiver) = mpsc::channel();
        let read = Box::into_raw(Box::new(LogRead {
            page: [0; 512],
            sender,
        }));
        // SAFETY: the box holds 512 bytes, and only `log_read` frees it.
        check(unsafe {
            let page = (&raw mut (*read).page).cast();
            sys::spdk_nvme_ctrlr_cmd_get_log_page(
                self.raw(),
                HEALTH_PAGE,
                WHOLE_CONTROLLER,
                page,
                512,
                0,
                Some(log_read),
                read.cast(),
            )
        })?;
        loop {
            self.check()?;
            if let Ok(page) = receiver.recv_timeout(Duration::from_millis(1)) {
                return page;
            }
        }
    }

    fn raw(&self) -> *mut sys::spdk_nvme_ctrlr {
        self.0.as_ptr()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        // SAFETY: no reactor has a queue of it: either none was handed out, or all were removed.
        unsafe { sys::spdk_nvme_detach(self.raw()) };
    }
}

struct LogRead {
    page: [u8; 512],
    sender: mpsc::Sender<Result<Vec<u8>>>,
}

unsafe extern "C" fn log_read(context: *mut c_void, entry: *const sys::spdk_nvme_cpl) {
    // SAFETY: `smart_log` gave up this box, and the entry is valid during the call.
    let (read, entry) = unsafe { (Box::from_raw(context.cast::<LogRead>()), &*entry) };
    let _abandoned = read
        .sender
        .send(outcome(entry).map(|()| read.page.to_vec()));
}

/// A drive that hangs is failed. Its commands' memory will be reused, so it first loses its right
/// to write there.
unsafe extern "C" fn timed_out(
    _: *mut c_void,
    controller: *mut sys::spdk_nvme_ctrlr,
    _: *mut sys::spdk_nvme_qpair,
    _: u16,
) {
    const PCI_COMMAND: u32 = 4;
    const BUS_MASTER: u16 = 1 << 2;
    let mut command = 0;
    // SAFETY: the driver passes a live controller, and ours are all PCIe devices.
    unsafe {
        let device = sys::spdk_nvme_ctrlr_get_pci_device(controller);
        sys::spdk_pci_device_cfg_read16(device, &raw mut command, PCI_COMMAND);
        sys::spdk_pci_device_cfg_write16(device, command & !BUS_MASTER, PCI_COMMAND);
        sys::spdk_nvme_ctrlr_fail(controller);
    }
}
