//! The NVMe/TCP target. It lives on the main reactor, and every reactor serves its connections.
//!
//! A `subsystem` exports one volume, and its owner's [`Policy`] decides who connects and how fast.
//! Hooks in SPDK's transport call `queues` for each connection and `admission` for each request.
//! Both find the subsystem in the `registry`. `clients` and `quota` share the node's limits.

mod admission;
mod clients;
mod policy;
mod queues;
mod quota;
mod registry;
mod secret;
mod socket_owner;
mod status;
mod subsystem;

use std::ffi::{c_char, c_void};
use std::net::SocketAddr;
use std::ptr::NonNull;

use nix::sys::resource::{Resource, getrlimit};

pub use clients::{ClientCount, client_count};
pub use policy::{ClientQueue, ConnectDecision, Policy};
pub use registry::set_deleted;
pub use secret::Secret;
pub use subsystem::{Fence, Queues, Subsystem, SubsystemIdentity};

use crate::app::{self, TRANSPORT_BUFFER_CACHE};
use crate::callback::{call, finish, finish_status, wait_for};
use crate::{Errno, Result, c_string, check, filled_options, reactor, sys};

/// Optional NVMe commands that are not offered: compare, reservations and copy. SPDK would forget
/// reservations at a restart, and emulate the others without regard to FUA.
const UNSUPPORTED_COMMANDS: u16 = 1 | 1 << 5 | 1 << 8;

/// The target is never destroyed.
pub struct Target {
    raw: NonNull<sys::spdk_nvmf_tgt>,
    addresses: Vec<sys::spdk_nvme_transport_id>,
}

struct SharedTarget(NonNull<sys::spdk_nvmf_tgt>);

// SAFETY: it is used only to make a poll group, which SPDK wants done on the group's own thread.
unsafe impl Send for SharedTarget {}

impl SharedTarget {
    fn add_poll_group(self) -> Result<()> {
        // SAFETY: the target is never destroyed, and neither is the group or its thread.
        let group = unsafe { sys::spdk_nvmf_poll_group_create(self.0.as_ptr()) };
        NonNull::new(group).ok_or(Errno::ENOMEM)?;
        reactor::spawn(queues::close_stalled_queues());
        admission::set_up(app::buffers_per_reactor()?)
    }
}

impl Target {
    /// Nothing listens on the `addresses` until [`Target::listen`].
    pub async fn new(
        addresses: impl Iterator<Item = SocketAddr>,
        max_subsystems: u32,
    ) -> Result<Self> {
        reactor::require_main()?;
        let addresses: Vec<_> = addresses.map(transport_id).collect::<Result<_>>()?;
        queues::install_hooks();
        copy_when_sending()?;
        let mut opts = sys::spdk_nvmf_target_opts {
            size: size_of::<sys::spdk_nvmf_target_opts>(),
            max_subsystems,
            dhchap_digests: u32::MAX,
            // None or ffdhe2048: SPDK picks the largest, and a reactor computes it for each queue.
            dhchap_dhgroups: 0b11,
            ..Default::default()
        };
        for (to, from) in opts.name.iter_mut().zip(b"nvmf_tgt") {
            *to = *from as c_char;
        }
        // SAFETY: SPDK copies the options.
        let raw = NonNull::new(unsafe { sys::spdk_nvmf_tgt_create(&raw mut opts) })
            .ok_or(Errno::ENOMEM)?;
        for reactor in reactor::all() {
            let target = SharedTarget(raw);
            reactor.run(async || target.add_poll_group()).await??;
        }
        let transport = new_transport().await?;
        // SAFETY: both are live, and the target owns the transport from here on.
        call::<()>(|done| unsafe {
            sys::spdk_nvmf_tgt_add_transport(raw.as_ptr(), transport, Some(finish_status), done)
        })
        .await?;
        limit_clients(addresses.len())?;
        Ok(Self { raw, addresses })
    }

    /// Opens the port and runs `start_subsystems` before any client gets an answer, since one that
    /// is told that its subsystem does not exist may give up for good.
    pub async fn listen<T>(&self, start_subsystems: impl Future<Output = T>) -> Result<T> {
        let target = self.raw.as_ptr();
        let mut opts = filled_options(sys::spdk_nvmf_listen_opts_init);
        // SAFETY: the target is live.
        wait_for::<()>(|done| unsafe {
            sys::spdk_nvmf_tgt_pause_polling(target, Some(finish_status), done)
        })
        .await?;
        let listening = self.addresses.iter().try_for_each(|address| {
            // SAFETY: SPDK copies the address and the options.
            check(unsafe { sys::spdk_nvmf_tgt_listen_ext(target, address, &raw mut opts) })
        });
        let result = match listening {
            Ok(()) => Ok(start_subsystems.await),
            Err(errno) => Err(errno),
        };
        // SAFETY: the target is live.
        wait_for::<()>(|done| unsafe {
            sys::spdk_nvmf_tgt_resume_polling(target, Some(finish_status), done)
        })
        .await?;
        result
    }
}

fn limit_clients(addresses: usize) -> Result<()> {
    let options = app::options()?;
    let resources = clients::Resources {
        volumes: options.volumes,
        addresses: u32::try_from(addresses).map_err(|_| Errno::EINVAL)?,
        free_memory: options.memory.saturating_sub(crate::memory_used()),
        open_files: getrlimit(Resource::RLIMIT_NOFILE)?.0,
    };
    clients::with_ledger(|ledger| *ledger = clients::Ledger::new(&resources));
    Ok(())
}

/// Without the copy, the kernel goes on sending from a closed socket's buffers while other volumes'
/// requests reuse them.
fn copy_when_sending() -> Result<()> {
    let mut opts = sys::spdk_sock_impl_opts::default();
    let (posix, mut size) = (c"posix".as_ptr(), size_of_val(&opts));
    // SAFETY: the size is that of the structure.
    check(unsafe { sys::spdk_sock_impl_get_opts(posix, &raw mut opts, &raw mut size) })?;
    opts.enable_zerocopy_send_server = false;
    // SAFETY: as above, and no socket exists yet.
    check(unsafe { sys::spdk_sock_impl_set_opts(posix, &raw const opts, size) })
}

async fn new_transport() -> Result<*mut sys::spdk_nvmf_transport> {
    unsafe extern "C" fn created(done: *mut c_void, transport: *mut sys::spdk_nvmf_transport) {
        let status = NonNull::new(transport).map_or(-libc::EINVAL, |_| 0);
        // SAFETY: the context comes from the `wait_for` below.
        unsafe { finish(done, transport, status) }
    }
    let mut opts = sys::spdk_nvmf_transport_opts::default();
    // SAFETY: the size is that of the structure.
    if !unsafe {
        sys::spdk_nvmf_transport_opts_init(c"TCP".as_ptr(), &raw mut opts, size_of_val(&opts))
    } {
        return Err(Errno::EPROTONOSUPPORT);
    }
    let reactors = u16::try_from(reactor::all().len()).map_err(|_| Errno::EINVAL)?;
    opts.max_qpairs_per_ctrlr = clients::QUEUES_PER_CLIENT;
    opts.max_aq_depth = 32;
    opts.buf_cache_size = TRANSPORT_BUFFER_CACHE;
    opts.num_shared_buffers = TRANSPORT_BUFFER_CACHE * u32::from(reactors);
    // One buffer holds the largest I/O, so that a request's memory is contiguous.
    opts.io_unit_size = opts.max_io_size;
    opts.acceptor_poll_rate = 2000;
    opts.disable_command_passthru = true;
    opts.oncs &= !UNSUPPORTED_COMMANDS;
    opts.fuses = 0;
    // SAFETY: SPDK copies the options.
    wait_for(|done| unsafe {
        sys::spdk_nvmf_transport_create_async(c"TCP".as_ptr(), &raw mut opts, Some(created), done)
    })
    .await
}

fn transport_id(address: SocketAddr) -> Result<sys::spdk_nvme_transport_id> {
    let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
    let (ip, port) = (address.ip(), address.port());
    let text = c_string(format!(
        "trtype:TCP adrfam:{family} traddr:{ip} trsvcid:{port}"
    ))?;
    let mut id = sys::spdk_nvme_transport_id::default();
    // SAFETY: it fills the id from a C string.
    check(unsafe { sys::spdk_nvme_transport_id_parse(&raw mut id, text.as_ptr()) })?;
    Ok(id)
}
