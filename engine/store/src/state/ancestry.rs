//! Whose a block is. Its birth tells, so no block has a count of references.

use davit_format::store::{Deletion, Generation};

use crate::guard::Guard;
use crate::node::Address;

/// A tree's three nearest ancestors, with 0 for each that it lacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ancestry {
    pub ancestors: [Generation; 3],
    pub deletion: Option<Deletion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Itself,
    Parent,
    Older,
}

/// The two nearest ancestors that count at one place in a tree.
#[derive(Clone, Copy, Debug)]
pub struct Ownership {
    pub parent: Generation,
    pub grandparent: Generation,
}

impl Ancestry {
    /// An ancestor that is being freed no longer counts where that has been done.
    pub fn at(&self, address: Address) -> Ownership {
        let is_passed = |deletion: &Deletion| address.leaves().end <= deletion.cursor;
        let freed = (self.deletion).filter(|it| Guard::FollowDeletion.applies(is_passed(it)));
        let (parent, grandparent) = match (self.ancestors, freed.map(|it| it.tree)) {
            ([first, second, third], Some(freed)) if first == freed => (second, third),
            ([first, second, third], Some(freed)) if second == freed => (first, third),
            ([first, second, _], _) => (first, second),
        };
        Ownership {
            parent,
            grandparent,
        }
    }
}

impl Ownership {
    pub fn of(self, birth: Generation) -> Owner {
        if Guard::KeepSharedBlocks.allows(birth > self.parent) {
            Owner::Itself
        } else if birth > self.grandparent {
            Owner::Parent
        } else {
            Owner::Older
        }
    }
}
