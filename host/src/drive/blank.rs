//! Whether a drive is blank, and making it so.
//!
//! Reading a large drive takes hours. So only a small one, or a file that is mostly holes, is read
//! whole. Of the others, both ends are read, and samples from all of the rest.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, SeekFrom, fadvise, seek};
use rustix::io::Errno;

const FULL_READ_LIMIT: u64 = 256 << 20;
const END_SIZE: u64 = 4 << 20;
const SAMPLES: u64 = 256;
const SAMPLE_SIZE: u64 = ZEROS.len() as u64;
/// Every signature that libblkid knows lies this close to an end of the drive.
const SIGNATURE_REACH: u64 = 32 << 20;
static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

pub(crate) fn is_blank(file: &File, size: u64) -> io::Result<bool> {
    // Reading ahead would multiply each sample, and fill a file's holes with cached pages.
    fadvise(file, 0, None, Advice::Random)?;
    for piece in places(file, size)?.into_iter().flat_map(pieces) {
        if !is_zero(file, &piece)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Zeroes all that [`is_blank`] reads, apart from `kept`. The rest keeps its old bytes.
pub(crate) fn make_blank(file: &File, size: u64, kept: Range<u64>) -> io::Result<()> {
    for place in places(file, size)? {
        zero(file, place.start..place.end.min(kept.start))?;
        zero(file, place.start.max(kept.end)..place.end)?;
    }
    file.sync_all()
}

/// The start goes last, so that an erasure that is cut short still shows as needed.
pub(crate) fn erase_signatures(file: &File, size: u64) -> io::Result<()> {
    zero(
        file,
        size.saturating_sub(SIGNATURE_REACH).max(SIGNATURE_REACH)..size,
    )?;
    file.sync_all()?;
    zero(file, 0..size.min(SIGNATURE_REACH))?;
    file.sync_all()
}

/// Writes only where there is something else, so that a file keeps its holes.
fn zero(file: &File, range: Range<u64>) -> io::Result<()> {
    for piece in pieces(range) {
        if !is_zero(file, &piece)? {
            file.write_all_at(zeros(&piece), piece.start)?;
        }
    }
    Ok(())
}

fn is_zero(file: &File, piece: &Range<u64>) -> io::Result<bool> {
    let mut bytes = zeros(piece).to_vec();
    file.read_exact_at(&mut bytes, piece.start)?;
    Ok(bytes == zeros(piece))
}

fn zeros(piece: &Range<u64>) -> &'static [u8] {
    &ZEROS[..usize::try_from(piece.end - piece.start).unwrap_or(ZEROS.len())]
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    (range.step_by(ZEROS.len())).map(move |start| start..end.min(start + SAMPLE_SIZE))
}

fn places(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
    let (mut extents, mut total, mut offset) = (Vec::new(), 0, 0);
    while total <= FULL_READ_LIMIT {
        let Some(extent) = next_extent(file, offset, size)? else {
            return Ok(extents);
        };
        (total, offset) = (total + extent.end - extent.start, extent.end);
        extents.push(extent);
    }
    let step = size / SAMPLES / SAMPLE_SIZE * SAMPLE_SIZE;
    let samples = (1..SAMPLES).map(|index| index * step..index * step + SAMPLE_SIZE);
    let ends = [0..END_SIZE, size - END_SIZE..size];
    Ok(ends.into_iter().chain(samples).collect())
}

/// The first run from `offset` that is no hole.
fn next_extent(file: &File, offset: u64, size: u64) -> io::Result<Option<Range<u64>>> {
    let extent = match seek(file, SeekFrom::Data(offset)) {
        Ok(start) => start..seek(file, SeekFrom::Hole(start))?.min(size),
        Err(Errno::NXIO) => size..size,
        // A block device knows no holes.
        Err(Errno::INVAL) => offset..size,
        Err(errno) => return Err(errno.into()),
    };
    Ok(Some(extent).filter(|extent| !extent.is_empty()))
}
