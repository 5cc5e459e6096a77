//! Frees a deleted tree, a step in each checkpoint.
//!
//! What the tree owns and its child lacks is freed. The rest becomes the child's own without any
//! page being rewritten, since the child's parent is then an older one.

use std::collections::BTreeMap;

use davit_format::store::{Deletion, ENTRIES_PER_LEAF, Generation, Link, Place, Tree};

use super::pages::all;
use super::shared::Store;
use super::tree::Pair;
use crate::device::Device;
use crate::error::{Error, Result, Structure};
use crate::node::MAX_LEAVES;
use crate::state::freeze::Effects;

const LEAVES_AT_ONCE: usize = 4;

/// The trees as the checkpoint under way has them.
pub type Trees = BTreeMap<Generation, Tree>;

/// Looks for the blocks of one owner that one tree has and another lacks.
struct Comparison {
    roots: (Link, Link),
    /// The owner's blocks were born after the first of these, and no later than the second.
    births: (Generation, Generation),
    /// The tree whose count of dropped blocks grows by them. Without one, they are freed.
    counts_for: Option<Generation>,
}

impl<D: Device> Store<D> {
    pub(super) fn tree(&self, trees: &Trees, generation: Generation) -> Result<Tree> {
        let stored = || Some(self.state().images.versions.get(&generation)?.tree);
        let tree = trees.get(&generation).copied().or_else(stored);
        tree.ok_or(Error::Inconsistent(Structure::Catalog))
    }

    /// The children that have a tree in this checkpoint.
    fn children(&self, trees: &Trees, generation: Generation) -> Vec<Generation> {
        let versions = &self.state().images.versions;
        let has_tree =
            |it: &&_| trees.contains_key(*it) || versions.get(*it).is_some_and(|it| it.has_root);
        let children = versions
            .get(&generation)
            .into_iter()
            .flat_map(|it| &it.children);
        children.filter(has_tree).copied().collect()
    }

    /// Returns what is left to do.
    pub(super) async fn free_some(
        &self,
        Deletion {
            tree: deleted,
            cursor,
        }: Deletion,
        limit: usize,
        trees: &mut Trees,
        effects: &mut Effects,
    ) -> Result<Option<Deletion>> {
        let child = self.children(trees, deleted).first().copied();
        let comparisons = self.comparisons(trees, deleted, child)?;
        let (mut walks, mut end) = (Vec::new(), MAX_LEAVES);
        for Comparison { roots, births, .. } in &comparisons {
            let is_young = |it: &Pair| it.old.target.block().is_some_and(|it| it.birth > births.0);
            let limit = (limit / comparisons.len()).max(1);
            let walk = self.walk(*roots, cursor..end, limit, is_young).await?;
            end = walk.end;
            walks.push(walk.pairs);
        }

        let mut freed = 0;
        for (comparison, mut pairs) in comparisons.iter().zip(walks) {
            pairs.retain(|pair| pair.address.leaves().end <= end);
            let Some(generation) = comparison.counts_for else {
                pairs.iter().for_each(|it| effects.release_page(it.old));
                let free = |place| _ = effects.released.insert(place);
                freed = self.compare(comparison, &pairs, free).await?;
                continue;
            };
            let mut tree = self.tree(trees, generation)?;
            tree.dropped = tree
                .dropped
                .saturating_add(self.compare(comparison, &pairs, drop).await?);
            trees.insert(generation, tree);
        }

        let mut tree = self.tree(trees, deleted)?;
        tree.own = tree.own.saturating_sub(freed);
        trees.insert(deleted, tree);
        if let Some(generation) = child {
            let mut child = self.tree(trees, generation)?;
            child.dropped = child.dropped.saturating_sub(freed);
            if end == MAX_LEAVES {
                child.parent = tree.parent;
                child.own = child.own.saturating_add(tree.own);
                child.dropped = child.dropped.saturating_add(tree.dropped);
            }
            trees.insert(generation, child);
        }
        Ok((end < MAX_LEAVES).then_some(Deletion {
            tree: deleted,
            cursor: end,
        }))
    }

    /// The first frees. The others keep true what deleting a neighbour would free.
    fn comparisons(
        &self,
        trees: &Trees,
        deleted: Generation,
        child: Option<Generation>,
    ) -> Result<Vec<Comparison>> {
        let tree = self.tree(trees, deleted)?;
        let own = (tree.parent.unwrap_or_default(), deleted);
        let childs_root =
            child.map_or(Ok(Link::HOLE), |it| self.tree(trees, it).map(|it| it.root))?;
        let mut all = vec![Comparison {
            roots: (tree.root, childs_root),
            births: own,
            counts_for: None,
        }];
        let Some(child) = child else { return Ok(all) };
        if let Some(parent) = tree.parent {
            all.push(Comparison {
                roots: (tree.root, childs_root),
                births: (self.tree(trees, parent)?.parent.unwrap_or_default(), parent),
                counts_for: Some(child),
            });
        }
        for grandchild in self.children(trees, child) {
            all.push(Comparison {
                roots: (childs_root, self.tree(trees, grandchild)?.root),
                births: own,
                counts_for: Some(grandchild),
            });
        }
        Ok(all)
    }

    /// Returns how many blocks it has shown to `found`. Where a leaf cannot be read, nobody knows
    /// which blocks are still shared, so all stay used.
    async fn compare(
        &self,
        Comparison { births, .. }: &Comparison,
        pairs: &[Pair],
        mut found: impl FnMut(Place),
    ) -> Result<i64> {
        let leaves: Vec<_> = pairs.iter().filter(|it| it.address.level == 0).collect();
        let load =
            async |pair: &&Pair| Ok((self.load(pair.old).await?, self.load(pair.new).await?));
        let mut count = 0;
        for leaves in leaves.chunks(LEAVES_AT_ONCE) {
            let nodes = all(leaves.iter().map(&load)).await?;
            for (old, new) in nodes.iter().filter(|(_, new)| !new.is_unreadable()) {
                let lacking = (0..ENTRIES_PER_LEAF).filter(|it| old.entry(*it) != new.entry(*it));
                for block in lacking.filter_map(|slot| old.entry(slot).block()) {
                    if births.0 < block.birth && block.birth <= births.1 {
                        found(block.place);
                        count += 1;
                    }
                }
                self.pace().await;
            }
        }
        Ok(count)
    }
}
