//! Ranges of bytes.

use std::ops::Range;

/// The pieces between multiples of `step`.
pub fn cut(bytes: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let steps = bytes.start / step..bytes.end.div_ceil(step);
    let pieces = steps.map(move |it| bytes.start.max(it * step)..bytes.end.min((it + 1) * step));
    pieces.filter(|piece| !piece.is_empty())
}
