//! Giving all legs of a mirror the same secret, and replacing it.
//!
//! The head's secret counts, unless the head has none or the status names it as retired.

use crate::volume::{LegState, ObservedLeg};

/// The fingerprint of the secret that a leg holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held<'a> {
    /// The leg cannot be asked.
    Unknown,
    Nothing,
    Secret(&'a str),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// Gives the head a new secret, and then the others.
    Replace,
    /// Gives the others the head's secret.
    Share,
    /// No leg that could become head has the retired secret.
    Finish,
}

pub fn held(leg: &ObservedLeg) -> Held<'_> {
    let running = leg.running().filter(|_| leg.is_past_first_protocol());
    match running.and_then(|it| it.mirror.as_ref()) {
        Some(mirror) => (mirror.secret_id.as_deref()).map_or(Held::Nothing, Held::Secret),
        None => Held::Unknown,
    }
}

/// `others` are the legs beside the head's, including one that is arriving.
pub fn step(head: &ObservedLeg, others: &[ObservedLeg], retired: Option<&str>) -> Step {
    let others = (others.iter()).map(|it| (held(it), it.leg.state == LegState::Out));
    next(held(head), &Vec::from_iter(others), retired)
}

/// Each of the `others` comes with whether it is `Out`.
fn next(head: Held, others: &[(Held, bool)], retired: Option<&str>) -> Step {
    // Its sidecar may be serving without its agent, and a new secret would cut it off.
    let is_one_hidden = (others.iter()).any(|(held, is_out)| *held == Held::Unknown && !is_out);
    let is_one_behind = (others.iter()).any(|(held, _)| *held != Held::Unknown && *held != head);
    match head {
        Held::Unknown => Step::Wait,
        Held::Nothing => Step::Replace,
        Held::Secret(id) if retired == Some(id) && !is_one_hidden => Step::Replace,
        Held::Secret(_) if is_one_behind => Step::Share,
        Held::Secret(_) if retired.is_some() && !is_one_hidden => Step::Finish,
        Held::Secret(_) => Step::Wait,
    }
}

#[cfg(test)]
mod tests {
    use Held::{Nothing, Unknown};

    use super::*;

    const OLD: Held = Held::Secret("old");
    const NEW: Held = Held::Secret("new");

    #[test]
    fn the_heads_secret_counts_and_a_head_without_one_gets_a_new_one() {
        assert_eq!(
            next(NEW, &[(NEW, false), (Unknown, true)], None),
            Step::Wait
        );
        for lacking in [(OLD, true), (Nothing, false)] {
            assert_eq!(next(NEW, &[(NEW, false), lacking], None), Step::Share);
        }
        for others in [&[][..], &[(OLD, false)], &[(Unknown, false)]] {
            assert_eq!(next(Nothing, others, None), Step::Replace);
            assert_eq!(next(Unknown, others, Some("old")), Step::Wait);
        }
    }

    #[test]
    fn a_replacement_waits_for_each_leg_that_is_not_out() {
        let step = |head, other| next(head, &[other], Some("old"));
        assert_eq!(step(OLD, (Unknown, false)), Step::Wait);
        assert_eq!(step(OLD, (Unknown, true)), Step::Replace);
        assert_eq!(step(NEW, (OLD, false)), Step::Share);
        assert_eq!(step(NEW, (Unknown, false)), Step::Wait);
        assert_eq!(step(NEW, (Unknown, true)), Step::Finish);
        assert_eq!(step(NEW, (NEW, false)), Step::Finish);
    }

    #[test]
    fn a_failover_does_not_bring_a_retired_secret_back() {
        assert_eq!(next(OLD, &[(NEW, true)], Some("old")), Step::Replace);
    }
}
