//! DMA memory that is borrowed for one transfer. A reactor allocates it when it is first needed,
//! and keeps it.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::Semaphore;

use crate::{Buffer, DmaBuffer, Errno, Result};

const SMALL: usize = 4 << 10;

thread_local! {
    static SHELVES: [Rc<Shelf>; 2] = [Shelf::new(SMALL, 256), Shelf::new(Scratch::LONGEST, 32)];
}

struct Shelf {
    size: usize,
    free: RefCell<Vec<DmaBuffer>>,
    unlent: Semaphore,
}

impl Shelf {
    fn new(size: usize, count: usize) -> Rc<Self> {
        Rc::new(Self {
            size,
            free: RefCell::default(),
            unlent: Semaphore::new(count),
        })
    }
}

/// It holds whatever its last user left.
pub struct Scratch {
    /// Only drop takes it.
    buffer: Option<DmaBuffer>,
    length: usize,
    shelf: Rc<Shelf>,
}

impl Scratch {
    pub const LONGEST: usize = 128 << 10;

    /// Waits while all are lent, so nobody may hold one and ask for another.
    pub async fn borrow(length: usize) -> Result<Self> {
        let fitting = |all: &[Rc<Shelf>; 2]| all.iter().find(|it| it.size >= length).cloned();
        let shelf = SHELVES.with(fitting).ok_or(Errno::E2BIG)?;
        let permit = shelf.unlent.acquire().await.map_err(|_| Errno::ENOMEM)?;
        let kept = shelf.free.borrow_mut().pop();
        let buffer = Some(kept.map_or_else(|| DmaBuffer::new(shelf.size), Ok)?);
        permit.forget();
        Ok(Self {
            buffer,
            length,
            shelf,
        })
    }
}

// SAFETY: the bytes are a `DmaBuffer`'s, which only drop gives away.
unsafe impl Buffer for Scratch {
    fn bytes(&mut self) -> &mut [u8] {
        self.buffer
            .as_mut()
            .map_or(&mut [], |it| &mut it[..self.length])
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.shelf.free.borrow_mut().extend(self.buffer.take());
        self.shelf.unlent.add_permits(1);
    }
}
