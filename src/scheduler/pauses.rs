//! `idlePolicy: learned`: when a function's pod is worth having, from the pauses between its calls.
//!
//! Sort the recent pauses by length. The next one is about as likely to end between any two
//! neighbours as between any other two. To have a pod through such a stretch saves the cold start
//! of one pause, and costs the stretch's length in every pause that lasts so long. So the pod is
//! held where that cost is below [`WORTH`], which is where pauses lie close together.
//!
//! It knows only times, in seconds, so that `make replay` runs the same code.

use std::{collections::VecDeque, ops::Range};

/// A pod is always kept for this long after a call, and a shorter pause is not counted.
pub const SHORTEST_PAUSE: f64 = 10.0;
/// Enough to keep the rare long pauses of a function that has many short ones.
const REMEMBERED: usize = 128;
/// With fewer pauses, nothing has been learned.
const ENOUGH: usize = 3;
/// The idle time that one cold start less is worth. With this, real traffic idles a little less than
/// under the default `idletimeout`.
const WORTH: f64 = 150.0;
/// Routers report twice a second, and no caller is exactly on time.
const JITTER: f64 = 2.0;
/// Each load uses up a pool pod, so a pod that would be back sooner than this stays.
const SHORTEST_ABSENCE: f64 = 60.0;

#[derive(Clone, Debug, Default)]
pub struct Pauses {
    last_active: Option<f64>,
    /// Their lengths, oldest first.
    recent: VecDeque<f64>,
    /// When a call is likely, counted from the last one. Empty until that has been learned.
    expected: Vec<Range<f64>>,
}

impl Pauses {
    /// A call waits or is in flight. Returns whether that has ended a pause.
    pub fn active(&mut self, now: f64) -> bool {
        let last = self.last_active.unwrap_or(now);
        self.last_active = Some(now.max(last));
        if now - last < SHORTEST_PAUSE {
            return false;
        }
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(now - last);
        if self.recent.len() >= ENOUGH {
            self.expected = likely_ends(&self.recent);
        }
        true
    }

    /// In order and apart, in seconds since the last call. The first begins at 0.
    pub fn expected(&self) -> &[Range<f64>] {
        &self.expected
    }

    /// The times at which to have a pod unless a call comes first, in order and apart. Each begins
    /// `lead` before a call is likely. `None` until that has been learned.
    pub fn holds(&self, lead: f64) -> Option<Vec<Range<f64>>> {
        let last = self.last_active?;
        if self.expected.is_empty() {
            return None;
        }
        let times = self.expected.iter();
        let times = times.map(|likely| last + likely.start - lead..last + likely.end);
        Some(joined(times))
    }
}

fn likely_ends(recent: &VecDeque<f64>) -> Vec<Range<f64>> {
    let mut sorted: Vec<f64> = recent.iter().copied().chain([SHORTEST_PAUSE]).collect();
    sorted.sort_by(f64::total_cmp);
    let mut likely = Vec::new();
    likely.push(0.0..SHORTEST_PAUSE);
    // Two stretches at a time, since two pauses often lie close by chance and three seldom do.
    for (shorter, three) in sorted.windows(3).enumerate() {
        let width = three[2] - three[0];
        let lasting = (sorted.len() - shorter - 1) as f64;
        if width / 2.0 * lasting <= WORTH {
            // Pauses that vary by this much will fall as far outside those seen so far.
            let margin = width + JITTER;
            likely.push((three[0] - margin).max(0.0)..three[2] + margin);
        }
    }
    likely.sort_by(|one, other| one.start.total_cmp(&other.start));
    joined(likely)
}

/// `spans` are in the order of their starts.
fn joined(spans: impl IntoIterator<Item = Range<f64>>) -> Vec<Range<f64>> {
    let mut joined: Vec<Range<f64>> = Vec::new();
    for span in spans {
        match joined.last_mut() {
            Some(before) if span.start - before.end < SHORTEST_ABSENCE => {
                before.end = before.end.max(span.end);
            }
            _ => joined.push(span),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The holds after these pauses, with a lead of 5 s, counted from the last call.
    fn holds(lengths: &[f64]) -> Option<Vec<(f64, f64)>> {
        let mut pauses = Pauses::default();
        let mut now = 1000.0;
        pauses.active(now);
        for length in lengths {
            now += length;
            pauses.active(now);
        }
        let holds = pauses.holds(5.0)?.into_iter();
        Some(holds.map(|it| (it.start - now, it.end - now)).collect())
    }

    #[test]
    fn nothing_is_learned_from_two_pauses_or_from_short_ones() {
        assert_eq!(holds(&[600.0, 600.0]), None);
        assert_eq!(holds(&[9.0; 50]), None);
    }

    #[test]
    fn a_regular_caller_gets_a_pod_just_in_time_and_a_frequent_one_keeps_it() {
        let hourly = vec![(-5.0, 10.0), (3593.0, 3602.0)];
        assert_eq!(holds(&[3600.0; 3]), Some(hourly));
        assert_eq!(holds(&[60.0; 20]), Some(vec![(-5.0, 62.0)]));
    }

    #[test]
    fn calls_that_are_rare_and_irregular_get_no_pod_ahead() {
        let lengths = [900.0, 7000.0, 2500.0, 4400.0];
        assert_eq!(holds(&lengths), Some(vec![(-5.0, 10.0)]));
    }

    #[test]
    fn an_old_rhythm_is_forgotten() {
        let lengths = [[3600.0; REMEMBERED], [600.0; REMEMBERED]].concat();
        assert_eq!(holds(&lengths), Some(vec![(-5.0, 10.0), (593.0, 602.0)]));
    }

    proptest::proptest! {
        #[test]
        fn holds_are_few_in_order_and_apart(
            lengths in proptest::collection::vec(-5.0..3000.0, 0..200),
        ) {
            let holds = holds(&lengths).unwrap_or_default();
            assert!(holds.len() <= REMEMBERED);
            assert!(holds.iter().all(|(start, end)| start < end));
            assert!(holds.windows(2).all(|two| two[1].0 - two[0].1 > SHORTEST_ABSENCE - 0.01));
        }
    }
}
