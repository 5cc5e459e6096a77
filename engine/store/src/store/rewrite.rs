//! Makes a new tree from an old one: the changed leaves first, then each level above them.

use std::sync::Arc;

use davit_format::store::{
    Block, Checksum, Entry, Generation, LINKS_PER_NODE, Link, PAGE_SIZE, Page, Place, TREE_HEIGHT,
};

use super::pace::Pace;
use super::pages::{self, all};
use super::shared::Store;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::guard::Guard;
use crate::node::{Address, FAN_OUT, Node};
use crate::state::ancestry::{Ancestry, Owner};
use crate::state::freeze::Effects;

const fn pages_at_once(pace: Pace) -> usize {
    match pace {
        Pace::Full => 16,
        Pace::Throttled => 2,
    }
}

/// What takes a page's place.
#[expect(clippy::large_enum_variant, reason = "most are pages")]
pub enum Content {
    Link(Link),
    /// With the count for its link. A page of zeros becomes a hole.
    Page(Page, u64),
}

pub struct Rewrite<'a> {
    pub root: Link,
    pub birth: Generation,
    pub ancestry: Ancestry,
    /// Whether leaves are kept twice, as all other pages are.
    pub copies_leaves: bool,
    pub effects: &'a mut Effects,
}

impl<'a> Rewrite<'a> {
    /// For a tree that belongs to no image.
    pub fn unshared(root: Link, copies_leaves: bool, effects: &'a mut Effects) -> Self {
        Self {
            root,
            birth: Generation(1),
            ancestry: Ancestry::default(),
            copies_leaves,
            effects,
        }
    }
}

/// A page as it was.
pub struct OldPage<'a> {
    pub address: Address,
    pub link: Link,
    pub node: &'a Node,
}

impl<D: Device> Store<D> {
    /// Returns the new root. The leaves' numbers must rise.
    pub(super) async fn rewrite<T>(
        &self,
        mut tree: Rewrite<'_>,
        leaves: impl IntoIterator<Item = (u64, T)>,
        edit: impl FnMut(OldPage, T, &mut Effects) -> Content,
    ) -> Result<Link> {
        let mut links = self.rewrite_level(&mut tree, 0, leaves, edit).await?;
        for level in 1..=TREE_HEIGHT {
            let siblings = links.chunk_by(|a, b| a.0 / FAN_OUT == b.0 / FAN_OUT);
            let nodes = siblings.map(|children| (children[0].0 / FAN_OUT, children));
            let edit = |old: OldPage, children: &[(u64, Link)], _: &mut Effects| {
                let mut page = old.node.to_page(level);
                for (index, link) in children {
                    link.write(&mut page, (index % FAN_OUT) as usize);
                }
                let counts = (0..LINKS_PER_NODE).map(|slot| Link::read(&page, slot).count);
                Content::Page(page, counts.fold(0, u64::saturating_add))
            };
            links = self.rewrite_level(&mut tree, level, nodes, edit).await?;
        }
        Ok(links.first().map_or(tree.root, |(_, root)| *root))
    }

    async fn rewrite_level<T>(
        &self,
        tree: &mut Rewrite<'_>,
        level: u32,
        changes: impl IntoIterator<Item = (u64, T)>,
        mut edit: impl FnMut(OldPage, T, &mut Effects) -> Content,
    ) -> Result<Vec<(u64, Link)>> {
        let (mut changes, mut links) = (changes.into_iter().peekable(), Vec::new());
        while changes.peek().is_some() {
            let count = pages_at_once(self.pace().await);
            let (indexes, batch): (Vec<_>, Vec<_>) = changes.by_ref().take(count).unzip();
            let addresses = indexes.iter().map(|&index| Address { level, index });
            let olds = all(addresses.clone().map(|it| self.find(tree.root, it))).await?;
            let mut contents = Vec::new();
            for ((address, (link, node)), change) in addresses.zip(&olds).zip(batch) {
                let is_own = |it: Block| tree.ancestry.at(address).of(it.birth) == Owner::Itself;
                if link.target.block().is_some_and(is_own) {
                    tree.effects.release_page(*link);
                }
                let link = *link;
                contents.push(edit(
                    OldPage {
                        address,
                        link,
                        node,
                    },
                    change,
                    tree.effects,
                ));
            }
            let has_copy = Guard::CopyNodes.applies(level > 0 || tree.copies_leaves);
            let new = self.write_contents(tree, &contents, has_copy).await?;
            links.extend(indexes.into_iter().zip(new));
        }
        Ok(links)
    }

    async fn write_contents(
        &self,
        tree: &mut Rewrite<'_>,
        contents: &[Content],
        has_copy: bool,
    ) -> Result<Vec<Link>> {
        let pages: Vec<_> = contents.iter().filter_map(Content::page).collect();
        let places = self.take_for_checkpoint(pages.len() << u8::from(has_copy))?;
        tree.effects.allocated.extend(places.iter().copied());
        let blocks: Vec<_> = (places.iter().copied().zip(pages.iter().copied().cycle())).collect();
        pages::write(&self.device, &blocks).await?;

        let (places, copies) = places.split_at(pages.len());
        let (mut places, mut copies) = (places.iter().copied(), copies.iter().copied());
        let link = |content: &Content| match (content, content.page().and_then(|_| places.next())) {
            (Content::Link(link), _) => *link,
            (Content::Page(..), None) => Link::HOLE,
            (Content::Page(page, count), Some(place)) => {
                let (checksum, page) = (Checksum::of(page), Arc::new(*page));
                self.state().cache.insert((place, checksum), page);
                Link {
                    target: Entry::Block(Block {
                        place,
                        birth: tree.birth,
                        checksum: Some(checksum),
                    }),
                    copy: copies.next(),
                    count: *count,
                }
            }
        };
        Ok(contents.iter().map(link).collect())
    }

    fn take_for_checkpoint(&self, blocks: usize) -> Result<Vec<Place>> {
        let (mut state, blocks) = (self.sound()?, blocks as u64);
        state.granted_to_checkpoint = state.granted_to_checkpoint.saturating_sub(blocks);
        state.taken_by_checkpoint += blocks;
        state.allocator.take(blocks).ok_or(Error::NoSpace)
    }
}

impl Content {
    /// Zeros that count for nothing need no block.
    fn page(&self) -> Option<&Page> {
        match self {
            Self::Page(page, count) if *count > 0 || *page != [0; PAGE_SIZE] => Some(page),
            _ => None,
        }
    }
}
