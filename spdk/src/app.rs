//! Starts SPDK.

use std::ffi::c_void;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{convert::Infallible, ptr};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{Errno, Result, bdev, c_string, check, filled_options, numa, reactor, sys};

#[derive(Clone)]
pub struct Options {
    /// One reactor runs on each.
    pub cpus: Vec<u32>,
    pub memory: u64,
    pub hugepage_mount: Option<PathBuf>,
    pub pci: Pci,
    pub rpc_socket: PathBuf,
    pub always_poll: bool,
    /// How many volumes to size the pools for.
    pub volumes: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pci {
    Off,
    VirtualAddresses,
    PhysicalAddresses,
}

/// Buffers of each size that a reactor's share of the NVMe-oF transport keeps to itself.
pub(crate) const TRANSPORT_BUFFER_CACHE: u32 = 64;
/// The same for the bdev and accel layers, which rarely need any.
const LAYER_BUFFER_CACHE: u32 = 4;

/// What a reactor's caches may keep from the others, beyond the buffers that it has in use.
const CACHE_SLACK: u32 = 48;

static OPTIONS: OnceLock<Options> = OnceLock::new();

/// How many buffers of each kind one reactor's clients may have in use.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub capsules: u32,
    pub small: u32,
    pub large: u32,
    pub small_size: u32,
    pub volumes: u32,
}

struct Start {
    always_poll: bool,
    main: Box<dyn FnOnce()>,
}

/// Turns this thread into the main reactor and spawns `main` there. It returns only if SPDK cannot
/// start: the program ends by exiting, which is no different from the crash that it must survive.
pub fn run(options: &Options, main: impl Future<Output = ()> + 'static) -> Result<Infallible> {
    OPTIONS.set(options.clone()).map_err(|_| Errno::EALREADY)?;
    // A core dump would hold keys and volumes' data. A handler that is piped to ignores any limit.
    nix::sys::prctl::set_dumpable(false)?;
    // Each client has five sockets.
    let (_, max_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, max_files, max_files)?;
    reactor::choose_other_cpus(&options.cpus)?;
    size_pools(
        u32::try_from(options.cpus.len()).map_err(|_| Errno::EINVAL)?,
        options.volumes,
    )?;
    bdev::register_module();

    // SPDK's core ids end at 127, so reactors are numbered from 0 and mapped to their CPUs.
    let cores = options
        .cpus
        .iter()
        .enumerate()
        .map(|(core, cpu)| format!("{core}@{cpu}"));
    let cores = c_string(cores.collect::<Vec<_>>().join(","))?;
    let rpc_socket = c_string(options.rpc_socket.as_os_str().as_bytes())?;
    let mount = options.hugepage_mount.as_ref();
    let mount = mount
        .map(|path| c_string(path.as_os_str().as_bytes()))
        .transpose()?;

    let by_node = memory_by_node(options)?.map(c_string).transpose()?;

    let mut opts = filled_options(sys::spdk_app_opts_init);
    opts.name = c"davit-sidecar".as_ptr();
    opts.lcore_map = cores.as_ptr();
    opts.rpc_addr = rpc_socket.as_ptr();
    opts.mem_size = i32::try_from(options.memory.div_ceil(1 << 20)).map_err(|_| Errno::EINVAL)?;
    if let Some(by_node) = &by_node {
        opts.mem_size = -1;
        opts.env_context = by_node.as_ptr().cast_mut().cast();
    }
    opts.no_huge = mount.is_none();
    opts.hugedir = mount.as_deref().map_or(ptr::null(), |path| path.as_ptr());
    opts.no_pci = options.pci == Pci::Off;
    opts.iova_mode = match options.pci {
        Pci::PhysicalAddresses => c"pa".as_ptr(),
        // Without hugepages SPDK says so itself, and DPDK refuses to hear it twice.
        _ if mount.is_none() => ptr::null(),
        _ => c"va".as_ptr(),
    };
    opts.print_level = sys::SPDK_LOG_WARN;
    opts.msg_mempool_size = (1 << 16) - 1;
    // A trace would leave a file in /dev/shm at every crash.
    opts.num_entries = 0;
    opts.enable_coredump = false;
    opts.disable_signal_handlers = true;
    // The locks go by core id, which is 0 in every sidecar. The agent hands out CPUs.
    opts.disable_cpumask_locks = true;

    let start = Start {
        always_poll: options.always_poll,
        main: Box::new(|| reactor::spawn(main)),
    };
    // SAFETY: the strings outlive the call, and `started` takes the box at most once.
    unsafe {
        sys::spdk_app_start(
            &raw mut opts,
            Some(started),
            Box::into_raw(Box::new(start)).cast(),
        )
    };
    Err(Errno::ECANCELED)
}

unsafe extern "C" fn started(context: *mut c_void) {
    // SAFETY: `run` gave up a box of this type.
    let start = unsafe { Box::from_raw(context.cast::<Start>()) };
    match reactor::start_all(start.always_poll) {
        Ok(()) => (start.main)(),
        // SAFETY: this is the app thread of a running app.
        Err(errno) => unsafe { sys::spdk_app_stop(-(errno as i32)) },
    }
}

/// DPDK's option for the hugepages to take from each NUMA node.
fn memory_by_node(options: &Options) -> Result<Option<String>> {
    let Some(mount) = &options.hugepage_mount else {
        return Ok(None);
    };
    let page_size = nix::sys::statvfs::statvfs(mount)?.block_size();
    let pages = options.memory.div_ceil(page_size);
    let shares = numa::pages_by_node(Path::new("/sys"), &options.cpus, page_size, pages);
    Ok(shares.map(|shares| {
        let mebibytes = shares.iter().map(|it| ((it * page_size) >> 20).to_string());
        format!("--numa-mem={}", mebibytes.collect::<Vec<_>>().join(","))
    }))
}

pub(crate) fn options() -> Result<&'static Options> {
    OPTIONS.get().ok_or(Errno::EPERM)
}

pub(crate) fn buffers_per_reactor() -> Result<Buffers> {
    let Options { cpus, volumes, .. } = options()?;
    let iobuf = filled_options(sys::spdk_iobuf_get_opts);
    let share = |total: u64| u32::try_from(total / cpus.len() as u64).map_err(|_| Errno::EINVAL);
    Ok(Buffers {
        capsules: share(400 * u64::from(*volumes))?.clamp(512, 2048),
        small: share(iobuf.small_pool_count)? - CACHE_SLACK,
        large: share(iobuf.large_pool_count)? - CACHE_SLACK,
        small_size: iobuf.small_bufsize,
        volumes: *volumes,
    })
}

/// SPDK's default pools take over 300 MiB. A request that finds a pool empty waits its turn.
fn size_pools(reactors: u32, volumes: u32) -> Result<()> {
    let mut iobuf = filled_options(sys::spdk_iobuf_get_opts);
    let volumes = volumes.min(75);
    iobuf.small_pool_count = u64::from(512 + 512 * reactors + 40 * volumes);
    iobuf.large_pool_count = u64::from(128 + 128 * reactors + 12 * volumes);
    // SAFETY: SPDK has not started, so nothing reads the options yet.
    check(unsafe { sys::spdk_iobuf_set_opts(&raw const iobuf) })?;

    let mut bdev = filled_options(sys::spdk_bdev_get_opts);
    bdev.bdev_io_pool_size = (1 << 14) - 1 + 1024 * (reactors - 1);
    bdev.bdev_auto_examine = false;
    bdev.iobuf_small_cache_size = LAYER_BUFFER_CACHE;
    bdev.iobuf_large_cache_size = LAYER_BUFFER_CACHE;
    // SAFETY: as above.
    check(unsafe { sys::spdk_bdev_set_opts(&raw mut bdev) })?;

    let mut accel = filled_options(sys::spdk_accel_get_opts);
    accel.small_cache_size = LAYER_BUFFER_CACHE;
    accel.large_cache_size = LAYER_BUFFER_CACHE;
    // SAFETY: as above.
    check(unsafe { sys::spdk_accel_set_opts(&raw const accel) })
}
