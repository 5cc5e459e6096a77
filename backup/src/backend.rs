//! What a kind of store must do, and what it reports of its objects.

use bytes::Bytes;
use object_store::PutPayload;

use crate::store_error::StoreResult;

/// No object of ours is this large, so a larger one is not fetched.
pub(crate) const MAX_OBJECT_SIZE: u64 = 2 << 20;

/// Paths start at the bucket's root.
#[async_trait::async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Makes the bucket, unless it exists. `ours` is a folder that the credentials may list.
    async fn ensure(&self, ours: String) -> StoreResult<()>;
    async fn put(&self, path: String, content: PutPayload) -> StoreResult<()>;
    async fn get(&self, path: String) -> StoreResult<Bytes>;
    async fn head(&self, path: String) -> StoreResult<()>;
    async fn list(&self, folder: String) -> StoreResult<Vec<String>>;
    async fn inventory(&self, folder: String) -> StoreResult<Vec<(String, ObjectInfo)>>;
    async fn folders(&self, folder: String) -> StoreResult<Vec<String>>;
    async fn remove(&self, paths: Vec<String>) -> StoreResult<()>;
}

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
