//! How busy a function is, from what routers report.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use crate::support::clock::age;

/// Calls must stay in flight for this long to add pods, which takes two reports of each router.
const RISE: Duration = Duration::from_millis(900);
/// Pods go when no more were needed for this long.
pub const FALL: Duration = Duration::from_secs(30);
/// Load is sustained when calls have come for this long, with no longer gap.
pub const SUSTAINED: Duration = Duration::from_secs(10);
const GAP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Load {
    /// Each change in the number of calls in flight or waiting, and the last one before [`FALL`].
    levels: VecDeque<(Timestamp, u32)>,
    /// The first and the last report of a call, in the latest run of them.
    busy: Option<(Timestamp, Timestamp)>,
}

impl Load {
    /// Returns whether that is news.
    pub fn set(&mut self, calls: u32, now: Timestamp) -> bool {
        while self
            .levels
            .get(1)
            .is_some_and(|(at, _)| age(*at, now) > FALL)
        {
            self.levels.pop_front();
        }
        let news = self.levels.back().map_or(0, |(_, level)| *level) != calls;
        if news {
            self.levels.push_back((now, calls));
        }
        news
    }

    pub fn used(&mut self, now: Timestamp) {
        let since = self
            .busy
            .filter(|(_, last)| age(*last, now) <= GAP)
            .map_or(now, |(since, _)| since);
        self.busy = Some((since, now));
    }

    pub fn is_sustained(&self, now: Timestamp) -> bool {
        self.busy
            .is_some_and(|(since, last)| age(since, last) >= SUSTAINED && age(last, now) <= GAP)
    }

    /// The calls that there have been throughout [`RISE`], and the most at any time in [`FALL`].
    pub fn range(&self, now: Timestamp) -> (u32, u32) {
        (
            self.within(RISE, now).min().unwrap_or(0),
            self.within(FALL, now).max().unwrap_or(0),
        )
    }

    fn within(&self, span: Duration, now: Timestamp) -> impl Iterator<Item = u32> {
        let first = self.levels.partition_point(|(at, _)| age(*at, now) >= span);
        let before = first
            .checked_sub(1)
            .and_then(|index| self.levels.get(index))
            .map_or(0, |(_, level)| *level);
        self.levels
            .range(first..)
            .map(|(_, level)| *level)
            .chain([before])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    #[test]
    fn a_blip_adds_no_pod_and_a_lull_removes_none() {
        let mut load = Load::default();
        assert!(load.set(50, at(0)));
        assert!(load.set(8, at(500)));
        assert!(!load.set(8, at(1000)));
        assert_eq!(
            [500, 1000].map(|now| load.range(at(now))),
            [(0, 50), (8, 50)]
        );
        load.set(0, at(5000));
        assert_eq!(
            [30_000, 31_000, 35_000].map(|now| load.range(at(now))),
            [(0, 50), (0, 8), (0, 0)]
        );
    }

    #[test]
    fn a_gap_starts_the_count_of_sustained_load_again() {
        let mut load = Load::default();
        let mut run = |seconds: std::ops::Range<i64>| {
            for second in seconds.clone() {
                load.used(at(second * 1000));
            }
            [0, 5000].map(|later| load.is_sustained(at(seconds.end * 1000 + later)))
        };
        assert_eq!(
            [run(0..9), run(12..21), run(21..23)],
            [[false; 2], [false; 2], [true, false]]
        );
    }
}
