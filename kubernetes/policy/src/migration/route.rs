//! Whether a migration may begin, and which leg it gives up.

use davit_api::wire_name;
use uuid::Uuid;

use super::Progress;
use crate::node::NodeState;
use crate::placement::{self, Site};
use crate::volume::{MirrorStatus, Route};

pub struct Request<'a> {
    pub volume: &'a MirrorStatus,
    pub sites: &'a [Site],
    pub to: Uuid,
    pub to_name: &'a str,
    pub to_state: NodeState,
    /// The node whose leg must move. Without one, the head moves.
    pub leaving: Option<Uuid>,
}

/// The error says why no move begins now.
pub fn route(request: &Request) -> Result<Route, Progress> {
    let (volume, to, leaving) = (request.volume, request.to, request.leaving);
    let head = volume.head_leg().map(|it| it.node);
    let head = head.ok_or_else(|| Progress::Refused("the volume has no head".to_owned()))?;
    if leaving.map_or(head == to, |node| volume.leg(node).is_none()) {
        return Err(Progress::AlreadyThere);
    }
    let needs_leg = volume.leg(to).is_none();
    let from = match leaving.is_some() || needs_leg {
        true => leg_to_give_up(request, head).map_err(Progress::Refused)?,
        false => head,
    };
    let name = request.to_name;
    if request.to_state != NodeState::Online {
        let state = wire_name(request.to_state);
        return Err(Progress::Refused(format!("{name} is {state}")));
    }
    if needs_leg && !request.sites.iter().any(|it| it.node == to && it.is_open) {
        let why = format!("{name} takes no new volume now");
        return Err(Progress::Deferred(why));
    }
    let lead = leaving.is_none_or(|node| node == head);
    Ok(Route { from, to, lead })
}

/// The head's, unless another leg is in the destination's failure domain.
fn leg_to_give_up(request: &Request, head: Uuid) -> Result<Uuid, String> {
    let (legs, sites) = (&request.volume.legs, request.sites);
    let site = sites.iter().find(|it| it.node == request.to);
    let site = site.ok_or("the target has not been added")?;
    if legs.iter().any(|leg| leg.host == site.host) {
        return Err(format!("the volume has a leg on {} already", site.host));
    }
    let nodes = || legs.iter().map(|leg| leg.node);
    let makes_room = |from: &Uuid| {
        let staying: Vec<_> = nodes().filter(|it| it != from).collect();
        request.leaving.is_none_or(|node| node == *from) && placement::fits(sites, site, &staying)
    };
    let from = [head].into_iter().chain(nodes()).find(makes_room);
    Ok(from.ok_or("the volume has another leg in the target's failure domain")?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::{Leg, LegState};

    /// Node 0 is the head and node 1 the other leg. Gives the leg that goes, and `lead`.
    fn plan(to: u128, leaving: Option<u128>) -> Result<Option<(u128, bool)>, String> {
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
        let volume = MirrorStatus {
            head: Some("a".to_owned()),
            legs: sites[..2].iter().rev().map(leg).collect(),
            ..MirrorStatus::default()
        };
        let request = Request {
            volume: &volume,
            sites: &sites,
            to: Uuid::from_u128(to),
            to_name: "n",
            to_state: NodeState::Online,
            leaving: leaving.map(Uuid::from_u128),
        };
        match route(&request) {
            Ok(it) => Ok(Some((it.from.as_u128(), it.lead))),
            Err(Progress::AlreadyThere) => Ok(None),
            Err(other) => Err(format!("{other:?}")),
        }
    }

    #[test]
    fn the_head_gives_up_its_leg_unless_another_is_in_the_targets_domain() {
        assert_eq!(plan(0, None), Ok(None));
        assert_eq!(plan(1, None), Ok(Some((0, true))));
        assert_eq!(plan(2, None), Ok(Some((0, true))));
        assert_eq!(plan(3, None), Ok(Some((1, true))));
        assert!(plan(4, None).unwrap_err().contains("a leg on b"));
    }

    #[test]
    fn a_node_that_leaves_gives_up_its_own_leg_and_the_head_only_if_it_has_it() {
        assert_eq!(plan(2, Some(1)), Ok(Some((1, false))));
        assert_eq!(plan(2, Some(0)), Ok(Some((0, true))));
        assert_eq!(plan(2, Some(3)), Ok(None));
        assert!(plan(1, Some(0)).is_err());
        assert!(plan(3, Some(0)).unwrap_err().contains("failure domain"));
    }
}
