//! Allocates room for each mirror's bitmap in the drives' journal partitions.

use std::rc::Rc;
use std::sync::Arc;

use davit_format::{Extent, JOURNAL_PAGE_SIZE, JournalCopy, JournalLocation};
use davit_spdk::Result;
use uuid::Uuid;

use crate::drive::Drive;
use crate::node::{Node, errno};
use crate::redundancy::OpenJournal;

/// More would only slow the first write to a region, and fill the volume's record.
const MAX_COPIES: usize = 4;

impl Node {
    pub(super) fn find_journal(&self, volume: Uuid) -> Result<Option<OpenJournal>> {
        let mirror = self.volume(volume).map_err(errno)?.record.mirror;
        let online =
            |it: &JournalCopy| Some((Arc::clone(&self.drive(it.drive).ok()?.device), it.start));
        let journal = mirror.and_then(|it| it.journal);
        Ok(journal.map(|location| OpenJournal {
            copies: location.copies.iter().filter_map(online).collect(),
            location,
        }))
    }

    /// May take the pages of a volume whose drive is offline. That volume then finds its journal
    /// invalid.
    pub(super) async fn move_journal(
        &self,
        volume: Uuid,
        id: Uuid,
        pages: Vec<u8>,
    ) -> Result<Option<OpenJournal>> {
        let drives = self.online_drives();
        let length = pages.len() as u64;
        let room = |drive: &Rc<Drive>| {
            let start = first_gap(drive.journal?, self.pages_on(drive.id), length)?;
            Some((Rc::clone(drive), Extent { start, length }))
        };
        let healthy = drives.iter().filter(|drive| !drive.device.has_failed());
        let targets: Vec<_> = healthy.filter_map(room).take(MAX_COPIES).collect();
        let taken = targets.iter().map(|(drive, it)| (drive.id, *it)).collect();
        self.journal_moves.borrow_mut().insert(volume, taken);

        let locations: Vec<_> = (targets.iter())
            .map(|(drive, it)| (Arc::clone(&drive.device), it.start))
            .collect();
        let written = OpenJournal::write_copies(&locations, vec![(0, pages)]).await;
        let written = targets.iter().zip(written).filter(|(_, written)| *written);
        let copies: Vec<_> = written
            .map(|((drive, it), _)| JournalCopy {
                drive: drive.id,
                start: it.start,
            })
            .collect();
        let pages = length / JOURNAL_PAGE_SIZE;
        let location = (!copies.is_empty()).then_some(JournalLocation { id, pages, copies });
        let stored = self.update_record(volume, |record| {
            if let Some(mirror) = &mut record.mirror {
                mirror.journal = location;
            }
        });
        let stored = stored.await;
        self.journal_moves.borrow_mut().remove(&volume);
        stored.map_err(errno)?;
        self.find_journal(volume)
    }

    fn pages_on(&self, drive: Uuid) -> Vec<Extent> {
        let mut taken = self.volumes.pick(|_, volume| {
            let location = volume.record.mirror.as_ref()?.journal.as_ref()?;
            let start = location.copies.iter().find(|it| it.drive == drive)?.start;
            let length = location.pages * JOURNAL_PAGE_SIZE;
            Some(Extent { start, length })
        });
        let moves = self.journal_moves.borrow();
        let arriving = moves.values().flatten().filter(|(to, _)| *to == drive);
        taken.extend(arriving.map(|(_, extent)| *extent));
        taken
    }
}

fn first_gap(area: Extent, mut taken: Vec<Extent>, length: u64) -> Option<u64> {
    taken.sort_by_key(|it| it.start);
    let mut start = area.start;
    for extent in taken {
        if extent.start < start + length {
            start = start.max(extent.end());
        }
    }
    (start + length <= area.end()).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_go_to_the_first_gap_that_holds_them() {
        let extent = |(start, length)| Extent { start, length };
        let gap = |length| {
            first_gap(
                extent((10, 10)),
                [(15, 2), (10, 2), (11, 2)].map(extent).into(),
                length,
            )
        };
        assert_eq!([1, 2, 3, 4].map(gap), [Some(13), Some(13), Some(17), None]);
    }
}
