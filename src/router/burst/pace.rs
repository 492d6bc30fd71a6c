//! How many new pods a queue is worth. One that arrives after the queue has emptied serves nobody,
//! and its start slows those that would.

use std::time::Duration;

use super::cost::blend;

/// A queue first asks for all the pods that it could use, for this long, which takes the generic
/// pods that are at hand. Those say nothing of how fast new ones come.
const AT_HAND: Duration = Duration::from_millis(250);
/// How long the rate of new calls is measured over.
const RATE_PERIOD: Duration = Duration::from_millis(250);
/// Until a call has ended, calls may be of any length, and this many get a pod each.
const FEW: u32 = 8;
/// How long calls that may share wait for a pod to show room before new pods are asked for. A
/// burst keeps the router and the node busy too, so an idle pod's answers can take this long.
const PATIENCE: Duration = Duration::from_millis(100);
/// The same if a pod has shown that it is full, and none has shown room.
const LEAST_PATIENCE: Duration = Duration::from_millis(40);
/// Patience is longer by this for each call that a pod has just been given, as starting it takes CPU.
const PATIENCE_PER_CALL: Duration = Duration::from_millis(5);
/// Calls that may share get a new pod only for this much waiting work.
const WORTH_A_POD: Duration = Duration::from_millis(100);

/// The queue and the pods that serve it.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub waiting: u32,
    pub pods: u32,
    /// The calls that a pod takes at once. Not 0.
    pub per_pod: u32,
}

/// A time in which calls have been waiting without a break.
struct Wait {
    since: Duration,
    patient_until: Duration,
    has_found_room: bool,
    /// The pods that have come since [`AT_HAND`].
    pods: u32,
    last_end: Option<Duration>,
    /// The calls that have come since `counted_from`.
    arrivals: u32,
    counted_from: Duration,
    arrivals_per_second: f64,
    /// The most pods to ask for, beyond those that serve.
    useful: u32,
}

impl Wait {
    fn new(now: Duration) -> Self {
        Self {
            since: now,
            patient_until: now + PATIENCE,
            has_found_room: false,
            pods: 0,
            last_end: None,
            arrivals: 0,
            counted_from: now,
            arrivals_per_second: 0.0,
            useful: u32::MAX,
        }
    }
}

#[derive(Default)]
pub struct Pace {
    /// The mean duration of calls.
    duration: Option<Duration>,
    wait: Option<Wait>,
}

impl Pace {
    pub fn note_queued(&mut self, now: Duration) {
        let wait = self.wait.get_or_insert_with(|| Wait::new(now));
        wait.arrivals = wait.arrivals.saturating_add(1);
    }

    pub fn note_emptied(&mut self) {
        self.wait = None;
    }

    pub fn note_call(&mut self, took: Duration, now: Duration) {
        self.duration = Some(blend(self.duration, took));
        if let Some(wait) = &mut self.wait {
            wait.last_end = Some(now);
        }
    }

    pub fn note_pod(&mut self, is_first: bool, now: Duration) {
        let calls_are_short = self.short_duration(now).is_some();
        let Some(wait) = &mut self.wait else {
            return;
        };
        // The operator gives a function no second pod until the first has loaded.
        if is_first {
            *wait = Wait::new(now);
            return;
        }
        if now >= wait.since + AT_HAND {
            wait.pods += 1;
        }
        // This pod may be all that they need.
        if calls_are_short {
            wait.patient_until = wait.patient_until.max(now + LEAST_PATIENCE);
            wait.has_found_room = true;
        }
    }

    /// A pod has shown room for this many more calls, and may soon show more.
    pub fn note_room(&mut self, calls: u32, now: Duration) {
        if let Some(wait) = &mut self.wait {
            let until = now + PATIENCE + PATIENCE_PER_CALL * calls;
            wait.patient_until = wait.patient_until.max(until);
            wait.has_found_room = true;
        }
    }

    /// A pod has shown little or no room. At first it may only be starting its calls.
    pub fn note_full(&mut self, now: Duration) {
        if let Some(wait) = &mut self.wait
            && !wait.has_found_room
            && now >= wait.since + LEAST_PATIENCE
        {
            wait.patient_until = wait.patient_until.min(now);
        }
    }

    pub fn waiting_since(&self) -> Option<Duration> {
        self.wait.as_ref().map(|wait| wait.since)
    }

    /// Whether sharing may yet take in the calls that wait.
    pub fn is_patient(&self, now: Duration) -> bool {
        self.wait.as_ref().is_none_or(|it| now < it.patient_until)
    }

    /// The mean, or the time since a call last ended if that is longer.
    fn duration(&self, wait: &Wait, now: Duration) -> Duration {
        let age = now.saturating_sub(wait.last_end.unwrap_or(wait.since));
        age.max(self.duration.unwrap_or_default())
    }

    fn short_duration(&self, now: Duration) -> Option<Duration> {
        let wait = self.wait.as_ref().filter(|it| it.last_end.is_some())?;
        Some(self.duration(wait, now)).filter(|duration| *duration < WORTH_A_POD)
    }

    /// The new pods that calls need once their pods have shown no more room.
    pub fn pods_beyond_sharing(&self, backlog: Backlog, now: Duration) -> u32 {
        let for_all = backlog.waiting.div_ceil(backlog.per_pod);
        match self.short_duration(now) {
            Some(duration) => {
                let pods = f64::from(for_all) * duration.div_duration_f64(WORTH_A_POD);
                (pods.ceil() as u32).max(1)
            }
            None => for_all,
        }
    }

    /// The most new pods to ask for, as of the last [`Self::review`]. It is never 0, so that a pod
    /// that is at hand is taken and no call waits on an estimate alone.
    pub fn useful(&self) -> u32 {
        self.wait.as_ref().map_or(u32::MAX, |wait| wait.useful)
    }

    pub fn review(&mut self, backlog: Backlog, now: Duration) {
        let Some(mut wait) = self.wait.take() else {
            return;
        };
        let counted = now.saturating_sub(wait.counted_from);
        if counted >= RATE_PERIOD {
            wait.arrivals_per_second = f64::from(wait.arrivals) / counted.as_secs_f64();
            wait.arrivals = 0;
            wait.counted_from = now;
        }
        let waited = now.saturating_sub(wait.since);
        wait.useful = if waited < AT_HAND || backlog.pods == 0 {
            u32::MAX
        } else {
            let gap = waited / (wait.pods + 1);
            let duration = self.duration(&wait, now);
            let least = if wait.last_end.is_some() { 1 } else { FEW };
            arriving_in_time(backlog, duration, gap, wait.arrivals_per_second).max(least)
        };
        self.wait = Some(wait);
    }
}

/// How many pods, of which one comes every `gap`, would find a call still waiting.
fn arriving_in_time(backlog: Backlog, duration: Duration, gap: Duration, arrivals: f64) -> u32 {
    let per_pod = f64::from(backlog.per_pod);
    let served_by_a_pod = per_pod * gap.div_duration_f64(duration);
    let mut waiting = f64::from(backlog.waiting);
    let most = backlog.waiting.div_ceil(backlog.per_pod);
    for new in 0..most {
        waiting += arrivals * gap.as_secs_f64();
        waiting -= f64::from(backlog.pods + new) * served_by_a_pod;
        if waiting <= 0.0 {
            return new;
        }
        waiting -= per_pod;
    }
    u32::MAX
}
