//! The limit on TCP connections, shared by all the agent's ports.
//!
//! A connection keeps its slot for sure only once its caller has shown credentials. Until then it
//! gives way to a newcomer, so callers without credentials cannot keep anyone out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use ipnet::IpNet;
use tokio::sync::watch;

use crate::http::metrics::ApiMetrics;
use crate::sync::lock;

pub struct Slots {
    limit: usize,
    table: Mutex<Table>,
    metrics: Arc<ApiMetrics>,
}

#[derive(Default)]
struct Table {
    next_id: u64,
    oldest_first: BTreeMap<u64, Entry>,
}

struct Entry {
    from: IpAddr,
    has_credentials: bool,
    evict: watch::Sender<bool>,
}

/// Free again when it is dropped.
pub struct Slot {
    handle: SlotHandle,
    evicted: watch::Receiver<bool>,
}

/// An extension of every request over TCP.
#[derive(Clone)]
pub struct SlotHandle {
    slots: Arc<Slots>,
    id: u64,
}

impl Slots {
    pub fn new(limit: usize, metrics: Arc<ApiMetrics>) -> Arc<Self> {
        Arc::new(Self {
            limit,
            table: Mutex::default(),
            metrics,
        })
    }

    /// `None` if callers with credentials have them all.
    pub async fn take(self: &Arc<Self>, from: IpAddr) -> Option<Slot> {
        let (evict, evicted) = watch::channel(false);
        let (id, displaced) = {
            let mut table = lock(&self.table);
            let mut displaced = None;
            if table.oldest_first.len() >= self.limit {
                self.metrics.refused_connections.inc();
                let id = table.first_to_evict()?;
                displaced = table.oldest_first.remove(&id);
            }
            table.next_id += 1;
            let (id, has_credentials) = (table.next_id, false);
            let entry = Entry {
                from,
                has_credentials,
                evict,
            };
            table.oldest_first.insert(id, entry);
            (id, displaced)
        };
        self.metrics.connections.inc();
        let slots = self.clone();
        let handle = SlotHandle { slots, id };
        let slot = Slot { handle, evicted };
        if let Some(Entry { evict, .. }) = displaced {
            evict.send_replace(true);
            // Otherwise a flood could open descriptors faster than they are closed.
            evict.closed().await;
        }
        Some(slot)
    }
}

impl Table {
    /// The oldest from the network, and then the address, that has the most. So a flood pushes out
    /// its own connections, and not another caller's handshake.
    fn first_to_evict(&self) -> Option<u64> {
        let anonymous = || (self.oldest_first.iter()).filter(|(_, it)| !it.has_credentials);
        let mut counts = HashMap::<IpNet, usize>::new();
        for source in anonymous().flat_map(|(_, entry)| sources(entry.from)) {
            *counts.entry(source).or_default() += 1;
        }
        let neighbours = |entry: &Entry| sources(entry.from).map(|it| counts.get(&it).copied());
        let first = anonymous().max_by_key(|(id, entry)| (neighbours(entry), Reverse(**id)));
        first.map(|(id, _)| *id)
    }
}

fn sources(address: IpAddr) -> [IpNet; 2] {
    let prefix = if address.is_ipv4() { 24 } else { 64 };
    [IpNet::new_assert(address, prefix).trunc(), address.into()]
}

impl Slot {
    pub fn handle(&self) -> SlotHandle {
        self.handle.clone()
    }

    pub async fn evicted(&mut self) {
        // The sender goes only with the slot or after it has sent.
        let _ = self.evicted.wait_for(|evicted| *evicted).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let SlotHandle { slots, id } = &self.handle;
        lock(&slots.table).oldest_first.remove(id);
        slots.metrics.connections.dec();
    }
}

impl SlotHandle {
    /// The caller has shown credentials.
    pub fn keep(&self) {
        if let Some(entry) = lock(&self.slots.table).oldest_first.get_mut(&self.id) {
            entry.has_credentials = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_to_evict(connections: &[(&str, bool)]) -> Option<u64> {
        let entries = connections.iter().map(|&(from, has_credentials)| Entry {
            from: from.parse().unwrap(),
            has_credentials,
            evict: watch::Sender::new(false),
        });
        let table = Table {
            next_id: 0,
            oldest_first: (0..).zip(entries).collect(),
        };
        table.first_to_evict()
    }

    #[test]
    fn the_source_with_most_anonymous_connections_loses_its_oldest() {
        let [a, b] = ["10.0.0.1", "10.0.0.2"];
        assert_eq!(first_to_evict(&[(a, true), (b, true)]), None);
        assert_eq!(first_to_evict(&[(a, true), (b, false)]), Some(1));
        assert_eq!(
            first_to_evict(&[(a, false), (b, false), (b, false)]),
            Some(1)
        );
        let spread = [a, a, "fd00::1", "fd00::2", "fd00::3"].map(|from| (from, false));
        assert_eq!(first_to_evict(&spread), Some(2));
    }
}
