//! How many clients a node takes, and how its volumes share that number. A client is a controller.

use std::sync::{LazyLock, Mutex};

use crate::lock;

/// Each volume has room for this many on each address, whatever the others take.
const PER_VOLUME: u32 = 4;
/// The plan for a node's memory gives this many volumes room for as many again.
const BUSY_VOLUMES: u32 = 75;
/// So that one volume can serve every host that it may list.
const MIN_CLIENTS: u32 = 32;
/// Of the memory that is free at the start, this much is not counted.
const RESERVED_MEMORY: u64 = 128 << 20;
/// Five times what a client takes, since what the node's drives will need is not known.
const MEMORY_PER_CLIENT: u64 = 4 << 20;

/// One is the admin queue. A kernel client would ask for one per CPU that it has.
pub(super) const QUEUES_PER_CLIENT: u16 = 5;
/// Sockets that have yet to connect find room even on a full node.
const SPARE_SOCKETS: u32 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientCount {
    pub connected: u32,
    pub limit: u32,
    /// Connections that were refused for want of room.
    pub refused: u64,
}

pub(super) struct Resources {
    pub volumes: u32,
    pub addresses: u32,
    pub free_memory: u64,
    pub open_files: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    count: ClientCount,
    guaranteed: u32,
    /// What is left for clients beyond their volume's guarantee.
    shared: u32,
    discovery_left: u32,
    sockets_left: i64,
}

static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

pub(super) fn with_ledger<T>(change: impl FnOnce(&mut Ledger) -> T) -> T {
    change(&mut lock(&LEDGER))
}

pub fn client_count() -> ClientCount {
    with_ledger(|ledger| ledger.count)
}

impl Ledger {
    pub fn new(resources: &Resources) -> Self {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let guaranteed = PER_VOLUME * resources.addresses;
        let planned = guaranteed * (resources.volumes + resources.volumes.min(BUSY_VOLUMES));
        let by_memory = resources.free_memory.saturating_sub(RESERVED_MEMORY) / MEMORY_PER_CLIENT;
        // The other half is for drives, peers and hugepages.
        let by_files = resources.open_files / 2 / u64::from(QUEUES_PER_CLIENT + 1);
        let limit = (planned.max(MIN_CLIENTS).max(narrow(by_memory))).min(narrow(by_files));
        let discovery_left = limit / 2;
        Self {
            count: ClientCount {
                limit,
                ..ClientCount::default()
            },
            guaranteed,
            shared: limit.saturating_sub(guaranteed * resources.volumes),
            discovery_left,
            sockets_left: i64::from(limit) * i64::from(QUEUES_PER_CLIENT)
                + i64::from(discovery_left + SPARE_SOCKETS),
        }
    }

    /// Takes room for another client of a volume that has `present`.
    pub fn add_client(&mut self, present: u32) -> bool {
        let is_extra = present >= self.guaranteed;
        if self.count.connected >= self.count.limit || is_extra && self.shared == 0 {
            return self.refuse();
        }
        self.count.connected += 1;
        self.shared -= u32::from(is_extra);
        true
    }

    pub fn remove_client(&mut self, remaining: u32) {
        self.count.connected -= 1;
        self.shared += u32::from(remaining >= self.guaranteed);
    }

    pub fn add_discovery(&mut self) -> bool {
        if self.discovery_left == 0 {
            return self.refuse();
        }
        self.discovery_left -= 1;
        true
    }

    pub fn remove_discovery(&mut self) {
        self.discovery_left += 1;
    }

    /// Counts the socket in any case, and says whether there was room for it.
    pub fn add_socket(&mut self) -> bool {
        self.sockets_left -= 1;
        self.sockets_left >= 0
    }

    pub fn remove_socket(&mut self) {
        self.sockets_left += 1;
    }

    pub fn refuse(&mut self) -> bool {
        self.count.refused += 1;
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: Resources = Resources {
        volumes: 75,
        addresses: 1,
        free_memory: 720 << 20,
        open_files: 65536,
    };

    fn fill(ledger: &mut Ledger) -> usize {
        (0..).take_while(|it| ledger.add_client(*it)).count()
    }

    #[test]
    fn one_volume_cannot_take_the_room_of_the_others() {
        let mut ledger = Ledger::new(&DEFAULT);
        assert_eq!(fill(&mut ledger), 304);
        for _ in 1..75 {
            assert_eq!(fill(&mut ledger), 4);
        }
        assert_eq!(fill(&mut ledger), 0);
        assert_eq!((ledger.count.connected, ledger.count.refused), (600, 76));
        ledger.remove_client(303);
        assert!(ledger.add_client(4));
    }

    #[test]
    fn the_limit_follows_addresses_memory_and_open_files() {
        let limit = |change: fn(&mut Resources)| {
            let mut resources = DEFAULT;
            change(&mut resources);
            Ledger::new(&resources).count.limit
        };
        assert_eq!(limit(|it| it.addresses = 2), 1200);
        assert_eq!(limit(|it| it.volumes = 1024), 4396);
        assert_eq!(limit(|it| (it.volumes, it.free_memory) = (1, 0)), 32);
        assert_eq!(limit(|it| it.free_memory = 8 << 30), 2016);
        assert_eq!(limit(|it| it.open_files = 1200), 100);
    }
}
