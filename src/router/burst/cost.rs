//! What a function's calls have been seen to cost, and so how many of them one pod should have. It
//! outlives the pods, so that a burst does not repeat the last one's mistake.

use std::time::Duration;

/// Differences in a call's duration that are smaller than this are noise.
const NOISE: Duration = Duration::from_millis(20);
/// For shorter calls, a queue may be gone before a pod could be had.
const LONG_CALL: Duration = Duration::from_millis(40);
/// The fewest shared calls that latency is judged by.
const ROUND: u32 = 8;
/// How long a limit from latency holds before twice as many calls are tried.
const LATENCY_HOLD: Duration = Duration::from_secs(60);
/// The same for a limit from a pod that died, where a wrong try loses calls.
const CRASH_HOLD: Duration = Duration::from_secs(600);

/// `requestsPerPod` and `maxRequestsPerPod`, which is greater.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub base: u32,
    pub ceiling: u32,
}

/// A call that has run to its end.
#[derive(Clone, Copy)]
pub struct Ended {
    pub took: Duration,
    /// The calls on its pod as it began, itself included.
    pub crowd: u32,
    /// Its pod had no more than `requestsPerPod` calls from its start to its end.
    pub was_lone: bool,
}

/// What one pod did between two readings of its load.
#[derive(Clone, Copy)]
pub struct Work {
    pub busy: Duration,
    /// The time in which it had any call.
    pub active: Duration,
    /// The time that its calls spent on it, added up.
    pub occupied: Duration,
    pub ended: u32,
}

#[derive(Clone, Copy)]
struct Limit {
    calls: u32,
    /// Of the calls that it was learned from, when they do not share.
    duration: Duration,
    /// How much of that they leave the CPU idle.
    waiting: Duration,
    since: Duration,
}

/// The shared calls that have ended since latency was last judged.
#[derive(Default)]
struct Round {
    calls: u32,
    slow: u32,
    took: Duration,
    crowd: u32,
}

#[derive(Default)]
pub struct Cost {
    /// The runtime says that calls must not share.
    pub alone: bool,
    /// The mean duration of lone calls.
    lone: Option<Duration>,
    /// The duration of calls that were first on their pod. It rises at once and falls slowly, so
    /// that a change to longer calls is not taken for contention.
    first: Option<Duration>,
    round: Round,
    cpu: Option<Limit>,
    latency: Option<Limit>,
    crash: Option<Limit>,
}

/// A moving average over about eight samples.
pub fn blend(mean: Option<Duration>, sample: Duration) -> Duration {
    mean.map_or(sample, |mean| (mean * 7 + sample) / 8)
}

impl Cost {
    /// The most calls that a pod should have.
    pub fn limit(&self, bounds: Bounds) -> u32 {
        self.least(bounds, |_| true)
    }

    /// The same, from only what is sure enough to ask for pods without first watching the queue.
    pub fn sure_limit(&self, bounds: Bounds) -> u32 {
        self.least(bounds, |limit| limit.duration >= LONG_CALL)
    }

    fn least(&self, bounds: Bounds, counts: impl Fn(&Limit) -> bool) -> u32 {
        if self.alone {
            return bounds.base;
        }
        let limits = [self.cpu, self.latency, self.crash].into_iter().flatten();
        let calls = limits.filter(counts).map(|limit| limit.calls);
        calls.fold(bounds.ceiling, u32::min).max(bounds.base)
    }

    /// Whether a call that took this long lost little by sharing.
    pub fn is_unhurt(&self, took: Duration) -> bool {
        self.lone.is_some_and(|lone| took <= lone * 3 / 2)
    }

    pub fn note_call(&mut self, call: Ended, bounds: Bounds, now: Duration) {
        if call.was_lone {
            self.lone = Some(blend(self.lone, call.took));
        }
        if call.crowd <= bounds.base {
            self.first = Some(blend(self.first, call.took).max(call.took));
            if self
                .latency
                .is_some_and(|it| is_slow(call.took, it.duration))
            {
                self.latency = None;
            }
            return;
        }
        let Some(first) = self.first else {
            return;
        };
        self.round.calls += 1;
        self.round.slow += u32::from(is_slow(call.took, first));
        self.round.took += call.took;
        self.round.crowd += call.crowd;
        if self.round.calls == ROUND {
            self.judge_round(first, now);
        }
    }

    /// Behind a lock or a small connection pool nearly every call is slow. Where calls only differ
    /// in length, some are not.
    fn judge_round(&mut self, first: Duration, now: Duration) {
        let round = std::mem::take(&mut self.round);
        if round.slow * 4 < round.calls * 3 {
            return;
        }
        // By Little's law, this many calls were making progress at a time.
        let progressing = f64::from(round.crowd) * first.div_duration_f64(round.took);
        self.latency = Some(Limit {
            calls: progressing.round() as u32,
            duration: first,
            waiting: first,
            since: now,
        });
    }

    /// Sets the limit to the number of such calls that keep one CPU busy.
    pub fn note_work(&mut self, work: Work) {
        let busy = work.busy.min(work.active);
        if work.active.is_zero() || work.ended == 0 {
            return;
        }
        let computing = busy / work.ended;
        let took = work.occupied / work.ended;
        // While the pod was busy a call may have been waiting for the CPU, so only the rest is sure
        // to be its own wait.
        let idle_share = 1.0 - busy.div_duration_f64(work.active);
        let lone = self.lone.unwrap_or_default().min(took);
        let duration = lone.max(took.mul_f64(idle_share) + computing);
        let calls = duration.div_duration_f64(computing) as u32;
        // One light stretch does not undo what heavier ones have shown.
        let most = self.cpu.map_or(u32::MAX, |it| it.calls.saturating_mul(2));
        self.cpu = Some(Limit {
            calls: calls.min(most).max(1),
            duration,
            waiting: duration.saturating_sub(computing),
            since: Duration::ZERO,
        });
    }

    /// A pod has had calls, ended none and been idle for this long. A limit that was learned from
    /// calls that never wait so long is not about these.
    pub fn note_idle(&mut self, idle: Duration) {
        for limit in [&mut self.cpu, &mut self.latency] {
            if limit.is_some_and(|limit| is_slow(idle, limit.waiting)) {
                *limit = None;
            }
        }
    }

    /// A pod died under this many calls, perhaps for want of memory.
    pub fn note_crash(&mut self, crowd: u32, now: Duration) {
        let before = self.crash.map_or(u32::MAX, |limit| limit.calls);
        self.crash = Some(Limit {
            calls: before.min(crowd / 4),
            duration: Duration::MAX,
            waiting: Duration::MAX,
            since: now,
        });
    }

    /// Doubles the limits that have held for long. Only for when calls wait, so that each step is
    /// tried before the next.
    pub fn relax(&mut self, bounds: Bounds, now: Duration) {
        for (limit, hold) in [
            (&mut self.latency, LATENCY_HOLD),
            (&mut self.crash, CRASH_HOLD),
        ] {
            if let Some(limit) = limit
                && now >= limit.since + hold
            {
                limit.calls = limit.calls.max(bounds.base).saturating_mul(2);
                limit.since = now;
            }
        }
    }
}

fn is_slow(took: Duration, usual: Duration) -> bool {
    took > usual * 2 + NOISE
}
