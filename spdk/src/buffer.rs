//! Memory that a drive can read and write.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

use crate::{Errno, Result, reactor, sys};

/// Bytes that can be handed to a [`crate::disk::Disk`].
///
/// # Safety
///
/// The bytes are SPDK's DMA memory, and stay valid and in place while the value lives, even if it
/// is moved or leaked.
pub unsafe trait Buffer {
    fn bytes(&mut self) -> &mut [u8];
}

/// Zeroed, page-aligned memory from SPDK's own pool.
pub struct DmaBuffer(NonNull<[u8]>);

impl DmaBuffer {
    pub fn new(length: usize) -> Result<Self> {
        reactor::current().ok_or(Errno::EPERM)?;
        let any_node = sys::SPDK_ENV_NUMA_ID_ANY;
        // SAFETY: a reactor runs, so SPDK's allocator is ready.
        let start = unsafe {
            sys::spdk_zmalloc(
                length,
                4096,
                ptr::null_mut(),
                any_node,
                sys::SPDK_MALLOC_DMA,
            )
        };
        let start = NonNull::new(start.cast()).ok_or(Errno::ENOMEM)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, length)))
    }
}

impl Deref for DmaBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the allocation is initialised and ours until drop.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for DmaBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the allocation is initialised and ours alone until drop.
        unsafe { self.0.as_mut() }
    }
}

// SAFETY: the bytes come from `spdk_zmalloc` and only drop frees them.
unsafe impl Buffer for DmaBuffer {
    fn bytes(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for DmaBuffer {
    fn drop(&mut self) {
        // SAFETY: an operation in flight owns its buffer, so nothing else uses the allocation.
        unsafe { sys::spdk_free(self.0.as_ptr().cast()) }
    }
}

/// The bytes that are taken from SPDK's pool, on all NUMA nodes.
pub fn memory_used() -> u64 {
    let on_node = |node: i32| {
        let mut stats = sys::spdk_env_dpdk_mem_stats::default();
        // SAFETY: it only fills the structure, and refuses a node that has no pool.
        unsafe { sys::spdk_env_dpdk_get_mem_stats(&raw mut stats, node.cast_unsigned()) };
        stats.heap_allocsz_bytes
    };
    // SAFETY: these only read the list of nodes, which a running reactor implies.
    let first = reactor::current().map(|_| unsafe { sys::spdk_env_get_first_numa_id() });
    let nodes = std::iter::successors(first, |node| {
        // SAFETY: as above.
        Some(unsafe { sys::spdk_env_get_next_numa_id(*node) })
    });
    nodes
        .take_while(|node| *node != i32::MAX)
        .map(on_node)
        .sum()
}
