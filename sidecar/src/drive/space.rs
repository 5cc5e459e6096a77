//! The room that a drive really has. A sparse file has no more than its file system can give it.

use davit_format::CHUNK_SIZE;
use davit_spdk::disk::FileSystemSpace;

use super::store_device::BLOCK;

/// Not offered to volumes, since a file system needs room to map a file's blocks.
const FILE_SYSTEM_RESERVE: u64 = 4 << 20;

/// Bytes for volumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Space {
    pub capacity: u64,
    pub free: u64,
}

/// A drive as its layout and its file system see it.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub size: u64,
    pub in_layout: Space,
    pub file_system: Option<FileSystemSpace>,
}

/// What clients can write in sequence, in whole chunks. Its map takes a 250th, and even an empty
/// store takes a few pages.
impl From<davit_store::Space> for Space {
    fn from(blocks: davit_store::Space) -> Self {
        let for_data = |blocks: u64, spare: u64| {
            let bytes = ((blocks - blocks / 250) * BLOCK).saturating_sub(spare);
            bytes - bytes % CHUNK_SIZE
        };
        let capacity = for_data(blocks.capacity, 3 * CHUNK_SIZE / 4);
        let free = for_data(blocks.free, CHUNK_SIZE / 4).min(capacity);
        Self { capacity, free }
    }
}

/// The fewest used blocks with which a store's [`Space`] has at least so many bytes used.
pub(super) fn blocks_used_at(bytes: u64, store: davit_store::Space) -> u64 {
    let (mut low, mut high) = (0, store.capacity);
    while low < high {
        let used = low.midpoint(high);
        let free = store.capacity - used;
        let space = Space::from(davit_store::Space { free, ..store });
        match space.capacity - space.free >= bytes {
            true => high = used,
            false => low = used + 1,
        }
    }
    low
}

impl Usage {
    /// `all` are the node's drives, with this one. Those on one file system share its room, so
    /// that their sum is true too. The capacity shrinks with the room, so what is used stays true.
    pub fn real_space(self, all: &[Self]) -> Space {
        let Some(file_system) = self.file_system.filter(|_| self.in_layout.capacity > 0) else {
            return self.in_layout;
        };
        let sharers = all.iter().filter_map(|other| {
            let theirs = other
                .file_system
                .filter(|it| it.file_system == file_system.file_system)?;
            Some((theirs.available, other.holes()))
        });
        let (samples, holes): (Vec<_>, Vec<_>) = sharers.unzip();
        let available = samples.into_iter().min().unwrap_or(file_system.available);
        let lacking = match available.checked_sub(FILE_SYSTEM_RESERVE) {
            Some(room) => self.holes().saturating_sub(largest_share(room, holes)),
            None => self.in_layout.free,
        };
        let lacking = lacking
            .next_multiple_of(CHUNK_SIZE)
            .min(self.in_layout.free);
        Space {
            // No capacity at all would mean a drive with only a journal, and not a full one.
            capacity: self
                .in_layout
                .capacity
                .saturating_sub(lacking)
                .max(CHUNK_SIZE),
            free: self.in_layout.free - lacking,
        }
    }

    /// The free bytes that the file has yet to get from its file system.
    fn holes(self) -> u64 {
        let allocated = self
            .file_system
            .map_or(self.size, |file_system| file_system.allocated);
        self.size.saturating_sub(allocated).min(self.in_layout.free)
    }
}

/// Deals out `room` evenly, except that nobody gets more than they need.
fn largest_share(mut room: u64, mut needs: Vec<u64>) -> u64 {
    needs.sort_unstable();
    for (need, others) in needs.iter().zip((1..=needs.len() as u64).rev()) {
        if *need > room / others {
            return room / others;
        }
        room -= need;
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// All in MiB. Its layout takes 10, and its file system has `room` beyond the reserve.
    fn file(capacity: u64, used: u64, allocated: u64, room: u64) -> Usage {
        Usage {
            size: (capacity + 10) * MIB,
            in_layout: Space {
                capacity: capacity * MIB,
                free: (capacity - used) * MIB,
            },
            file_system: Some(FileSystemSpace {
                file_system: 1,
                available: room * MIB + FILE_SYSTEM_RESERVE,
                allocated: allocated * MIB,
            }),
        }
    }

    fn real(all: &[Usage]) -> Vec<(u64, u64)> {
        let spaces = all.iter().map(|drive| drive.real_space(all));
        spaces
            .map(|it| (it.capacity / MIB, it.free / MIB))
            .collect()
    }

    #[test]
    fn a_file_has_the_room_of_its_file_system_and_what_it_holds_already() {
        assert_eq!(real(&[file(100, 20, 21, 80)]), [(100, 80)]);
        assert_eq!(real(&[file(100, 20, 21, 79)]), [(99, 79)]);
        assert_eq!(real(&[file(100, 20, 21, 0)]), [(20, 0)]);
        assert_eq!(real(&[file(100, 20, 110, 0)]), [(100, 80)]);
        assert_eq!(real(&[file(100, 0, 1, 0)]), [(1, 0)]);
    }

    #[test]
    fn files_on_one_file_system_share_its_room() {
        let mut all = [10, 1000, 2000, 1000].map(|capacity| file(capacity, 0, 1, 110));
        all[3].file_system.as_mut().unwrap().file_system = 2;
        assert_eq!(real(&all), [(10, 10), (50, 50), (50, 50), (110, 110)]);
    }
}
