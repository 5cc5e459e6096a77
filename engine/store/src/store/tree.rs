//! Reads trees: one page, the path to one, or all in which two trees differ.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use davit_format::store::{Checksum, LINKS_PER_NODE, Link, Page};

use super::pages;
use super::shared::Store;
use crate::device::Device;
use crate::error::Result;
use crate::guard::Guard;
use crate::node::{Address, Node, overlap};

/// The links of two trees to one address.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub address: Address,
    pub old: Link,
    pub new: Link,
    /// A node above the leaves cannot be read in one of the trees, so nothing below it is known.
    pub is_unreadable: bool,
}

pub struct Walk {
    /// Each node comes before its children.
    pub pairs: Vec<Pair>,
    /// The first leaf that the walk has not come to.
    pub end: u64,
}

impl Walk {
    pub fn leaves(&self) -> impl Iterator<Item = Pair> {
        (self.pairs.iter().copied()).filter(|pair| pair.address.level == 0)
    }
}

impl<D: Device> Store<D> {
    pub(super) async fn load(&self, link: Link) -> Result<Node> {
        if let Some(node) = self.state().cached(link) {
            return Ok(node);
        }
        let Some(key @ (_, checksum)) = link.page() else {
            return Ok(Node::Implied(link.target));
        };
        // A checkpoint gives an unreadable page up for good, so the drive gets time to recover.
        for pause in [10, 100, 0].map(Duration::from_millis) {
            let mut has_failed = false;
            for place in link.places() {
                let is_sound =
                    |page: &&Page| Guard::VerifyPages.allows(Checksum::of(*page) == checksum);
                let mut found = None;
                let keep = |_, page: Option<&Page>| {
                    has_failed |= page.is_none();
                    found = page.filter(is_sound).map(|it| Arc::new(*it));
                };
                pages::scan(&self.device, &[place], keep).await?;
                if let Some(page) = found {
                    self.state().cache.insert(key, Arc::clone(&page));
                    return Ok(Node::Page(page));
                }
            }
            if !has_failed {
                break;
            }
            self.device.sleep(pause).await;
        }
        Ok(Node::Unreadable)
    }

    /// The link to `to`, starting from the link to `at`. It is lost if a node between is unreadable.
    pub(super) async fn find_from(&self, link: Link, at: Address, to: Address) -> Result<Link> {
        let (mut link, mut at) = self.state().descend(link, at, to);
        while at.level > to.level {
            let slot = at.slot_towards(to);
            (link, at) = (self.load(link).await?.link(slot), at.child(slot));
        }
        Ok(link)
    }

    pub(super) async fn find(&self, root: Link, to: Address) -> Result<(Link, Node)> {
        let link = self.find_from(root, Address::TOP, to).await?;
        Ok((link, self.load(link).await?))
    }

    /// Lists where two trees differ among some leaves, and skips what lies below a pair that is not
    /// `wanted`. It ends after about `limit` pairs, and reads no leaf.
    pub(super) async fn walk(
        &self,
        (old, new): (Link, Link),
        leaves: Range<u64>,
        limit: usize,
        wanted: impl Fn(&Pair) -> bool,
    ) -> Result<Walk> {
        let pair_at = |address: Address, old, new| {
            let is_inside = !overlap(&address.leaves(), &leaves).is_empty();
            let pair = Pair {
                address,
                old,
                new,
                is_unreadable: false,
            };
            (is_inside && old != new && wanted(&pair)).then_some(pair)
        };
        let (mut pairs, mut stack) = (Vec::new(), Vec::from_iter(pair_at(Address::TOP, old, new)));
        while let Some(mut pair) = stack.pop() {
            let end = pair.address.leaves().start;
            if pairs.len() >= limit && end > leaves.start {
                return Ok(Walk { pairs, end });
            }
            if pair.address.level > 0 {
                let (old, new) = (self.load(pair.old).await?, self.load(pair.new).await?);
                pair.is_unreadable = old.is_unreadable() || new.is_unreadable();
                let child =
                    |slot| pair_at(pair.address.child(slot), old.link(slot), new.link(slot));
                if !pair.is_unreadable {
                    stack.extend((0..LINKS_PER_NODE).rev().filter_map(child));
                }
            }
            pairs.push(pair);
        }
        let end = leaves.end;
        Ok(Walk { pairs, end })
    }

    /// Like [`Self::walk`], for all that one tree has.
    pub(super) async fn walk_one(
        &self,
        root: Link,
        leaves: Range<u64>,
        limit: usize,
    ) -> Result<Walk> {
        self.walk((root, Link::HOLE), leaves, limit, |_| true).await
    }
}
