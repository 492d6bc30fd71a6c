//! What a rollback goes back to. A second one goes further back, and never undoes the first.

/// What came before the last of these states, which are in the order in which they were in force.
/// Coming to an earlier one again takes back all that lay between.
pub fn before_last<T: PartialEq>(states: impl IntoIterator<Item = T>) -> Option<T> {
    let mut standing = Vec::new();
    for state in states {
        standing = returning_to(standing, state);
    }
    standing.pop();
    standing.pop()
}

/// The states that stand once this one is in force.
pub fn returning_to<T: PartialEq>(mut standing: Vec<T>, state: T) -> Vec<T> {
    if let Some(index) = standing.iter().rposition(|it| *it == state) {
        standing.truncate(index);
    }
    standing.push(state);
    standing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollback_skips_what_was_rolled_back() {
        for (states, expected) in [
            ("", None),
            ("1", None),
            ("123", Some('2')),
            ("1232", Some('1')),
            ("12321", None),
            ("1213", Some('1')),
            ("1212", Some('1')),
        ] {
            assert_eq!(before_last(states.chars()), expected, "{states}");
        }
    }

    #[test]
    fn after_any_history_rollbacks_visit_no_state_twice_and_end() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut states = Vec::from_iter((0..rng.usize(1..12)).map(|_| rng.u8(..6)));
            let mut visited = vec![*states.last().unwrap()];
            while let Some(earlier) = before_last(states.clone()) {
                assert!(!visited.contains(&earlier), "seed {seed}: {states:?}");
                visited.push(earlier);
                states.push(earlier);
            }
            assert_eq!(visited.last(), states.first(), "seed {seed}");
        }
    }
}
