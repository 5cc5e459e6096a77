//! What the latency benchmark says of nodes.

use uuid::Uuid;

/// In percent above the baseline.
pub fn deviation(current: u64, baseline: i64) -> f64 {
    match baseline {
        ..=0 => 0.0,
        _ => ((current as f64 / baseline as f64 - 1.0) * 100.0).max(0.0),
    }
}

/// The node to prefer for a new head, of nodes given as deviation, fullness and UUID. There is none
/// if they are much alike, since noise would then send every volume to the same one.
pub fn coolest(mut nodes: Vec<(f64, u128, Uuid)>, min_difference: f64) -> Option<Uuid> {
    nodes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let (coolest, hottest) = (nodes.first()?, nodes.last()?);
    (hottest.0 - coolest.0 >= min_difference).then_some(coolest.2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deviation_is_never_negative_and_needs_a_baseline() {
        assert_eq!(
            [deviation(150, 100), deviation(50, 100), deviation(50, 0)],
            [50.0, 0.0, 0.0]
        );
    }

    #[test]
    fn a_hint_names_the_emptiest_of_the_coolest_unless_all_are_alike() {
        let id = Uuid::from_u128;
        let nodes = |hottest| vec![(hottest, 0, id(0)), (0.0, 9, id(1)), (0.0, 5, id(2))];
        assert_eq!(coolest(nodes(20.0), 20.0), Some(id(2)));
        assert_eq!(coolest(nodes(19.0), 20.0), None);
    }
}
