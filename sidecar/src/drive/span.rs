//! Cuts a byte range at chunk edges.

use std::ops::Range;

use davit_format::CHUNK_SIZE;
use davit_spdk::blob::CLUSTERS_PER_PAGE;

#[derive(Debug, PartialEq, Eq)]
pub enum Span {
    /// Bytes inside one chunk.
    Part(Range<u64>),
    /// Chunks that one release can take.
    Whole(Range<u64>),
}

/// The pieces between multiples of `step`.
pub fn cut(bytes: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let steps = bytes.start / step..bytes.end.div_ceil(step);
    let pieces = steps.map(move |it| bytes.start.max(it * step)..bytes.end.min((it + 1) * step));
    pieces.filter(|piece| !piece.is_empty())
}

pub fn split(mut bytes: Range<u64>) -> impl Iterator<Item = Span> {
    std::iter::from_fn(move || {
        let Range { start, end } = Some(bytes.clone()).filter(|rest| !rest.is_empty())?;
        let first = start / CHUNK_SIZE;
        let stop = (end / CHUNK_SIZE).min((first + 1).next_multiple_of(CLUSTERS_PER_PAGE));
        if start.is_multiple_of(CHUNK_SIZE) && first < stop {
            bytes.start = stop * CHUNK_SIZE;
            Some(Span::Whole(first..stop))
        } else {
            bytes.start = end.min((first + 1) * CHUNK_SIZE);
            Some(Span::Part(start..bytes.start))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::Span::{Part, Whole};
    use super::*;

    const M: u64 = CHUNK_SIZE;

    #[test]
    fn ranges_are_cut_at_chunk_and_page_edges() {
        let spans = |bytes| split(bytes).collect::<Vec<_>>();
        assert_eq!(spans(M..M), []);
        assert_eq!(spans(0..4096), [Part(0..4096)]);
        assert_eq!(
            spans(M - 4096..M + 4096),
            [Part(M - 4096..M), Part(M..M + 4096)]
        );
        assert_eq!(spans(M..2 * M), [Whole(1..2)]);
        assert_eq!(
            spans(4096..600 * M + 4096),
            [
                Part(4096..M),
                Whole(1..512),
                Whole(512..600),
                Part(600 * M..600 * M + 4096)
            ]
        );
    }
}
