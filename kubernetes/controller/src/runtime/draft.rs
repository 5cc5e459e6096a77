//! An object together with the status that a reconcile is building for it.

use davit_policy::Cause;
use davit_resources::HasConditions;
use kube::ResourceExt;
use kube::core::object::HasStatus;
use serde::Serialize;
use serde_json::Value;

use super::cache::{Cache, Kind};
use super::conditions;
use super::error::Error;

pub struct Draft<'a, K: Kind + HasStatus> {
    cache: &'a Cache<K>,
    /// As it is stored.
    pub object: K,
    /// As it will be stored.
    pub status: K::Status,
}

impl<'a, K: Kind + HasStatus> Draft<'a, K>
where
    K::Status: Clone + Default + PartialEq + Serialize + HasConditions,
{
    pub fn new(cache: &'a Cache<K>, object: K) -> Self {
        Self {
            cache,
            status: object.status().cloned().unwrap_or_default(),
            object,
        }
    }

    /// The condition is true unless there is a cause.
    pub fn set_condition(&mut self, kind: &str, cause: Option<&Cause>) {
        let generation = self.object.meta().generation;
        conditions::set_unless(self.status.conditions_mut(), generation, kind, cause);
    }

    pub fn set_condition_to(
        &mut self,
        kind: &str,
        holds: bool,
        reason: impl AsRef<str>,
        message: &str,
    ) {
        let (all, generation) = (self.status.conditions_mut(), self.object.meta().generation);
        conditions::set(all, generation, kind, holds, reason, message);
    }

    /// Applies a JSON merge patch to the object's spec or metadata.
    pub async fn patch(&mut self, patch: Value) -> Result<(), Error> {
        self.object = self.cache.merge(&self.object, patch).await?;
        Ok(())
    }

    /// Sets or removes an annotation, unless it is so already.
    pub async fn annotate(&mut self, key: &str, value: Option<String>) -> Result<(), Error> {
        if self.object.annotations().get(key) == value.as_ref() {
            return Ok(());
        }
        self.object = self.cache.annotate(&self.object, key, value).await?;
        Ok(())
    }

    /// Stores the status if it has changed, and returns the status that was stored before.
    pub async fn save(&mut self) -> Result<K::Status, Error> {
        let saved = self.cache.set_status(&self.object, &self.status).await?;
        let mut before = std::mem::replace(&mut self.object, saved);
        Ok(before.status_mut().take().unwrap_or_default())
    }
}
