//! Which leg a migration gives up.

use davit_resources::{LegState, Volume};
use uuid::Uuid;

use crate::reconcile::volumes::relocation;
use crate::reconcile::volumes::spread::{self, Site};

#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub from: Uuid,
    pub to: Uuid,
    pub lead: bool,
    /// False if only the head moves.
    pub needs_room: bool,
}

/// Takes the head to `to`, or else the leg on `leaving`. `None` if that is so already.
pub fn plan(
    volume: &Volume,
    sites: &[Site],
    to: Uuid,
    leaving: Option<Uuid>,
) -> Result<Option<Route>, String> {
    let legs = || volume.status.iter().flat_map(|it| &it.legs);
    let has_leg = |node| legs().any(|leg| leg.node == node);
    let head = relocation::head(volume).ok_or("the volume has no head")?;
    if leaving.map_or(head == to, |node| !has_leg(node)) {
        return Ok(None);
    }
    let route = |from| Route {
        from,
        to,
        lead: leaving.is_none_or(|node| node == head),
        needs_room: !has_leg(to),
    };
    if leaving.is_none() && has_leg(to) {
        return Ok(Some(route(head)));
    }
    let site = sites.iter().find(|it| it.node == to);
    let site = site.ok_or("the target has not been added")?;
    if legs().any(|leg| leg.host == site.host) {
        return Err(format!("the volume has a leg on {} already", site.host));
    }
    let makes_room = |from: &Uuid| {
        let staying: Vec<_> = legs().map(|it| it.node).filter(|it| it != from).collect();
        leaving.is_none_or(|node| node == *from) && spread::fits(sites, site, &staying)
    };
    let mut candidates = [head].into_iter().chain(legs().map(|leg| leg.node));
    let from = candidates.find(makes_room);
    let from = from.ok_or("the volume has another leg in the target's failure domain")?;
    Ok(Some(route(from)))
}

pub fn has_arrived(volume: &Volume, to: Uuid) -> bool {
    let mut legs = volume.status.iter().flat_map(|it| &it.legs);
    legs.any(|leg| leg.node == to && leg.state == LegState::InSync)
}

#[cfg(test)]
mod tests {
    use davit_resources::{Leg, VolumeStatus};

    use super::*;

    /// Node 0 is the head and node 1 the other leg. Gives the leg that goes, and `lead`.
    fn route(to: u128, leaving: Option<u128>) -> Result<Option<(u128, bool)>, String> {
        let places = [("a", 1), ("b", 2), ("c", 3), ("d", 2), ("b", 2)];
        let site = |(index, (host, domain)): (u128, (&str, i32))| Site {
            node: Uuid::from_u128(index),
            host: host.to_owned(),
            domain: Some(domain),
            is_open: true,
            fullness: 0,
        };
        let sites: Vec<_> = (0..).zip(places).map(site).collect();
        let leg = |it: &Site| Leg::new(it.host.clone(), it.node, LegState::InSync);
        let mut volume = Volume::new("v", Default::default());
        volume.status = Some(VolumeStatus {
            mirror: davit_resources::MirrorStatus {
                head: Some("a".to_owned()),
                legs: sites[..2].iter().rev().map(leg).collect(),
                ..Default::default()
            },
            ..VolumeStatus::default()
        });
        let (to, leaving) = (Uuid::from_u128(to), leaving.map(Uuid::from_u128));
        Ok(plan(&volume, &sites, to, leaving)?.map(|it| (it.from.as_u128(), it.lead)))
    }

    #[test]
    fn the_head_gives_up_its_leg_unless_another_is_in_the_targets_domain() {
        assert_eq!(route(0, None), Ok(None));
        assert_eq!(route(1, None), Ok(Some((0, true))));
        assert_eq!(route(2, None), Ok(Some((0, true))));
        assert_eq!(route(3, None), Ok(Some((1, true))));
        assert!(route(4, None).unwrap_err().contains("a leg on b"));
    }

    #[test]
    fn a_node_that_leaves_gives_up_its_own_leg_and_the_head_only_if_it_has_it() {
        assert_eq!(route(2, Some(1)), Ok(Some((1, false))));
        assert_eq!(route(2, Some(0)), Ok(Some((0, true))));
        assert_eq!(route(2, Some(3)), Ok(None));
        assert!(route(1, Some(0)).is_err());
        assert!(route(3, Some(0)).unwrap_err().contains("failure domain"));
    }
}
