//! DMA memory that is borrowed for one transfer. A reactor allocates it when it is first needed,
//! and keeps it.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::Semaphore;

use crate::{Buffer, DmaBuffer, Errno, Result};

const SMALL: usize = 4 << 10;

thread_local! {
    static SIZE_CLASSES: [Rc<SizeClass>; 2] = [SizeClass::new(SMALL, 256), SizeClass::new(PooledBuffer::MAX_LENGTH, 32)];
}

struct SizeClass {
    size: usize,
    free: RefCell<Vec<DmaBuffer>>,
    available: Semaphore,
}

impl SizeClass {
    fn new(size: usize, count: usize) -> Rc<Self> {
        Rc::new(Self {
            size,
            free: RefCell::default(),
            available: Semaphore::new(count),
        })
    }
}

/// The buffer holds whatever its last user left.
pub struct PooledBuffer {
    /// `None` only during drop.
    buffer: Option<DmaBuffer>,
    length: usize,
    class: Rc<SizeClass>,
}

impl PooledBuffer {
    pub const MAX_LENGTH: usize = 128 << 10;

    /// Waits while all buffers are in use, so a caller must not hold one and ask for another.
    pub async fn borrow(length: usize) -> Result<Self> {
        let fitting = |all: &[Rc<SizeClass>; 2]| all.iter().find(|it| it.size >= length).cloned();
        let class = SIZE_CLASSES.with(fitting).ok_or(Errno::E2BIG)?;
        let permit = class.available.acquire().await.map_err(|_| Errno::ENOMEM)?;
        let kept = class.free.borrow_mut().pop();
        let buffer = Some(kept.map_or_else(|| DmaBuffer::new(class.size), Ok)?);
        permit.forget();
        Ok(Self {
            buffer,
            length,
            class,
        })
    }
}

// SAFETY: the bytes are a `DmaBuffer`'s, which only drop gives away.
unsafe impl Buffer for PooledBuffer {
    fn bytes(&mut self) -> &mut [u8] {
        self.buffer
            .as_mut()
            .map_or(&mut [], |it| &mut it[..self.length])
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        self.class.free.borrow_mut().extend(self.buffer.take());
        self.class.available.add_permits(1);
    }
}
