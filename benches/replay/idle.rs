//! One function's pods under a series of calls, with a fixed idle time or the learned one.

use std::{ops::Range, time::Duration};

use fissile::{Pauses, SHORTEST_PAUSE, StartTimes};

use crate::{
    pool::REPLACE_SECONDS,
    trace::{IDLE_SECONDS, MAX_PODS},
};

/// From a claim until the pod serves. The trace does not say; this is a function with dependencies.
const LOAD_SECONDS: f64 = 1.0;
/// The operator hears of calls only when a router reports.
const REPORT_SECONDS: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    /// One pod takes all of the function's calls.
    Shared,
    /// Each call that overlaps another needs a pod of its own.
    OnePerPod,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// Calls that waited for a load, whoever began it.
    pub cold_starts: u64,
    /// The time that pods had no call, counting the load of those that no call had asked for.
    pub idle_seconds: f64,
    /// Loads that a call began.
    pub loads_on_call: u64,
    pub loads_ahead: u64,
    /// Loads ahead whose pod went without a call.
    pub wasted: u64,
}

struct Pod {
    loaded_at: f64,
    /// When its last call ends, or its load if it has had none.
    free_at: f64,
    has_served: bool,
}

pub struct Pods {
    overlap: Overlap,
    /// `None` under the fixed policy.
    pauses: Option<Pauses>,
    /// The last report of a call that `pauses` has had.
    reported: f64,
    /// Oldest first.
    pods: Vec<Pod>,
    /// When a pod last went.
    last_gone: f64,
    tally: Tally,
}

impl Pods {
    pub fn new(overlap: Overlap, learns: bool, tally: Tally) -> Self {
        Self {
            overlap,
            pauses: learns.then(Pauses::default),
            reported: 0.0,
            pods: Vec::new(),
            last_gone: 0.0,
            tally,
        }
    }

    pub fn call(&mut self, time: f64, duration: f64) {
        self.pass(time);
        let is_shared = self.overlap == Overlap::Shared;
        let has_room = |pod: &Pod| is_shared || !pod.has_served || pod.free_at <= time;
        let index = match self.pods.iter().position(has_room) {
            Some(index) => index,
            None if self.pods.len() == MAX_PODS => return,
            None => {
                self.tally.loads_on_call += 1;
                self.load(time)
            }
        };
        let pod = &mut self.pods[index];
        let end = time.max(pod.loaded_at) + duration;
        self.tally.cold_starts += u64::from(time < pod.loaded_at);
        self.tally.idle_seconds += (time - pod.free_at).max(0.0);
        pod.free_at = pod.free_at.max(end);
        pod.has_served = true;
        self.report(time..end);
    }

    pub fn finish(mut self, time: f64) -> Tally {
        self.pass(time);
        for pod in &self.pods {
            self.tally.idle_seconds += (time - pod.free_at).max(0.0);
        }
        self.tally
    }

    fn load(&mut self, time: f64) -> usize {
        self.pods.push(Pod {
            loaded_at: time + LOAD_SECONDS,
            free_at: time + LOAD_SECONDS,
            has_served: false,
        });
        self.pods.len() - 1
    }

    fn report(&mut self, busy: Range<f64>) {
        let Some(pauses) = &mut self.pauses else {
            return;
        };
        let before = (busy.start / REPORT_SECONDS).floor() * REPORT_SECONDS;
        self.reported = self.reported.max(before);
        while self.reported < busy.end {
            self.reported += REPORT_SECONDS;
            pauses.active(self.reported);
        }
    }

    /// Removes and loads pods as the operator would have until this time.
    fn pass(&mut self, to: f64) {
        while self.pods.len() > 1 {
            let free_at = self.pods.iter().map(|pod| pod.free_at).enumerate();
            match free_at.min_by(|one, other| one.1.total_cmp(&other.1)) {
                Some((index, free)) if free + IDLE_SECONDS <= to => {
                    self.remove(index, free + IDLE_SECONDS);
                }
                _ => return,
            }
        }
        let is_just_used = |pod: &Pod| to < pod.free_at + SHORTEST_PAUSE;
        if !self.pods.first().is_some_and(is_just_used) {
            self.pass_with_last_pod(to);
        }
    }

    fn pass_with_last_pod(&mut self, to: f64) {
        let times = StartTimes {
            start: Duration::from_secs_f64(LOAD_SECONDS),
            pod: Duration::from_secs_f64(REPLACE_SECONDS),
        };
        let lead = times.lead(1).as_secs_f64();
        let learned = self.pauses.as_ref().and_then(|pauses| pauses.holds(lead));
        let timeout = match learned {
            Some(_) => SHORTEST_PAUSE,
            None => IDLE_SECONDS,
        };
        let holds = learned.unwrap_or_default();
        loop {
            if let Some(pod) = self.pods.first() {
                let idle_at = self.last_gone.max(pod.free_at + timeout);
                let held = holds.iter().find(|hold| hold.contains(&idle_at));
                let goes = held.map_or(idle_at, |hold| hold.end);
                if goes > to {
                    return;
                }
                self.remove(0, goes);
            }
            match holds.iter().find(|hold| hold.start > self.last_gone) {
                Some(next) if next.start <= to => {
                    self.load(next.start);
                    self.tally.loads_ahead += 1;
                    self.tally.idle_seconds += LOAD_SECONDS;
                }
                _ => return,
            }
        }
    }

    fn remove(&mut self, index: usize, time: f64) {
        let pod = self.pods.remove(index);
        self.tally.idle_seconds += time - pod.free_at;
        self.tally.wasted += u64::from(!pod.has_served);
        self.last_gone = time;
    }
}
