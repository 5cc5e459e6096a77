//! Which image a drive's scrub reads next. Each is read for its own blocks, and those pass to other
//! images as snapshots come and go.

use std::collections::{BTreeMap, BTreeSet};

use davit_store::{ImageId, ImageInfo};

pub struct ScrubOrder {
    images: BTreeMap<ImageId, Image>,
}

#[derive(Clone, Copy)]
struct Image {
    parent: Option<ImageId>,
    /// The first byte that has yet to be read.
    next: u64,
}

impl ScrubOrder {
    pub fn new(images: &[ImageInfo]) -> Self {
        let unread = |it: &ImageInfo| {
            (
                it.id,
                Image {
                    parent: it.parent,
                    next: 0,
                },
            )
        };
        Self {
            images: images.iter().map(unread).collect(),
        }
    }

    /// The one that is furthest behind, so that none falls back far when it inherits.
    pub fn next(&self) -> Option<(ImageId, u64)> {
        let all = self.images.iter().map(|(id, it)| (*id, it.next));
        all.min_by_key(|(_, next)| *next)
    }

    pub fn advance(&mut self, id: ImageId, next: u64) {
        self.images.entry(id).and_modify(|it| it.next = next);
    }

    /// Takes the images as they are now, parents first. A deleted snapshot leaves its unread blocks
    /// to its child, and a new snapshot takes those of its volume.
    pub fn update(&mut self, images: &[ImageInfo]) {
        let done = |it: &ImageInfo| {
            (
                it.id,
                Image {
                    parent: it.parent,
                    next: u64::MAX,
                },
            )
        };
        let mut new = BTreeMap::from_iter(images.iter().map(done));
        for ImageInfo { id, parent, .. } in images.iter().rev() {
            let is_gone = |it: &ImageId| !new.contains_key(it);
            let inherited = std::iter::successors(self.images.get(id), |it| {
                self.images.get(&it.parent.filter(is_gone)?)
            });
            let next = inherited.map(|it| it.next).fold(new[id].next, u64::min);
            let new_parent = parent.filter(|it| !self.images.contains_key(it));
            for id in new_parent.into_iter().chain([*id]) {
                new.entry(id).and_modify(|it| it.next = it.next.min(next));
            }
        }
        self.images = new;
    }

    /// The images that may share a block of this one, and that have no children or are its own.
    pub fn sharers(&self, id: ImageId) -> Vec<ImageId> {
        let parent = |it: &ImageId| self.images.get(it)?.parent;
        let parents = BTreeSet::from_iter(self.images.values().filter_map(|it| it.parent));
        let is_sharer = |it: &ImageId| match parents.contains(it) {
            true => parent(it) == Some(id),
            false => std::iter::successors(parent(it), parent).any(|it| it == id),
        };
        self.images.keys().copied().filter(is_sharer).collect()
    }
}

#[cfg(test)]
mod tests {
    use davit_store::Kind;

    use super::*;

    /// Each is the parent of the next.
    fn chain(ids: &[u64]) -> Vec<ImageInfo> {
        let image = |(index, id): (usize, &u64)| ImageInfo {
            id: ImageId(*id),
            kind: Kind::Snapshot,
            parent: index.checked_sub(1).map(|it| ImageId(ids[it])),
            losses: 0,
            record: Vec::new(),
        };
        ids.iter().enumerate().map(image).collect()
    }

    #[test]
    fn unread_blocks_are_followed_through_a_rotation_of_snapshots() {
        let mut order = ScrubOrder::new(&chain(&[2, 1]));
        order.advance(ImageId(1), 900);
        order.advance(ImageId(2), 50);
        order.update(&chain(&[3, 4, 1, 5]));
        let all = order.images.iter().map(|(id, it)| (id.0, it.next));
        assert_eq!(
            Vec::from_iter(all),
            [(1, 50), (3, 50), (4, 50), (5, u64::MAX)]
        );
        assert_eq!(order.sharers(ImageId(3)), [ImageId(4), ImageId(5)]);
    }
}
