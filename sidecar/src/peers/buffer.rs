//! Bytes that are written in place. Unlike a `Vec`, it zeroes its room only when it grows.

#[derive(Default)]
pub struct Buffer {
    room: Vec<u8>,
    filled: usize,
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.filled]
    }

    /// All the room after the bytes, which is at least `least`.
    pub fn spare(&mut self, least: usize) -> &mut [u8] {
        if self.room.len() < self.filled + least {
            let mut room = vec![0; (self.filled + least).max(2 * self.room.len())];
            room[..self.filled].copy_from_slice(self.bytes());
            self.room = room;
        }
        &mut self.room[self.filled..]
    }

    /// Counts what has been written to the spare room.
    pub fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    pub fn keep_last(&mut self, count: usize) {
        if count < self.filled {
            self.room.copy_within(self.filled - count..self.filled, 0);
            self.filled = count;
        }
    }

    /// Gives its memory back if it is empty, and has more than `most`.
    pub fn release_above(&mut self, most: usize) {
        if self.filled == 0 && self.room.len() > most {
            self.room = Vec::new();
        }
    }
}
