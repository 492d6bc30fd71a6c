//! How many calls one pod may have now, between `requestsPerPod` and `maxRequestsPerPod`.
//!
//! A call that was sent cannot be taken back. So the window opens only in steps, each after the pod
//! has shown room under the calls that it has, and it closes again when it is not used.

use std::time::Duration;

use super::cost::{Bounds, Cost, Ended, Work};
use crate::protocol::router::PodLoad;

/// The least time between an answer about a pod's load and the next question.
pub const ASK_PERIOD: Duration = Duration::from_millis(10);
/// The share of one CPU, and of its memory limit, that a pod is filled to.
const FULL: f64 = 0.8;
/// A pod that is busy for less than this share of the time is idle.
const IDLE: f64 = FULL / 2.0;
/// The most that one step multiplies a pod's calls by.
const STEP: u32 = 4;
/// Less time with calls than this says nothing of how busy they keep a pod.
const SHORTEST_LOOK: Duration = Duration::from_millis(5);
/// The same, for what is remembered of the function.
const SHORTEST_WORK: Duration = Duration::from_millis(100);
/// A reading from this long before calls began to wait was of other calls.
const STALE: Duration = Duration::from_millis(100);
/// A runtime that dies hangs up on its calls within this.
const DYING: Duration = Duration::from_secs(1);

/// What comes of asking a pod for its load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Load(PodLoad),
    /// Its runtime does not tell, and so only latency can.
    Never,
    /// None came, or calls were still on their way to the pod.
    Missing,
}

/// What a reading shows of a pod.
pub enum Finding {
    /// For this many more calls, which is at least half as many as it has.
    Room(u32),
    Full,
}

/// Running totals of the pod's calls.
#[derive(Clone, Copy, Default)]
struct Totals {
    at: Duration,
    active: Duration,
    occupied: Duration,
    ended: u32,
}

#[derive(Clone, Copy)]
struct Reading {
    busy: Duration,
    totals: Totals,
}

impl Reading {
    fn work_until(self, busy: Duration, totals: Totals) -> Work {
        Work {
            busy: busy.saturating_sub(self.busy),
            active: totals.active.saturating_sub(self.totals.active),
            occupied: totals.occupied.saturating_sub(self.totals.occupied),
            ended: totals.ended.wrapping_sub(self.totals.ended),
        }
    }
}

/// Calls that the pod has hung up on in a row, and how many it had at the first.
struct HangUps {
    since: Duration,
    calls: u32,
    crowd: u32,
}

#[derive(Default)]
pub struct Window {
    size: u32,
    calls: u32,
    /// The most calls since [`Self::close_unused`].
    peak: u32,
    totals: Totals,
    /// When it last had more than `requestsPerPod` calls.
    shared_at: Option<Duration>,
    /// Since when it has had calls, ended none, and not been seen busy.
    idle_since: Duration,
    /// As of the question that is on its way.
    asked: Option<Totals>,
    answered_at: Option<Duration>,
    last: Option<Reading>,
    /// Where the work that [`Cost`] has yet to hear of begins.
    uncounted: Option<Reading>,
    /// It was asked while it had calls, whose cost shows only once they have ended.
    owes_reading: bool,
    never_tells: bool,
    hang_ups: Option<HangUps>,
}

impl Window {
    pub fn size(&self, bounds: Bounds) -> u32 {
        self.size.min(bounds.ceiling).max(bounds.base)
    }

    fn advance(&mut self, now: Duration) {
        let passed = now.saturating_sub(self.totals.at);
        self.totals.at = now;
        if self.calls > 0 {
            self.totals.active += passed;
            self.totals.occupied += passed * self.calls;
        }
    }

    /// The pod now has `calls`, which is one more.
    pub fn begin(&mut self, calls: u32, now: Duration) {
        self.advance(now);
        self.calls = calls;
        self.peak = self.peak.max(calls);
        if calls == 1 {
            self.idle_since = now;
        }
    }

    /// The pod now has `calls`, which is one fewer.
    pub fn end(&mut self, calls: u32, bounds: Bounds, now: Duration) {
        self.advance(now);
        self.calls = calls;
        self.totals.ended = self.totals.ended.wrapping_add(1);
        self.idle_since = now;
        if calls >= bounds.base {
            self.shared_at = Some(now);
        }
        // The next burst may be of other calls.
        if calls == 0 {
            self.size = self.size.min(bounds.base.saturating_mul(STEP));
        }
    }

    /// Returns the calls that the pod had, once it has hung up on most of them. A handler that fails
    /// in mid-answer cuts only its own.
    pub fn hang_up(&mut self, now: Duration) -> Option<u32> {
        let recent = self.hang_ups.take().filter(|it| now < it.since + DYING);
        let hang_ups = self.hang_ups.insert(recent.unwrap_or(HangUps {
            since: now,
            calls: 0,
            crowd: self.calls,
        }));
        hang_ups.calls += 1;
        (hang_ups.calls > hang_ups.crowd / 2).then_some(hang_ups.crowd)
    }

    pub fn has_shared_since(&self, time: Duration) -> bool {
        self.shared_at.is_some_and(|at| at > time)
    }

    /// With no readings, each call that sharing has not slowed makes room for one more.
    pub fn follow_latency(&mut self, call: Ended, cost: &Cost, bounds: Bounds, calls_wait: bool) {
        if !self.never_tells {
            return;
        }
        let size = self.size(bounds);
        if !cost.is_unhurt(call.took) {
            self.size = size.saturating_sub(1);
        } else if calls_wait {
            self.size = size.saturating_add(1);
        }
    }

    /// Gives up room that was not used since this was last called.
    pub fn close_unused(&mut self) {
        self.size = self.size.min(self.peak.saturating_mul(2));
        self.peak = self.calls;
    }

    pub fn owes_reading(&self) -> bool {
        self.owes_reading && self.calls == 0
    }

    /// Whether to ask the pod now. If so, [`Self::hear`] must follow.
    pub fn ask(&mut self, period: Duration, now: Duration) -> bool {
        let is_early = self.answered_at.is_some_and(|at| now < at + period);
        if self.never_tells || self.asked.is_some() || is_early {
            return false;
        }
        self.advance(now);
        self.asked = Some(self.totals);
        self.owes_reading = self.calls > 0;
        true
    }

    /// Sets the window by the answer. It takes two in a row to show anything.
    pub fn hear(
        &mut self,
        answer: Answer,
        cost: &mut Cost,
        bounds: Bounds,
        waiting_since: Duration,
        now: Duration,
    ) -> Option<Finding> {
        let asked = self.asked.take()?;
        let last = self.last.take();
        self.advance(now);
        self.answered_at = Some(now);
        let Answer::Load(load) = answer else {
            self.never_tells = answer == Answer::Never;
            self.owes_reading &= !self.never_tells;
            return None;
        };
        let reading = Reading {
            busy: Duration::from_micros(load.busy_micros),
            totals: self.totals,
        };
        self.last = Some(reading);
        self.count_work(reading, cost);
        cost.alone = load.alone;
        if load.alone {
            self.size = bounds.base;
            return None;
        }
        // A counter that has gone back is another process's.
        let last =
            last.filter(|it| it.totals.at + STALE >= waiting_since && it.busy <= reading.busy);
        let Some(last) = last else {
            self.idle_since = now;
            return None;
        };
        // From the last answer to this question, so that a slow answer can only look busier.
        let work = last.work_until(reading.busy, asked);
        if work.active < SHORTEST_LOOK || self.calls == 0 {
            return None;
        }
        if work.busy.div_duration_f64(work.active) < IDLE {
            cost.note_idle(now.saturating_sub(self.idle_since));
        } else {
            self.idle_since = now;
        }
        self.size = self.room(work, load).min(cost.limit(bounds));
        let added = self.size.saturating_sub(self.calls);
        if added >= self.calls.div_ceil(2) {
            Some(Finding::Room(added))
        } else {
            Some(Finding::Full)
        }
    }

    /// The calls that would fill the pod's CPU or its memory, or one step if that is fewer.
    fn room(&self, work: Work, load: PodLoad) -> u32 {
        let busy = work.busy.min(work.active);
        let by_cpu = FULL * work.occupied.div_duration_f64(busy);
        // There is no telling what the calls hold from what the code does, so all counts as theirs.
        let by_memory = load.memory_limit.map_or(f64::INFINITY, |limit| {
            FULL * f64::from(self.calls) * limit as f64 / load.memory as f64
        });
        (by_cpu.min(by_memory) as u32).min(self.calls.saturating_mul(STEP))
    }

    /// Tells `cost` of the work so far, once most of it is that of calls that have ended.
    fn count_work(&mut self, reading: Reading, cost: &mut Cost) {
        let from = *self.uncounted.get_or_insert(reading);
        let work = from.work_until(reading.busy, reading.totals);
        if work.ended > self.calls.saturating_mul(2) && work.active >= SHORTEST_WORK {
            cost.note_work(work);
            self.uncounted = Some(reading);
        }
    }
}
