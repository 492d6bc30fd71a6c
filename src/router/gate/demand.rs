//! What a gate does while calls wait: it asks its pods for room, and the operator for more pods.

use std::time::Duration;

use super::{Gate, Pod, Seat};
use crate::{
    router::burst::{
        cost::{Bounds, Cost},
        pace::Backlog,
        window::{ASK_PERIOD, Answer, Finding},
    },
    support::count,
};

/// Once pods have shown that they are full, each is asked for its load only this often.
const SLOW_ASK_PERIOD: Duration = Duration::from_millis(50);
/// Or less often, so that all of a function's pods together are asked no more than once in this.
const ASK_SPACING: Duration = Duration::from_millis(2);

impl<P: Pod, W> Gate<P, W> {
    /// The pods that the waiting calls have a use for, with those that serve; 0 if none waits.
    pub fn wanted(&self) -> u32 {
        match (count(self.queue.len()), self.limits.per_pod) {
            (0, _) => 0,
            (_, 0) => 1,
            _ if self.loans.awaits_slots(self.now) => 0,
            _ => {
                let backlog = self.backlog();
                let new = self.new_pods(backlog).min(self.pace.useful());
                (backlog.pods + new).min(self.limits.max_pods)
            }
        }
    }

    fn new_pods(&self, backlog: Backlog) -> u32 {
        let Some(bounds) = self.limits.sharing() else {
            return backlog.waiting.div_ceil(backlog.per_pod);
        };
        let sure = self.calls().div_ceil(self.cost.sure_limit(bounds));
        let sure = sure.saturating_sub(backlog.pods).min(backlog.waiting);
        if backlog.pods == 0 || self.pace.is_patient(self.now) {
            sure
        } else {
            sure.max(self.pace.pods_beyond_sharing(backlog, self.now))
        }
    }

    fn backlog(&self) -> Backlog {
        let pods = self.open_pods();
        let mut per_pod = self.limits.per_pod.max(1);
        if self.limits.sharing().is_some() {
            per_pod = per_pod.max(self.calls_on_open_pods() / pods.max(1));
        }
        Backlog {
            waiting: count(self.queue.len()),
            pods,
            per_pod,
        }
    }

    fn calls_on_open_pods(&self) -> u32 {
        let open = self.seats.iter().filter(|seat| !seat.closed);
        open.map(|seat| seat.in_flight).sum()
    }

    /// Those that the open pods have to serve.
    fn calls(&self) -> u32 {
        self.calls_on_open_pods() + count(self.queue.len())
    }

    /// Whether [`Self::review`] has anything to do.
    pub fn needs_review(&self) -> bool {
        if self.limits.per_pod == 0 || self.limits.once_only {
            return false;
        }
        let owes_reading = |seat: &Seat<P>| seat.window.owes_reading();
        !self.queue.is_empty()
            || (self.limits.sharing().is_some() && self.seats.iter().any(owes_reading))
    }

    /// Brings the demand for pods up to the time, and returns the pods to ask for their load. Each
    /// must get a [`Self::hear`].
    pub fn review(&mut self) -> Vec<P> {
        if !self.needs_review() {
            self.pace.note_emptied();
            return Vec::new();
        }
        self.pace.review(self.backlog(), self.now);
        let Some(bounds) = self.limits.sharing() else {
            return Vec::new();
        };
        let calls_wait = !self.queue.is_empty();
        if calls_wait {
            self.cost.relax(bounds, self.now);
        }
        let period = if self.pace.is_patient(self.now) {
            ASK_PERIOD
        } else {
            SLOW_ASK_PERIOD.max(ASK_SPACING * self.open_pods())
        };
        let mut pods = Vec::new();
        for seat in &mut self.seats {
            let could_take_more = calls_wait && !seat.closed && seat.pauses == 0;
            if (could_take_more || seat.window.owes_reading()) && seat.window.ask(period, self.now)
            {
                pods.push(seat.pod.clone());
            }
        }
        pods
    }

    pub fn hear(&mut self, uid: &str, answer: Answer) {
        let Some(seat) = self.seats.iter_mut().find(|seat| *seat.uid == *uid) else {
            return;
        };
        // Sharing may have been turned off since the question.
        let bounds = self.limits.sharing().unwrap_or(Bounds {
            base: self.limits.per_pod,
            ceiling: self.limits.per_pod,
        });
        let since = self.pace.waiting_since().unwrap_or(self.now);
        let window = &mut seat.window;
        match window.hear(answer, &mut self.cost, bounds, since, self.now) {
            Some(Finding::Room(calls)) => self.pace.note_room(calls, self.now),
            Some(Finding::Full) => self.pace.note_full(self.now),
            None => {}
        }
    }

    /// Takes back the room for sharing that was not used since this was last called.
    pub fn close_unused_room(&mut self) {
        for seat in &mut self.seats {
            seat.window.close_unused();
        }
    }

    /// The code has changed.
    pub fn forget_cost(&mut self) {
        self.cost = Cost::default();
    }
}
