//! Writes that are neighbours on a drive, and so reach the kernel as one.
//!
//! The store gives consecutive places to writes that arrive together, wherever they lie in their
//! volumes. Most of a small write's cost in the kernel is per request.

use io_uring::squeue::{Entry, Flags};
use io_uring::{opcode, types::Fd};

use crate::{Errno, Result};

/// Beyond this a longer request saves little, and delays the answers to its first writes.
const MAX_BYTES: usize = 128 << 10;

/// Where a write goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Destination {
    pub fd: i32,
    pub offset: u64,
    pub flags: Flags,
}

pub struct Gather {
    start: Destination,
    bytes: usize,
    vectors: Vec<libc::iovec>,
    /// That of each write, as it is pending.
    numbers: Vec<usize>,
}

impl Gather {
    pub fn new(start: Destination) -> Self {
        Self {
            start,
            bytes: 0,
            vectors: Vec::new(),
            numbers: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn is_continued_by(&self, next: Destination, length: usize) -> bool {
        let offset = self.start.offset + self.bytes as u64;
        next == Destination {
            offset,
            ..self.start
        } && self.bytes + length <= MAX_BYTES
    }

    pub fn push(&mut self, number: usize, bytes: *mut [u8]) {
        self.bytes += bytes.len();
        self.numbers.push(number);
        self.vectors.push(libc::iovec {
            iov_base: bytes.cast(),
            iov_len: bytes.len(),
        });
    }

    /// It points into this gather, which may move but must not change until the entry has completed.
    pub fn entry(&self) -> Entry {
        let Destination { fd, offset, flags } = self.start;
        let count = u32::try_from(self.vectors.len()).unwrap_or(u32::MAX);
        let write = opcode::Writev::new(Fd(fd), self.vectors.as_ptr(), count);
        write.offset(offset).build().flags(flags)
    }

    /// Each write's number, with its share of the result. One that a short write has not come to is
    /// to be tried again.
    pub fn share(&self, mut result: Result<usize>) -> impl Iterator<Item = (usize, Result<usize>)> {
        self.numbers
            .iter()
            .zip(&self.vectors)
            .map(move |(number, vector)| {
                let own = result.map(|left| left.min(vector.iov_len));
                if let Ok(left) = result {
                    let rest = left.checked_sub(vector.iov_len).filter(|rest| *rest > 0);
                    result = rest.ok_or(Errno::EAGAIN);
                }
                (*number, own)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_joined_and_share_the_result() {
        let flags = Flags::empty();
        let at = |fd, offset| Destination { fd, offset, flags };
        let mut gather = Gather::new(at(3, 100));
        (7..10).for_each(|number| gather.push(number, &mut [0; 4][..]));
        let joins = |(next, length)| gather.is_continued_by(next, length);
        let nexts = [
            (at(3, 112), MAX_BYTES - 12),
            (at(3, 112), MAX_BYTES - 11),
            (at(4, 112), 4),
            (at(3, 116), 4),
        ];
        assert_eq!(nexts.map(joins), [true, false, false, false]);

        let shares = |result| Vec::from_iter(gather.share(result));
        assert_eq!(shares(Ok(12)), [(7, Ok(4)), (8, Ok(4)), (9, Ok(4))]);
        assert_eq!(
            shares(Ok(6)),
            [(7, Ok(4)), (8, Ok(2)), (9, Err(Errno::EAGAIN))]
        );
        assert!(
            shares(Err(Errno::EIO))
                .iter()
                .all(|it| it.1 == Err(Errno::EIO))
        );
    }
}
