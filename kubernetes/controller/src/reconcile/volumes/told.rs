//! What each leg has just been told, so that passes in quick succession do not all repeat it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use davit_api::mirror::MirrorSpec;
use uuid::Uuid;

use crate::runtime::sync::lock;

const MEMORY: Duration = Duration::from_millis(900);

/// By volume and node.
#[derive(Default)]
pub struct Told(Mutex<HashMap<(Uuid, Uuid), (MirrorSpec, Instant)>>);

impl Told {
    pub fn is_news(&self, leg: (Uuid, Uuid), spec: &MirrorSpec) -> bool {
        let mut all = lock(&self.0);
        all.retain(|_, (_, at)| at.elapsed() < MEMORY);
        let is_news = all.get(&leg).is_none_or(|(told, _)| told != spec);
        if is_news {
            all.insert(leg, (spec.clone(), Instant::now()));
        }
        is_news
    }
}
