//! Upgrades that change the protocol between legs.
//!
//! Nodes of two versions cannot share a mirror, so a node that went alone could neither resync nor
//! take a head back. Instead all of a cluster's nodes get ready, and then restart together without
//! handing anything over. Their clients wait.

#[derive(Clone, Debug)]
pub struct NodeVersions {
    pub name: String,
    /// `None` if it is not known, or the node is already on its way to `next`.
    pub running: Option<u32>,
    /// The version that it will have after a restart, if that is known.
    pub next: Option<u32>,
    pub is_ready: bool,
}

impl NodeVersions {
    /// The version that it must change to, if that differs from the one it runs.
    pub fn change(&self) -> Option<u32> {
        self.next
            .filter(|next| self.running.is_some_and(|it| it != *next))
    }
}

/// Why the nodes cannot go to this version yet.
pub fn blocker(nodes: &[NodeVersions], version: u32) -> Option<String> {
    let because = |node: &NodeVersions| match node.next {
        Some(next) if next != version => Some(format!("{} will run version {next}", node.name)),
        Some(_) if node.is_ready => None,
        _ => Some(format!("{} is not ready for that", node.name)),
    };
    let cause = nodes.iter().find_map(because)?;
    Some(format!(
        "all nodes will restart together for version {version} of the protocol between legs; {cause}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(running: Option<u32>, next: Option<u32>, is_ready: bool) -> NodeVersions {
        NodeVersions {
            name: "other".to_owned(),
            running,
            next,
            is_ready,
        }
    }

    #[test]
    fn only_a_known_difference_is_a_change_in_either_direction() {
        let change = |running, next| node(running, next, true).change();
        assert_eq!(change(Some(1), Some(2)), Some(2));
        assert_eq!(change(Some(3), Some(2)), Some(2));
        assert_eq!(change(Some(2), Some(2)), None);
        assert_eq!([change(None, Some(2)), change(Some(1), None)], [None; 2]);
    }

    #[test]
    fn none_goes_until_each_is_ready_for_the_same_version_or_has_gone_ahead() {
        let cause = |other| {
            let text = blocker(&[node(Some(1), Some(2), true), other], 2)?;
            Some(text.split_once("; other ")?.1.to_owned())
        };
        for running in [Some(1), Some(2), None] {
            assert_eq!(cause(node(running, Some(2), true)), None);
        }
        let unready = Some("is not ready for that".to_owned());
        assert_eq!(cause(node(Some(1), Some(2), false)), unready);
        assert_eq!(cause(node(Some(1), None, true)), unready);
        assert_eq!(
            cause(node(Some(1), Some(1), true)).unwrap(),
            "will run version 1"
        );
    }
}
