//! Keeps a volume safe when the controller's membership goes back in time, as after a restore.
//!
//! The controller asks the hosts before it changes a membership. While some hosts cannot be asked,
//! the controller skips the epochs that a lost history may have used. A membership of such a history
//! is then known by its epoch, which lies in a [`Gap`].

use davit_types::membership::{Gap, LegState, Membership};
use uuid::Uuid;

use crate::guard::Guard;

const MAX_GAPS: usize = 8;

/// What one host knows of a volume.
#[derive(Clone, Debug, Default)]
pub struct HostView {
    /// The node of the host's leg, with the membership that the leg has stored.
    pub leg: Option<(Uuid, Membership)>,
    /// Whether the leg runs, and has been part of the mirror since it started.
    pub is_confirmed: bool,
    /// The membership that the host holds as a witness.
    pub witnessed: Option<Membership>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// The membership may be changed.
    Current,
    /// This membership must take its place first.
    Superseded(Membership),
    /// This node's leg may have gone on without the others, and none of them would know.
    Awaits(Uuid),
}

/// Compares the controller's membership with what the hosts know. `is_trusted` says that the
/// membership was found fresh before. `is_gone` names the legs that will never answer.
pub fn freshness(
    current: &Membership,
    hosts: &[HostView],
    is_trusted: bool,
    is_gone: impl Fn(Uuid) -> bool,
) -> Freshness {
    let legs = || hosts.iter().filter_map(|host| host.leg.as_ref());
    let witnessed = || hosts.iter().filter_map(|host| host.witnessed.as_ref());
    let known = || legs().map(|leg| &leg.1).chain(witnessed());
    let newest = known().max_by_key(|it| it.epoch);
    let newer = newest.filter(|it| Guard::AdoptNewerMembership.applies(it.epoch > current.epoch));
    if let Some(newer) = newer {
        return Freshness::Superseded(newer.clone());
    }
    if let Some(lost) = known().find(|lost| must_continue_from(current, lost, hosts)) {
        return Freshness::Superseded(continue_from(current, lost));
    }
    let mut members = legs().filter(|leg| current.state(leg.0).is_some());
    if let Some(next) = members.find_map(|leg| resolve_epoch_conflict(current, &leg.1)) {
        return Freshness::Superseded(next);
    }
    let is_in_sync = |leg: &(Uuid, Membership)| current.state(leg.0) == Some(LegState::InSync);
    let confirms = |it: &HostView| it.is_confirmed && it.leg.as_ref().is_some_and(is_in_sync);
    let is_confirmed = is_trusted || hosts.len() > 1 || hosts.iter().any(confirms);
    let is_unheard = |node: &Uuid| !is_gone(*node) && legs().all(|leg| leg.0 != *node);
    let may_be_ahead = |node: &Uuid| {
        Guard::AwaitSecondHost.applies(!is_confirmed)
            || known().any(|lost| may_still_follow(current, *node, lost))
    };
    // A leg that is syncing may have joined, and then gone on alone.
    let active = current
        .legs_by_slot()
        .filter(|it| it.state != LegState::Out);
    let awaited = active
        .map(|it| it.node)
        .filter(is_unheard)
        .find(may_be_ahead);
    awaited.map_or(Freshness::Current, Freshness::Awaits)
}

/// Moves a membership that has just been changed past every epoch that a lost history can have used.
pub fn skip_to(membership: &mut Membership, epoch: u64) {
    if epoch > membership.epoch {
        add_gap(membership, membership.epoch - 1, epoch);
        membership.epoch = epoch;
    }
}

/// Whether the leg on `node`, which has stored `stored`, may have writes that the history of
/// `current` lacks.
pub fn has_diverged(current: &Membership, node: Uuid, stored: &Membership) -> bool {
    let was_in_sync = |node: &Uuid| stored.state(*node) == Some(LegState::InSync);
    gap_around(current, stored.epoch).is_some_and(|gap| {
        let mut others = gap.legs.iter().filter(|it| **it != node).peekable();
        was_in_sync(&node) && !(others.peek().is_some() && others.all(was_in_sync))
    })
}

/// Continues `lost`, with an epoch that the legs of `current` accept too.
pub fn continue_from(current: &Membership, lost: &Membership) -> Membership {
    let mut next = lost.clone();
    (next.epoch, next.size) = (current.epoch + 1, current.size.max(lost.size));
    if let Some(gap) = gap_around(current, lost.epoch) {
        add_gap(&mut next, lost.epoch, gap.before);
    }
    next
}

/// An in-sync leg that still follows `lost` grants no lease, so nothing was written under `current`.
fn must_continue_from(current: &Membership, lost: &Membership, hosts: &[HostView]) -> bool {
    let legs = hosts.iter().filter_map(|host| host.leg.as_ref());
    let mut in_sync = legs.filter(|leg| current.state(leg.0) == Some(LegState::InSync));
    in_sync.any(|(node, stored)| {
        has_diverged(current, *node, lost) && has_diverged(current, *node, stored)
    })
}

/// A slow drive may store a lost membership after its epoch was used again. That leg then ignores
/// `current`.
fn resolve_epoch_conflict(current: &Membership, stored: &Membership) -> Option<Membership> {
    if stored.epoch != current.epoch
        || (stored.head, stored.slots()) == (current.head, current.slots())
    {
        return None;
    }
    // A head may have gone on without a leg that either membership has dropped.
    let has_dropped_more = stored.in_sync().count() < current.in_sync().count();
    let mut next = if has_dropped_more { stored } else { current }.clone();
    (next.epoch, next.size) = (current.epoch + 1, current.size.max(stored.size));
    Some(next)
}

/// Only the leg can tell which history it follows. If that is `current`, `lost` counts on stale legs.
fn may_still_follow(current: &Membership, node: Uuid, lost: &Membership) -> bool {
    // A later snapshot or leg would show that the leg has followed `current`.
    let is_unused_since = |gap: &Gap| {
        current.snapshots.iter().all(|it| it.epoch < gap.before)
            && current.in_sync().all(|it| gap.legs.contains(&it))
    };
    current.state(node) == Some(LegState::InSync)
        && has_diverged(current, node, lost)
        && gap_around(current, lost.epoch).is_some_and(is_unused_since)
}

fn gap_around(membership: &Membership, epoch: u64) -> Option<&Gap> {
    (membership.gaps.iter()).find(|gap| gap.after < epoch && epoch < gap.before)
}

/// Past the limit the oldest two gaps merge, which at worst keeps an old leg that could have gone.
fn add_gap(membership: &mut Membership, after: u64, before: u64) {
    let (legs, gaps) = (membership.in_sync().collect(), &mut membership.gaps);
    gaps.push(Gap {
        after,
        before,
        legs,
    });
    if gaps.len() > MAX_GAPS {
        let oldest = gaps.remove(0);
        (gaps[0].after, gaps[0].legs) = (oldest.after, Vec::new());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::Change;

    const A: Uuid = Uuid::from_u128(1);
    const B: Uuid = Uuid::from_u128(2);

    /// Epoch 7, with both legs in sync, after these changes.
    fn after(changes: &[Change]) -> Membership {
        let first = Membership {
            epoch: 7,
            ..Membership::new(A, &[B], 100)
        };
        let change = |it: Membership, change: &Change| change.apply(&it).unwrap();
        changes.iter().fold(first, change)
    }

    fn leg(node: Uuid, stored: &Membership, is_confirmed: bool) -> HostView {
        HostView {
            leg: Some((node, stored.clone())),
            is_confirmed,
            witnessed: None,
        }
    }

    fn witness(witnessed: &Membership) -> HostView {
        HostView {
            witnessed: Some(witnessed.clone()),
            ..HostView::default()
        }
    }

    #[test]
    fn a_leg_that_has_restarted_needs_a_second_host_to_confirm_it() {
        let (old, new) = (after(&[]), after(&[Change::Drop(B)]));
        let check = |hosts: &[HostView]| freshness(&old, hosts, false, |_| false);
        let restarted = || leg(B, &old, false);
        assert_eq!(check(&[restarted()]), Freshness::Awaits(A));
        assert_eq!(check(&[leg(B, &old, true)]), Freshness::Current);
        assert_eq!(check(&[restarted(), witness(&old)]), Freshness::Current);
        assert_eq!(
            check(&[restarted(), witness(&new)]),
            Freshness::Superseded(new)
        );
        assert_eq!(
            freshness(&old, &[restarted()], false, |node| node == A),
            Freshness::Current
        );
    }

    #[test]
    fn the_last_leg_waits_for_one_that_may_have_joined() {
        let (out, hosts) = (after(&[Change::Drop(B)]), |it: &Membership| {
            [leg(A, it, false)]
        });
        assert_eq!(
            freshness(&out, &hosts(&out), false, |_| false),
            Freshness::Current
        );
        let syncing = Change::Resync(B).apply(&out).unwrap();
        assert_eq!(
            freshness(&syncing, &hosts(&syncing), false, |_| false),
            Freshness::Awaits(B)
        );
    }

    #[test]
    fn a_lost_history_wins_until_the_new_one_has_gone_on_without_its_leg() {
        let lost = after(&[Change::Drop(B)]);
        let mut promoted = after(&[Change::Promote(B)]);
        skip_to(&mut promoted, 1000);
        let hosts = [leg(A, &lost, false), leg(B, &promoted, true)];
        let Freshness::Superseded(next) = freshness(&promoted, &hosts, false, |_| false) else {
            panic!("the lost history is passed over");
        };
        assert_eq!((next.epoch, &next.legs), (1001, &lost.legs));
        assert!(!has_diverged(&next, A, &lost) && !has_diverged(&next, B, &promoted));

        let late = [leg(B, &promoted, true), witness(&lost)];
        assert_eq!(
            freshness(&promoted, &late, true, |_| false),
            Freshness::Awaits(A)
        );
        assert_eq!(
            freshness(&promoted, &late, true, |it| it == A),
            Freshness::Current
        );
        let uninformed = [leg(A, &promoted, true), witness(&lost)];
        assert_eq!(
            freshness(&promoted, &uninformed, false, |_| false),
            Freshness::Current
        );

        let alone = Change::Drop(A).apply(&promoted).unwrap();
        assert_eq!(
            freshness(&alone, &hosts, false, |_| false),
            Freshness::Current
        );
        assert!(has_diverged(&alone, A, &lost));
        assert!(!has_diverged(&alone, A, &after(&[Change::Grow(200)])));
        assert!(!has_diverged(&alone, A, &after(&[])) && !has_diverged(&alone, B, &lost));
    }

    #[test]
    fn of_two_memberships_with_one_epoch_that_with_fewer_legs_in_sync_goes_on() {
        let (promoted, dropped) = (after(&[Change::Promote(B)]), after(&[Change::Drop(B)]));
        let next = Freshness::Superseded(Membership {
            epoch: 9,
            ..dropped.clone()
        });
        let hosts = [leg(A, &dropped, true), leg(B, &promoted, true)];
        assert_eq!(freshness(&promoted, &hosts, true, |_| false), next);
        assert_eq!(freshness(&dropped, &hosts, true, |_| false), next);
    }

    #[test]
    fn a_leg_that_joins_after_the_gap_makes_no_older_one_diverge() {
        const C: Uuid = Uuid::from_u128(3);
        let lost = after(&[Change::Promote(B), Change::Promote(A)]);
        let mut present = after(&[Change::Promote(B)]);
        skip_to(&mut present, 1000);
        for change in [Change::Drop(A), Change::Add(C), Change::Join(C)] {
            present = change.apply(&present).unwrap();
        }
        assert!(!has_diverged(&present, A, &lost));
        assert!(has_diverged(&present, A, &after(&[Change::Drop(B)])));
    }

    #[test]
    fn no_skipped_epoch_is_forgotten_past_the_limit_on_gaps() {
        let (mut membership, lost) = (after(&[]), after(&[Change::Drop(B)]));
        for count in 1..=MAX_GAPS + 1 {
            membership.epoch += 1;
            skip_to(&mut membership, 1000 * count as u64);
            assert_eq!(membership.gaps.len(), count.min(MAX_GAPS));
            assert!(has_diverged(&membership, A, &lost));
        }
        // The merged gap covers this history's own records too.
        let hosts = [leg(B, &membership, true), witness(&lost)];
        assert_eq!(
            freshness(&membership, &hosts, false, |_| false),
            Freshness::Current
        );
    }
}
