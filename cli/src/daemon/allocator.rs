//! Keeps the agent small after it has moved volumes' data.

/// Below a chunk, and above all else that the agent often allocates.
const MMAP_THRESHOLD: libc::c_int = 256 << 10;

/// By default glibc comes to serve chunks from its arenas, each of which then keeps many.
#[expect(unsafe_code)]
pub fn return_large_buffers() {
    // SAFETY: it only sets a number, and no other thread runs yet.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD) };
}
