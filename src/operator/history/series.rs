//! One version's figures over a day: by the minute for an hour, and by the half hour before that.

use std::collections::VecDeque;

use crate::{
    api::record::StartKind,
    protocol::history::{Figures, Span, Tally},
};

const MINUTE: i64 = 60;
const HALF_HOUR: i64 = 30 * MINUTE;
const KINDS: [StartKind; 4] = [
    StartKind::Primed,
    StartKind::Layers,
    StartKind::Generic,
    StartKind::New,
];

#[derive(Clone, Default)]
pub struct Slot {
    pub tally: Tally,
    pub pod_seconds: f64,
    starts: [u32; KINDS.len()],
}

impl Slot {
    pub fn started(&mut self, kind: StartKind) {
        if let Some(at) = KINDS.iter().position(|it| *it == kind) {
            self.starts[at] += 1;
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.tally.add(&other.tally);
        self.pod_seconds += other.pod_seconds;
        for (own, more) in self.starts.iter_mut().zip(other.starts) {
            *own += more;
        }
    }

    pub fn figures(&self) -> Figures {
        let starts = KINDS
            .iter()
            .zip(self.starts)
            .filter(|(_, count)| *count > 0);
        Figures {
            calls: self.tally.calls(),
            errors: self.tally.errors,
            p50: self.tally.percentile(50),
            p90: self.tally.percentile(90),
            p99: self.tally.percentile(99),
            starts: starts
                .map(|(kind, count)| (kind.as_str().to_owned(), count))
                .collect(),
            pod_seconds: self.pod_seconds.round() as u64,
        }
    }
}

/// A span in equal steps, of which the last is under way. Times are Unix seconds.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: i64,
    pub step: i64,
    pub steps: usize,
}

impl Window {
    pub fn of(span: Span, now: i64) -> Self {
        let (step, steps) = match span {
            Span::Hour => (MINUTE, 60),
            Span::Day => (HALF_HOUR, 48),
        };
        let start = floor(now, step) - step * (steps as i64 - 1);
        Self { start, step, steps }
    }

    fn step_of(self, time: i64) -> Option<usize> {
        let step = usize::try_from((time - self.start).div_euclid(self.step)).ok()?;
        // The clock may have been set back.
        Some(step.min(self.steps - 1))
    }
}

fn floor(time: i64, step: i64) -> i64 {
    time - time.rem_euclid(step)
}

/// Only times in which something happened have a slot. The oldest is first.
#[derive(Default)]
pub struct Series(VecDeque<(i64, Slot)>);

impl Series {
    pub fn slot(&mut self, now: i64) -> &mut Slot {
        let minute = floor(now, MINUTE);
        if self.0.back().is_none_or(|(time, _)| *time < minute) {
            // Doubling would waste up to half of what is budgeted.
            self.0.reserve_exact(1);
            self.0.push_back((minute, Slot::default()));
        }
        let last = self.0.len() - 1;
        &mut self.0[last].1
    }

    pub fn slots(&self) -> usize {
        self.0.len()
    }

    /// Each slot of the window, with its step.
    pub fn within(&self, window: Window) -> impl Iterator<Item = (usize, &Slot)> {
        self.0
            .iter()
            .filter_map(move |(time, slot)| Some((window.step_of(*time)?, slot)))
    }

    pub fn coarsen(&mut self, now: i64) {
        let [day, hour] = [Span::Day, Span::Hour].map(|span| Window::of(span, now).start);
        let mut kept = VecDeque::<(i64, Slot)>::new();
        for (time, slot) in self.0.drain(..).filter(|(time, _)| *time >= day) {
            let time = if time < hour {
                floor(time, HALF_HOUR)
            } else {
                time
            };
            match kept.back_mut() {
                Some((last, sum)) if *last == time => sum.add(&slot),
                _ => kept.push_back((time, slot)),
            }
        }
        kept.shrink_to_fit();
        self.0 = kept;
    }

    /// Returns the time from which it is whole.
    pub fn drop_oldest(&mut self, now: i64) -> i64 {
        self.0.pop_front();
        self.0.front().map_or(now, |(time, _)| *time)
    }
}
