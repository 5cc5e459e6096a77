//! A value kept in two checksummed slots that are written in turn, so that a torn write leaves
//! the previous value readable.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Magic (8 bytes), CRC-32C of all that follows it (4), version (4), sequence (8), length (4).
/// Later versions must keep this header, so that earlier releases can tell that they are newer.
const HEADER_SIZE: usize = 28;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it has format version {found}, and this release reads up to {known}; upgrade Davit")]
    Newer { found: u32, known: u32 },
    #[error("no copy of it passes its checksum")]
    Damaged,
    #[error("its content is not valid: {0}")]
    Invalid(String),
    #[error("it needs {needed} bytes and its slot has {available}")]
    TooLarge { needed: usize, available: usize },
}

impl FormatError {
    pub(crate) fn check_version(found: u32, known: u32) -> Result<(), Self> {
        match found > known {
            true => Err(Self::Newer { found, known }),
            false => Ok(()),
        }
    }
}

/// A value as it was read, with the number of its write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored<T> {
    pub value: T,
    pub sequence: u64,
}

/// One whole slot, and where it goes from the start of its pair.
#[derive(Debug, PartialEq, Eq)]
pub struct SlotWrite {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

pub trait Slotted: Serialize + DeserializeOwned {
    const MAGIC: [u8; 8];
    const SLOT_SIZE: usize;
    /// The newest version that this release reads.
    const NEWEST: u32 = 1;

    /// The oldest version that has all of this value.
    fn version(&self) -> u32 {
        Self::NEWEST
    }

    /// Encodes write number `sequence`. The first is 0, and each goes to the other slot.
    fn encode(&self, sequence: u64) -> Result<SlotWrite, FormatError> {
        let payload = serde_json::to_vec(self).map_err(invalid)?;
        let needed = HEADER_SIZE + payload.len();
        let length = u32::try_from(payload.len())
            .ok()
            .filter(|_| needed <= Self::SLOT_SIZE)
            .ok_or(FormatError::TooLarge {
                needed,
                available: Self::SLOT_SIZE,
            })?;
        let checked = [
            &self.version().to_le_bytes()[..],
            &sequence.to_le_bytes(),
            &length.to_le_bytes(),
            &payload,
        ]
        .concat();
        let checksum = crc32c::crc32c(&checked).to_le_bytes();
        let mut bytes = [&Self::MAGIC[..], &checksum, &checked].concat();
        bytes.resize(Self::SLOT_SIZE, 0);
        Ok(SlotWrite {
            offset: sequence % 2 * Self::SLOT_SIZE as u64,
            bytes,
        })
    }

    /// Reads the newest intact value from both slots. `None` means that neither has the magic.
    fn decode(pair: &[u8]) -> Result<Option<Stored<Self>>, FormatError> {
        let ours = || {
            let slots = pair.chunks(Self::SLOT_SIZE).take(2);
            slots.filter_map(|slot| slot.strip_prefix(&Self::MAGIC))
        };
        if ours().next().is_none() {
            return Ok(None);
        }
        let frame = ours()
            .filter_map(Frame::verify)
            .max_by_key(|frame| (frame.version > Self::NEWEST, frame.sequence))
            .ok_or(FormatError::Damaged)?;
        FormatError::check_version(frame.version, Self::NEWEST)?;
        let value = serde_json::from_slice(frame.payload).map_err(invalid)?;
        Ok(Some(Stored {
            value,
            sequence: frame.sequence,
        }))
    }
}

/// How many bytes at the start of a slot count. One that is not intact has none.
pub fn used_length<T: Slotted>(slot: &[u8]) -> usize {
    let frame = slot.strip_prefix(&T::MAGIC).and_then(Frame::verify);
    frame.map_or(0, |frame| HEADER_SIZE + frame.payload.len())
}

pub fn invalid(error: serde_json::Error) -> FormatError {
    FormatError::Invalid(error.to_string())
}

struct Frame<'a> {
    version: u32,
    sequence: u64,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    fn verify(after_magic: &'a [u8]) -> Option<Self> {
        let (checksum, checked) = after_magic.split_first_chunk()?;
        let (version, rest) = checked.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (payload, padding) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let checked = &checked[..checked.len() - padding.len()];
        (crc32c::crc32c(checked) == u32::from_le_bytes(*checksum)).then_some(Self {
            version: u32::from_le_bytes(*version),
            sequence: u64::from_le_bytes(*sequence),
            payload,
        })
    }
}

/// A field that has its default is left out, so that the bytes stay as they were before it existed.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Slotted for String {
        const MAGIC: [u8; 8] = *b"TESTSLOT";
        const SLOT_SIZE: usize = 64;
    }

    fn pair_after(writes: &[&str]) -> Vec<u8> {
        let mut pair = vec![0xaa; 128];
        for (sequence, text) in (0..).zip(writes) {
            let write = text.to_string().encode(sequence).unwrap();
            pair[usize::try_from(write.offset).unwrap()..][..64].copy_from_slice(&write.bytes);
        }
        pair
    }

    fn value(pair: &[u8]) -> String {
        String::decode(pair).unwrap().unwrap().value
    }

    #[test]
    fn the_last_write_wins() {
        assert_eq!(String::decode(&pair_after(&[])), Ok(None));
        assert_eq!(value(&pair_after(&["a"])), "a");
        assert_eq!(value(&pair_after(&["a", "b"])), "b");
        assert_eq!(value(&pair_after(&["a", "b", "c"])), "c");
    }

    #[test]
    fn damage_to_any_byte_of_the_last_write_gives_the_one_before() {
        for index in 0..HEADER_SIZE + 3 {
            let mut pair = pair_after(&["a", "b"]);
            pair[64 + index] ^= 0x80;
            assert_eq!(value(&pair), "a", "byte {index}");
        }
    }

    #[test]
    fn damage_to_both_slots_is_not_mistaken_for_blank() {
        let mut pair = pair_after(&["a", "b"]);
        pair[HEADER_SIZE] ^= 1;
        pair[64 + HEADER_SIZE] ^= 1;
        assert_eq!(String::decode(&pair), Err(FormatError::Damaged));
    }

    #[test]
    fn a_newer_version_in_either_slot_is_refused() {
        for start in [0, 64] {
            let mut pair = pair_after(&["a", "b"]);
            pair[start + 12] = 2;
            let checksum = crc32c::crc32c(&pair[start + 12..start + HEADER_SIZE + 3]);
            pair[start + 8..start + 12].copy_from_slice(&checksum.to_le_bytes());
            assert_eq!(
                String::decode(&pair),
                Err(FormatError::Newer { found: 2, known: 1 })
            );
        }
    }

    #[test]
    fn a_value_that_outgrows_its_slot_is_refused() {
        let error = "x".repeat(35).encode(0).unwrap_err();
        assert_eq!(
            error,
            FormatError::TooLarge {
                needed: 65,
                available: 64
            }
        );
    }
}
