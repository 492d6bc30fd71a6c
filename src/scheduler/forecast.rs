//! The size of a pool that follows its claims. Times are in seconds, on a clock that never goes
//! back.
//!
//! A claim's *depth* is the number of claims within the time that a pod takes to be replaced,
//! itself included: the smallest pool that would have had a pod for it. The pool is as deep as
//! claims were at this point of earlier minutes and hours, because timers make much of all traffic,
//! plus a reserve for what that has lately not foreseen.

use std::collections::VecDeque;

/// A period, how many of its last turns are looked at, and in how many of them a depth must have
/// come.
const RHYTHMS: [(i64, i64, usize); 6] = [
    (60, 6, 3),
    (300, 4, 2),
    (600, 3, 2),
    (900, 3, 2),
    (1800, 2, 2),
    (3600, 2, 2),
];
/// Two turns of the longest rhythm, and a minute to spare.
const MEMORY: i64 = 2 * 3600 + 60;
/// The reserve covers any surprise of this many last seconds.
const SUDDEN: i64 = 5;
/// It also covers one that has come in [`RECURRENCES`] of this many last seconds.
const RECURRING: i64 = 600;
const RECURRENCES: usize = 5;
/// One more pod is kept for this long after any claim.
const LINGER: i64 = 900;
/// A pool shrinks when it has been this much too large for this long. Each shrink wastes pods and
/// pauses claims.
const SLACK: f64 = 1.6;
const HOLD: i64 = 20;
/// With no claim this near, past or expected, the size need not be looked at every second.
const QUIET: i64 = 30;
/// The time to replace a pod, until one has been measured.
const FIRST_GUESS: f64 = 2.0;
/// A measurement is kept within these, and averaged over about this many, so that one odd pod does
/// not resize the pool.
const QUICKEST: f64 = 0.2;
const SLOWEST: f64 = 60.0;
const SMOOTHING: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
struct Second {
    at: i64,
    /// Its deepest claim, and how much of that no rhythm foresaw.
    depth: u32,
    surprise: u32,
}

#[derive(Clone, Debug)]
pub struct Forecast {
    /// Only those with a claim.
    seconds: VecDeque<Second>,
    /// The time of each claim whose pod has yet to be replaced.
    recent: VecDeque<f64>,
    replace: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    pub periodic: u32,
    pub reserve: u32,
}

impl Need {
    pub fn pods(self) -> u32 {
        self.periodic.saturating_add(self.reserve)
    }
}

impl Default for Forecast {
    fn default() -> Self {
        Self {
            seconds: VecDeque::new(),
            recent: VecDeque::new(),
            replace: FIRST_GUESS,
        }
    }
}

impl Forecast {
    /// A new pod took this long to become claimable.
    pub fn replaced(&mut self, took: f64) {
        self.replace += (took.clamp(QUICKEST, SLOWEST) - self.replace) / SMOOTHING;
    }

    pub fn replace_seconds(&self) -> f64 {
        self.replace
    }

    /// A function needs a pod, whether or not there is one.
    pub fn claimed(&mut self, now: f64) {
        let at = now as i64;
        while self
            .recent
            .front()
            .is_some_and(|then| now - then > self.replace)
        {
            self.recent.pop_front();
        }
        while self
            .seconds
            .front()
            .is_some_and(|second| at - second.at > MEMORY)
        {
            self.seconds.pop_front();
        }
        self.recent.push_back(now);
        let before = self
            .seconds
            .pop_back_if(|second| second.at == at)
            .map_or(0, |second| second.depth);
        let depth = before.max(self.recent.len().try_into().unwrap_or(u32::MAX));
        self.seconds.push_back(Second {
            at,
            depth,
            surprise: depth.saturating_sub(self.periodic(at, at)),
        });
    }

    /// What a pool of `current` pods should be resized for, if it should be.
    pub fn resize(&self, current: u32, now: f64) -> Option<Need> {
        let need = self.need(now as i64, 0);
        let lately = self.need(now as i64, HOLD);
        if need.pods() > current {
            return Some(need);
        }
        (f64::from(current) > f64::from(lately.pods()) * SLACK).then_some(lately)
    }

    /// While calls wait, a pool grows only as fast as its nodes start pods. This is the size that it
    /// would still have if it had grown at once, when calls were waiting at `waited`.
    pub fn catch_up(&self, current: u32, waited: f64, now: f64) -> Option<Need> {
        let lately = self.need(now as i64, HOLD);
        let is_recent = now - waited <= (SUDDEN + HOLD) as f64;
        (is_recent && lately.pods() > current).then_some(lately)
    }

    /// Seconds until it should be asked again. `None` if only a claim can change the answer.
    pub fn next_look(&self, now: f64) -> Option<u32> {
        let at = now as i64;
        let last = self
            .seconds
            .back()
            .map(|second| at - second.at)
            .filter(|ago| *ago <= MEMORY)?;
        let is_busy = last <= QUIET || self.periodic(at - QUIET, at + QUIET) > 0;
        Some(if is_busy { 1 } else { QUIET as u32 })
    }

    /// The most that has been needed in the last `past` seconds.
    fn need(&self, at: i64, past: i64) -> Need {
        let surprise = |span, times| {
            nth_largest(
                self.between(at - past - span, at).map(|it| it.surprise),
                times,
            )
        };
        let lingering = self.between(at - LINGER, at).next().is_some();
        let reserve = surprise(SUDDEN, 1)
            .max(surprise(RECURRING, RECURRENCES))
            .saturating_add(lingering.into());
        Need {
            periodic: self.periodic(at - past, at),
            reserve,
        }
    }

    /// The depth that a rhythm expects from `from` until a pod that is asked for at `to` could be
    /// there.
    fn periodic(&self, from: i64, to: i64) -> u32 {
        let to = to + self.replace.ceil() as i64 + 1;
        let rhythm = |(period, turns, needed): (i64, i64, usize)| {
            let depth = |turn| {
                self.between(from - turn * period, to - turn * period)
                    .map(|it| it.depth)
                    .max()
            };
            nth_largest((1..=turns).filter_map(depth), needed)
        };
        RHYTHMS.into_iter().map(rhythm).max().unwrap_or(0)
    }

    fn between(&self, from: i64, to: i64) -> impl Iterator<Item = &Second> {
        self.seconds
            .range(self.seconds.partition_point(|it| it.at < from)..)
            .take_while(move |it| it.at <= to)
    }
}

/// 0 if there are too few.
fn nth_largest(values: impl Iterator<Item = u32>, nth: usize) -> u32 {
    let mut values: Vec<_> = values.filter(|value| *value > 0).collect();
    let Some(index) = values.len().checked_sub(nth) else {
        return 0;
    };
    let (_, value, _) = values.select_nth_unstable(index);
    *value
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pool's size at each second, with a burst of this many claims at each of these seconds.
    fn sizes(replace: f64, bursts: &[(usize, u32)], seconds: usize) -> Vec<u32> {
        let mut forecast = Forecast::default();
        for _ in 0..100 {
            forecast.replaced(replace);
        }
        let mut size = 0;
        let mut sizes = Vec::new();
        for at in 0..seconds {
            for (_, claims) in bursts.iter().filter(|(when, _)| *when == at) {
                for _ in 0..*claims {
                    forecast.claimed(at as f64);
                }
            }
            size = forecast.resize(size, at as f64).map_or(size, Need::pods);
            sizes.push(size);
        }
        sizes
    }

    #[test]
    fn one_burst_is_followed_at_once_held_a_while_and_never_echoed() {
        let sizes = sizes(1.5, &[(10, 8)], 8000);
        assert_eq!(
            [9, 10, 35, 36, 910, 911].map(|at| sizes[at]),
            [0, 9, 9, 1, 1, 0]
        );
        assert!(sizes[36..].iter().all(|size| *size <= 1));
    }

    #[test]
    fn a_burst_that_comes_every_five_minutes_finds_its_pods_ready_and_they_go_between() {
        let sizes = sizes(1.5, &[(100, 30), (400, 30), (700, 30)], 1000);
        assert_eq!(
            [398, 690, 698, 800, 998].map(|at| sizes[at]),
            [1, 1, 31, 1, 31]
        );
    }

    #[test]
    fn pods_that_are_slow_to_replace_make_a_deeper_pool() {
        let steady: Vec<_> = (0..900).map(|at| (at, 1)).collect();
        let [quick, slow] = [1.5, 9.5].map(|replace| sizes(replace, &steady, 900));
        assert!(
            quick[60..].iter().all(|size| (3..=5).contains(size)),
            "{quick:?}"
        );
        assert!(
            slow[60..].iter().all(|size| (11..=21).contains(size)),
            "{slow:?}"
        );
    }

    #[test]
    fn with_no_claim_in_memory_there_is_nothing_to_look_at() {
        let mut forecast = Forecast::default();
        assert_eq!(forecast.next_look(0.0), None);
        forecast.claimed(0.0);
        assert_eq!(
            [5.0, 500.0, 8000.0].map(|now| forecast.next_look(now)),
            [Some(1), Some(30), None]
        );
    }
}
