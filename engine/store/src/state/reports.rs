//! What the store tells of its images.

use davit_format::store::{ImageId, Kind};

use super::changes::Cost;
use super::images::{Images, Version};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageInfo {
    pub id: ImageId,
    pub kind: Kind,
    /// The nearest snapshot that it stems from, among those that are not deleted.
    pub parent: Option<ImageId>,
    /// How often a volume may have lost writes that were answered and not flushed.
    pub losses: u64,
    pub record: Vec<u8>,
}

/// In data blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// What the image has and its parent does not.
    pub own: u64,
    /// What deleting it would free.
    pub exclusive: u64,
}

impl Images {
    /// Parents come before their children.
    pub fn list(&self) -> Vec<ImageInfo> {
        let live = self.versions.values().filter(|it| is_live(it));
        live.map(|version| self.info(version)).collect()
    }

    pub fn info(&self, version: &Version) -> ImageInfo {
        let parent = self.ancestors(version).find(|(_, it)| is_live(it));
        ImageInfo {
            id: version.image.id,
            kind: version.image.kind,
            parent: parent.map(|(_, it)| it.image.id),
            losses: version.image.losses,
            record: version.image.record.clone(),
        }
    }

    /// How many images have this one as their parent.
    pub fn count_children(&self, id: ImageId) -> Result<usize> {
        let (mut count, mut next) = (0, vec![self.find(id)?.1]);
        while let Some(version) = next.pop() {
            for child in version
                .children
                .iter()
                .filter_map(|it| self.versions.get(it))
            {
                match is_live(child) {
                    true => count += 1,
                    false => next.push(child),
                }
            }
        }
        Ok(count)
    }

    pub fn usage(&self, id: ImageId) -> Result<Usage> {
        let (generation, version) = self.find(id)?;
        let Cost {
            written, replaced, ..
        } = pending(version);
        let own = written.saturating_add_signed(version.tree.own);
        let own = own.saturating_sub(replaced);
        let dropped_by = |child| {
            let child = self.versions.get(child);
            child.map_or(0, |it| {
                pending(it).dropped.saturating_add_signed(it.tree.dropped)
            })
        };
        // A deleted parent is freed when its last child but one goes.
        let parent = self.ancestors(version).next().map(|(_, parent)| parent);
        let waiting = parent.filter(|it| !is_live(it) && it.children.len() == 2);
        let sibling = waiting.and_then(|it| it.children.iter().find(|it| **it != generation));
        let exclusive = match (version.children.len(), version.children.first()) {
            (0, _) => own.saturating_add(sibling.map_or(0, dropped_by)),
            (1, Some(child)) => dropped_by(child),
            _ => 0,
        };
        Ok(Usage { own, exclusive })
    }
}

pub fn is_live(version: &Version) -> bool {
    version.image.kind != Kind::Deleted
}

fn pending(version: &Version) -> Cost {
    let costs = version.changes().map(|changes| changes.cost);
    costs.fold(Cost::default(), |sum, cost| sum + cost)
}
