//! Which hosts keep a note on a volume: those of its legs, and two others.
//!
//! The others show that a membership is old while the leg that has the newest is down.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::volume::{LegState, MirrorStatus};

/// How many hosts without a leg keep a volume's note.
const WITNESSES: usize = 2;

/// Whose note an agent has for the volume's UUID, or is about to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Held {
    Nothing,
    Own,
    /// That of the volume's copy in another cluster.
    Foreign,
}

pub struct Choice<'a> {
    pub witnesses: Vec<&'a str>,
    /// Those whose note is not needed.
    pub surplus: Vec<&'a str>,
}

/// `agents` are those that take notes now. Those that have the note stay. `in_turn` is asked only
/// if more are needed.
pub fn choose<'a>(
    status: &MirrorStatus,
    agents: &[(&'a str, Held)],
    in_turn: impl FnOnce() -> Vec<String>,
) -> Choice<'a> {
    let (with_leg, others): (Vec<_>, Vec<_>) =
        agents.iter().copied().partition(|it| has_leg(status, it.0));
    let holding = |held| Vec::from_iter(others.iter().filter(|it| it.1 == held).map(|it| it.0));
    let (mut holders, free) = (holding(Held::Own), holding(Held::Nothing));
    let surplus = holders.split_off(WITNESSES.min(holders.len()));
    if holders.len() < WITNESSES && !free.is_empty() {
        let find = |host: String| free.iter().find(|it| **it == host).copied();
        let fresh = in_turn().into_iter().filter_map(find);
        holders.extend(fresh.take(WITNESSES - holders.len()));
    }
    let witnesses = with_leg.iter().map(|it| it.0).chain(holders).collect();
    Choice { witnesses, surplus }
}

/// Orders the cluster's hosts, each with its failure domain. Each volume starts at another host,
/// and takes the failure domains of its legs last.
pub fn in_turn(
    status: &MirrorStatus,
    volume: Uuid,
    mut hosts: Vec<(String, Option<i32>)>,
) -> Vec<String> {
    hosts.dedup_by(|a, b| a.0 == b.0);
    let start = volume.as_u128().checked_rem(hosts.len() as u128);
    hosts.rotate_left(start.and_then(|it| it.try_into().ok()).unwrap_or(0));
    let with_leg = hosts.iter().filter(|it| has_leg(status, &it.0));
    let taken: BTreeSet<_> = with_leg.filter_map(|it| it.1).collect();
    hosts.sort_by_key(|it| it.1.is_some_and(|domain| taken.contains(&domain)));
    hosts.into_iter().map(|it| it.0).collect()
}

/// Only the witnesses of the lowest rank are awaited. The head's agent will do only if there is no
/// other, and that of a leg which is out may be dead.
pub fn rank(status: &MirrorStatus, host: &str) -> impl Ord + use<> {
    let leg = status.legs.iter().find(|it| it.host == host);
    let is_out = leg.is_some_and(|it| it.state == LegState::Out);
    (is_out, status.head.as_deref() == Some(host))
}

fn has_leg(status: &MirrorStatus, host: &str) -> bool {
    status.legs.iter().any(|leg| leg.host == host)
}
