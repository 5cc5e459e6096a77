//! What the volumes take from pools and nodes, those too that are just being made or grown.
//!
//! It is filled from the statuses at start. A reconciler checks and claims under one lock, so
//! volumes that arrive together cannot pass a limit together.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use davit_resources::{Leg, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use super::hitch::Hitch;

/// For this long a node that has refused a volume is not asked for it again.
const SHUN: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Ledger {
    /// By the volume's UID.
    claims: HashMap<String, Claim>,
    /// By namespace and name.
    pools: HashMap<(String, String), u64>,
    nodes: HashMap<Uuid, Load>,
    refusals: HashMap<(String, Uuid), (Instant, Hitch)>,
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
    pub fn note(&mut self, volume: &Volume) {
        let status = volume.status.as_ref();
        match status.and_then(|it| Some((it, it.size?))) {
            Some((it, size)) => self.claim(volume, it.legs.iter().chain(&it.arriving), size),
            None => self.forget(volume),
        }
    }

    /// The pool counts it once, however many legs it has.
    pub fn claim<'a>(
        &mut self,
        volume: &Volume,
        legs: impl IntoIterator<Item = &'a Leg>,
        size: u64,
    ) {
        self.forget(volume);
        let nodes: Vec<_> = legs.into_iter().map(|leg| leg.node).collect();
        for node in &nodes {
            let load = self.nodes.entry(*node).or_default();
            (load.volumes, load.bytes) = (load.volumes + 1, load.bytes + size);
        }
        *self.pools.entry(pool(volume)).or_default() += size;
        self.claims.insert(uid(volume), Claim { nodes, size });
    }

    pub fn forget(&mut self, volume: &Volume) {
        if let Some(Claim { nodes, size }) = self.claims.remove(&uid(volume)) {
            for node in nodes {
                let load = self.nodes.entry(node).or_default();
                (load.volumes, load.bytes) = (load.volumes - 1, load.bytes - size);
            }
            *self.pools.entry(pool(volume)).or_default() -= size;
        }
    }

    pub fn taken_from_pool_of(&self, volume: &Volume) -> u64 {
        self.pools.get(&pool(volume)).copied().unwrap_or_default()
    }

    pub fn load(&self, node: Uuid) -> Load {
        self.nodes.get(&node).copied().unwrap_or_default()
    }

    pub fn note_refusal(&mut self, volume: &Volume, node: Uuid, why: Hitch) {
        self.refusals.retain(|_, (when, _)| when.elapsed() < SHUN);
        self.refusals
            .insert((uid(volume), node), (Instant::now(), why));
    }

    pub fn refusal(&self, volume: &Volume, node: Uuid) -> Option<Hitch> {
        let (when, why) = self.refusals.get(&(uid(volume), node))?;
        (when.elapsed() < SHUN).then(|| why.clone())
    }
}

fn uid(volume: &Volume) -> String {
    volume.uid().unwrap_or_default()
}

fn pool(volume: &Volume) -> (String, String) {
    (
        volume.namespace().unwrap_or_default(),
        volume.spec.pool.clone(),
    )
}
