//! Memory that the kernel gets in place of a caller's, so that a transfer which hangs can be left
//! behind with it.

use std::cell::RefCell;

const ALIGNMENT: usize = 4096;
const MAX_SPARE: usize = 64;
const MAX_SPARE_LENGTH: usize = (128 << 10) + ALIGNMENT;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// The buffer holds whatever its last user left.
pub struct BounceBuffer {
    memory: Vec<u8>,
    length: usize,
}

impl BounceBuffer {
    pub fn new(length: usize) -> Self {
        let spare = SPARE.with_borrow_mut(Vec::pop);
        let fitting = spare.filter(|memory| memory.len() >= length + ALIGNMENT);
        let memory = fitting.unwrap_or_else(|| vec![0; length + ALIGNMENT]);
        Self { memory, length }
    }

    /// Aligned for direct I/O. There are none after [`Self::take`].
    pub fn bytes(&mut self) -> &mut [u8] {
        let start = self.memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        self.memory
            .get_mut(start..start + self.length)
            .unwrap_or_default()
    }

    /// The bytes stay where they are.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.memory)
    }
}

impl Drop for BounceBuffer {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| {
            if spare.len() < MAX_SPARE && (1..=MAX_SPARE_LENGTH).contains(&self.memory.len()) {
                spare.push(self.take());
            }
        });
    }
}
