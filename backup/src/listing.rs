//! What both kinds of store report of their objects.

/// No object of ours is this large, so a larger one is not fetched.
pub(crate) const MAX_OBJECT_SIZE: u64 = 2 << 20;

/// What a listing says of an object.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ObjectInfo {
    pub size: u64,
    pub tier: Tier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    Online,
    /// It cannot be read until the bucket's owner has it restored, and then only for some days.
    Archived,
    /// Only asking for this very object tells.
    Unknown,
}
