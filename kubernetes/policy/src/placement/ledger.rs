//! What the volumes take from pools and nodes, including those that are just being made or grown.
//!
//! The controller fills it from the statuses at start, and checks and claims under one lock. So
//! volumes that arrive together cannot pass a limit together.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::Cause;
use crate::volume::{Leg, MirrorStatus};

/// For this long, a node that has refused a volume is not asked for it again.
const BACKOFF: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Ledger {
    /// By the volume's UID.
    claims: HashMap<String, Claim>,
    pools: HashMap<(String, String), u64>,
    nodes: HashMap<Uuid, Load>,
    refusals: HashMap<(String, Uuid), (Instant, Cause)>,
}

pub struct VolumeKey {
    pub uid: String,
    /// The namespace and name of its pool.
    pub pool: (String, String),
}

struct Claim {
    nodes: Vec<Uuid>,
    size: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub volumes: usize,
    pub bytes: u64,
}

impl Ledger {
    /// Takes the volume's claim from its status.
    pub fn update(&mut self, volume: &VolumeKey, status: Option<&MirrorStatus>) {
        match status.and_then(|it| Some((it, it.size?))) {
            Some((status, size)) => self.claim(volume, status.legs_and_arriving(), size),
            None => self.release(volume),
        }
    }

    /// The pool counts a volume once, however many legs it has.
    pub fn claim<'a>(
        &mut self,
        volume: &VolumeKey,
        legs: impl IntoIterator<Item = &'a Leg>,
        size: u64,
    ) {
        self.release(volume);
        let nodes: Vec<_> = legs.into_iter().map(|leg| leg.node).collect();
        for node in &nodes {
            let load = self.nodes.entry(*node).or_default();
            (load.volumes, load.bytes) = (load.volumes + 1, load.bytes + size);
        }
        *self.pools.entry(volume.pool.clone()).or_default() += size;
        self.claims
            .insert(volume.uid.clone(), Claim { nodes, size });
    }

    pub fn release(&mut self, volume: &VolumeKey) {
        if let Some(Claim { nodes, size }) = self.claims.remove(&volume.uid) {
            for node in nodes {
                let load = self.nodes.entry(node).or_default();
                (load.volumes, load.bytes) = (load.volumes - 1, load.bytes - size);
            }
            *self.pools.entry(volume.pool.clone()).or_default() -= size;
        }
    }

    pub fn taken_from_pool_of(&self, volume: &VolumeKey) -> u64 {
        self.pools.get(&volume.pool).copied().unwrap_or_default()
    }

    pub fn load(&self, node: Uuid) -> Load {
        self.nodes.get(&node).copied().unwrap_or_default()
    }

    pub fn record_refusal(&mut self, volume: &VolumeKey, node: Uuid, cause: Cause, now: Instant) {
        self.refusals.retain(|_, (at, _)| now - *at < BACKOFF);
        self.refusals
            .insert((volume.uid.clone(), node), (now, cause));
    }

    pub fn refusal(&self, volume: &VolumeKey, node: Uuid, now: Instant) -> Option<Cause> {
        let (at, cause) = self.refusals.get(&(volume.uid.clone(), node))?;
        (now - *at < BACKOFF).then(|| cause.clone())
    }
}
