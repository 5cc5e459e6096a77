//! Which values a read may return. It knows what clients did, which hosts lost power and which legs
//! count, and nothing of how the rules work.

use crate::drive::{BLOCKS, Value};
use crate::host::HostId;

/// Orders what clients see.
pub type Stamp = u64;

/// One bit for each host.
pub type Hosts = u32;

struct Write {
    value: Value,
    head: HostId,
    issued: Stamp,
    /// From then on it must not take effect any more.
    ended: Option<Stamp>,
    acknowledged: Option<Stamp>,
    /// The hosts that have lost power since it was issued.
    cut: Hosts,
    durability: Durability,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Durability {
    Cached,
    Flushed,
    /// Every leg lost power before a flush.
    MayBeLost,
}

#[derive(Default)]
pub struct Oracle {
    blocks: [Vec<Write>; BLOCKS],
    last: Stamp,
}

impl Oracle {
    pub fn stamp(&mut self) -> Stamp {
        self.last += 1;
        self.last
    }

    /// A client that goes over to another head has given up what it sent to the last.
    pub fn issue(&mut self, block: usize, value: Value, head: HostId) {
        self.end(|write| write.head != head);
        let issued = self.stamp();
        self.blocks[block].push(Write {
            value,
            head,
            issued,
            ended: None,
            acknowledged: None,
            cut: 0,
            durability: Durability::Cached,
        });
    }

    pub fn acknowledge(&mut self, value: Value, durable: bool) {
        self.fail(value);
        let now = self.stamp();
        for write in self.writes().filter(|write| write.value == value) {
            write.acknowledged = Some(now);
            if durable {
                write.durability = Durability::Flushed;
            }
        }
    }

    pub fn fail(&mut self, value: Value) {
        self.end(|write| write.value == value);
    }

    pub fn head_stopped(&mut self, head: HostId) {
        self.end(|write| write.head == head);
    }

    pub fn flushed(&mut self, issued: Stamp) {
        for write in self.writes() {
            if write.durability == Durability::Cached
                && write.acknowledged.is_some_and(|at| at < issued)
            {
                write.durability = Durability::Flushed;
            }
        }
    }

    pub fn power_cut(&mut self, host: HostId) {
        self.writes().for_each(|write| write.cut |= 1 << host);
    }

    /// Allows the loss of what was not flushed when all of these hosts had lost power.
    pub fn allow_loss(&mut self, in_sync: Hosts) {
        for write in self.writes() {
            if write.durability == Durability::Cached && in_sync & !write.cut == 0 {
                write.durability = Durability::MayBeLost;
            }
        }
    }

    /// A value is right unless a write that began after its own had been acknowledged before the read.
    /// One that may be lost counts too, unless its client has been revoked since.
    pub fn allows(&self, block: usize, value: Value, read: Stamp, revoked_at: Stamp) -> bool {
        let Some(ended) = self.ended(block, value) else {
            return false;
        };
        let replaces = |write: &Write| {
            write.value != value
                && write.issued > ended
                && (write.durability != Durability::MayBeLost || write.issued > revoked_at)
                && write.acknowledged.is_some_and(|at| at < read)
        };
        !self.blocks[block].iter().any(replaces)
    }

    /// Whether one of two neighbours has a write to both, and the other has what came before that.
    pub fn is_torn(&self, first: usize, values: [Value; 2]) -> bool {
        [(0, 1), (1, 0)].into_iter().any(|(new, old)| {
            let ended = self.ended(first + old, values[old]).unwrap_or(Stamp::MAX);
            let is_missing = |it: &Write| it.value == values[new] && it.issued > ended;
            self.blocks[first + old].iter().any(is_missing)
        })
    }

    /// When the write of a value ended, if there was one.
    fn ended(&self, block: usize, value: Value) -> Option<Stamp> {
        match self.blocks[block].iter().find(|write| write.value == value) {
            Some(write) => Some(write.ended.unwrap_or(Stamp::MAX)),
            None => (value == 0).then_some(0),
        }
    }

    fn end(&mut self, which: impl Fn(&Write) -> bool) {
        let now = self.stamp();
        for write in self
            .writes()
            .filter(|write| write.ended.is_none() && which(write))
        {
            write.ended = Some(now);
        }
    }

    fn writes(&mut self) -> impl Iterator<Item = &mut Write> {
        self.blocks.iter_mut().flatten()
    }
}

#[test]
fn only_the_loss_of_every_leg_before_a_flush_allows_an_old_value() {
    let after = |flush: bool, cuts: &[HostId]| {
        let mut oracle = Oracle::default();
        oracle.issue(0, 1, 0);
        oracle.acknowledge(1, false);
        if flush {
            let issued = oracle.stamp();
            oracle.flushed(issued);
        }
        cuts.iter().for_each(|host| oracle.power_cut(*host));
        oracle.allow_loss(0b11);
        let read = oracle.stamp();
        [0, 1, 2].map(|value| oracle.allows(0, value, read, Stamp::MAX))
    };
    assert_eq!(after(false, &[0]), [false, true, false]);
    assert_eq!(after(false, &[0, 1]), [true, true, false]);
    assert_eq!(after(true, &[0, 1]), [false, true, false]);
}
