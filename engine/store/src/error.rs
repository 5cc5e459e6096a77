use davit_format::FormatError;
use davit_format::store::ImageId;

use crate::device::DeviceError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("image {} does not exist", .0.0)]
    NotFound(ImageId),
    #[error("image {} is not a volume", .0.0)]
    NotVolume(ImageId),
    #[error("image {} is not a snapshot", .0.0)]
    NotSnapshot(ImageId),
    #[error("a request must be whole blocks within one MiB of the first 256 TiB")]
    OutOfRange,
    #[error("a record of {0} bytes is too large")]
    RecordTooLarge(usize),
    #[error("the drive is full")]
    NoSpace,
    /// The first block of the request that cannot be read, by its number in the image.
    #[error("block {0} is damaged")]
    Damaged(u64),
    #[error("both copies of a page of the {0} are damaged")]
    Unreadable(Structure),
    #[error("the {0} passes its checksums, but contradicts itself")]
    Inconsistent(Structure),
    #[error("the store cannot be used: {0}")]
    Format(#[from] FormatError),
    #[error("the parts of the drive overlap, or are too small for a store")]
    Geometry,
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error("the store is closed")]
    Closed,
}

/// A part of the store that belongs to no image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Structure {
    #[error("root")]
    Root,
    #[error("log")]
    Log,
    #[error("catalog")]
    Catalog,
    #[error("free map")]
    FreeMap,
    #[error("table of imported checksums")]
    ImportedChecksums,
}
