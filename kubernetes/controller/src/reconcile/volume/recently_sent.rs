//! A debounce, so that reconciles in quick succession do not all send a leg the same membership.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use davit_api::mirror::MirrorSpec;
use uuid::Uuid;

use crate::runtime::lock;

/// Just below the pause between two reconciles of a volume whose legs have yet to hear.
const WINDOW: Duration = Duration::from_millis(900);

/// By volume and node.
#[derive(Default)]
pub struct RecentlySent(Mutex<HashMap<(Uuid, Uuid), (MirrorSpec, Instant)>>);

impl RecentlySent {
    /// False if the leg has just been sent the same.
    pub fn insert(&self, volume: Uuid, node: Uuid, spec: &MirrorSpec) -> bool {
        let mut all = lock(&self.0);
        all.retain(|_, (_, at)| at.elapsed() < WINDOW);
        let is_new = all
            .get(&(volume, node))
            .is_none_or(|(sent, _)| sent != spec);
        if is_new {
            all.insert((volume, node), (spec.clone(), Instant::now()));
        }
        is_new
    }
}
