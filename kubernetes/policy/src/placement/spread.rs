//! Which nodes may share a volume: no two on one host, or in one failure domain.

use uuid::Uuid;

use crate::volume::Leg;

/// A node that has been added to its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub node: Uuid,
    pub host: String,
    /// Only in a cluster that has them.
    pub domain: Option<i32>,
    /// Whether it takes a new leg now.
    pub is_open: bool,
    /// What is promised and used, in millionths of its capacity.
    pub fullness: u128,
}

/// Whether a leg may lie on `site` beside those on `staying`.
pub fn fits(sites: &[Site], site: &Site, staying: &[Uuid]) -> bool {
    let mut others = sites.iter().filter(|it| staying.contains(&it.node));
    others.all(|it| it.host != site.host && (site.domain.is_none() || it.domain != site.domain))
}

/// The open sites that could take over the volume's leg on `from`, the emptiest first.
pub fn destinations<'a>(sites: &'a [Site], legs: &[Leg], from: Uuid) -> Vec<&'a Site> {
    let staying = Vec::from_iter(legs.iter().map(|it| it.node).filter(|it| *it != from));
    // An agent knows a volume by its name, so not even a temporary leg may share a host.
    let is_fit = |site: &&Site| {
        site.is_open && fits(sites, site, &staying) && legs.iter().all(|leg| leg.host != site.host)
    };
    let mut found: Vec<_> = sites.iter().filter(is_fit).collect();
    found.sort_by_key(|site| (site.fullness, site.node));
    found
}

/// Going round in a fixed order reaches every target, however many refuse.
pub fn next_after(targets: Vec<&Site>, failed: Uuid) -> Option<&Site> {
    (targets.into_iter()).min_by_key(|site| (site.node <= failed, site.node))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::LegState;

    #[test]
    fn a_leg_moves_only_to_another_host_and_to_no_domain_that_has_a_leg() {
        let site = |(index, (host, domain)): (usize, (&str, i32))| Site {
            node: Uuid::from_u128(index as u128),
            host: host.to_owned(),
            domain: Some(domain),
            is_open: host != "closed",
            fullness: 9 - index as u128,
        };
        let places = [
            ("a", 1),
            ("b", 2),
            ("a", 1),
            ("c", 2),
            ("d", 1),
            ("e", 3),
            ("closed", 4),
        ];
        let sites: Vec<_> = places.into_iter().enumerate().map(site).collect();
        let leg = |it: &Site| Leg::new(it.host.clone(), it.node, LegState::InSync);
        let legs: Vec<_> = sites[..2].iter().map(leg).collect();
        let found = destinations(&sites, &legs, sites[0].node);
        assert_eq!(Vec::from_iter(found.iter().map(|it| &it.host)), ["e", "d"]);
    }
}
