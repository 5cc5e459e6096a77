//! The size that a volume must have.

use davit_api::{ALLOCATION_UNIT, MAX_VOLUME_SIZE, Size};

use super::Bytes;
use crate::{Cause, Reason};

/// For a volume that has `present` bytes. Lowering a bound takes nothing from it.
pub fn desired(
    size: &Bytes,
    max_size: Option<&Bytes>,
    max_of_pool: Option<&str>,
    present: u64,
) -> Result<u64, Cause> {
    let out_of_range = |why: String| Err(Reason::SizeOutOfRange.because(why));
    let asked = Bytes::or_zero(Some(size))?.0;
    if !(1..=MAX_VOLUME_SIZE).contains(&asked) {
        let most = Size(MAX_VOLUME_SIZE);
        return out_of_range(format!("size must be between 1 byte and {most}"));
    }
    let size = asked.next_multiple_of(ALLOCATION_UNIT);
    if size < present {
        return out_of_range(format!("the volume has {present} bytes and cannot shrink"));
    }
    let of_pool = pool_bound(max_of_pool)?;
    for (bound, name) in [
        (Bytes::or_zero(max_size)?.0, "maxSize"),
        (of_pool, "the pool's logicalVolumeMaxSize"),
    ] {
        if bound > 0 && asked > bound && size > present {
            let (size, bound) = (Size(size), Size(bound));
            return out_of_range(format!("{size} is more than {name} of {bound}"));
        }
    }
    Ok(size)
}

/// Whether a spec of this size would ask a volume that has `present` bytes to shrink.
pub fn would_shrink(size: &Bytes, present: u64) -> bool {
    (size.parse()).is_ok_and(|it| it.0.saturating_add(ALLOCATION_UNIT) <= present)
}

/// 0 is none.
pub fn pool_bound(text: Option<&str>) -> Result<u64, Cause> {
    let size = (text.filter(|it| !it.trim().is_empty())).map_or(Ok(Size(0)), str::parse);
    Ok(size.map_err(|error| Reason::PoolNotReady.because(error))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_bounded_only_when_it_grows() {
        let mebibytes = |(asked, present): (&str, u64)| {
            let size = desired(
                &Bytes::Text(asked.into()),
                None,
                Some("4 mi"),
                present << 20,
            );
            size.ok().map(|it| it >> 20)
        };
        assert_eq!(
            [("1", 0), ("4Mi", 1), ("8Mi", 8)].map(mebibytes),
            [1, 4, 8].map(Some)
        );
        assert_eq!(
            [("0", 0), ("5Mi", 4), ("1Mi", 2), ("99999999P", 0)].map(mebibytes),
            [None; 4]
        );
    }
}
