//! Admission for one function: its pods' slots and its queue. Pure, so that every interleaving can
//! be tested.

mod demand;
mod loan_book;
pub mod loans;
mod reports;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use self::loan_book::Loans;
use super::burst::{
    cost::{Bounds, Cost, Ended},
    pace::Pace,
    window::Window,
};
use crate::{
    protocol::{Uid, router::Rejection},
    support::count,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// Calls on one pod at once; 0 for no limit.
    pub per_pod: u32,
    /// Calls that may share a pod which has room for them; 0 for no sharing.
    pub ceiling: u32,
    pub max_pods: u32,
    pub once_only: bool,
    pub queue: usize,
}

impl Limits {
    /// `None` if calls do not share.
    fn sharing(&self) -> Option<Bounds> {
        let shares = self.per_pod > 0 && self.ceiling > self.per_pod && !self.once_only;
        shares.then_some(Bounds {
            base: self.per_pod,
            ceiling: self.ceiling,
        })
    }
}

/// A slot.
pub struct Taken<P> {
    pub pod: P,
    pub start: Start,
}

/// When a call got its slot, and how many calls its pod then had.
#[derive(Clone, Copy)]
pub struct Start {
    at: Duration,
    crowd: u32,
}

/// A handle on a pod.
pub trait Pod: Clone {
    /// While a function changes executor it has both pool pods and a Deployment's.
    fn is_pooled(&self) -> bool;

    /// A Service stands for any number of pods, so only they can keep their limit.
    fn is_service(&self) -> bool {
        false
    }
}

struct Seat<P> {
    uid: Uid,
    pod: P,
    in_flight: u32,
    window: Window,
    /// Doubts about the pod. It takes no call until all are lifted.
    pauses: u32,
    /// It takes no more calls, and goes once it has none.
    closed: bool,
    /// The record has confirmed it. Until then it is held on the operator's word.
    listed: bool,
    /// Since the last report.
    used: bool,
    /// It is in another zone than the router.
    far: bool,
}

impl<P> Seat<P> {
    /// A pod of the router's own zone is preferred until it has twice the calls of another. Strict
    /// preference would swamp a lone one, while the HPA saw a low average.
    fn cost(&self) -> u32 {
        if self.far {
            self.in_flight * 2 + 1
        } else {
            self.in_flight
        }
    }
}

struct Barred {
    reports_left: u32,
    rejection: Rejection,
    told: bool,
    owes_drained: bool,
}

/// A place in the queue. Lower is earlier.
pub type Ticket = u64;

/// `W` is a waiting call.
pub struct Gate<P, W> {
    pub limits: Limits,
    seats: Vec<Seat<P>>,
    barred: HashMap<Uid, Barred>,
    queue: BTreeMap<Ticket, W>,
    tickets: Ticket,
    turn: usize,
    called: bool,
    now: Duration,
    cost: Cost,
    pace: Pace,
    /// Calls that went beyond `requestsPerPod`, since this was last asked.
    shared: u64,
    loans: Loans,
}

impl<P: Pod, W> Gate<P, W> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            seats: Vec::new(),
            barred: HashMap::new(),
            queue: BTreeMap::new(),
            tickets: 0,
            turn: 0,
            called: false,
            now: Duration::ZERO,
            cost: Cost::default(),
            pace: Pace::default(),
            shared: 0,
            loans: Loans::default(),
        }
    }

    /// Sets the time of the changes that follow.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// A slot for a new call, which never overtakes one that waits.
    pub fn try_take(&mut self) -> Option<Taken<P>> {
        self.called = true;
        if self.queue.is_empty() {
            self.take()
        } else {
            None
        }
    }

    /// The least loaded pod. With a limit, ties go to the oldest, so that spare pods fall idle;
    /// without one they rotate, so that the HPA sees an even load.
    fn take(&mut self) -> Option<Taken<P>> {
        let seats = self.seats.len();
        let start = if self.limits.per_pod == 0 {
            self.turn
        } else {
            0
        };
        // With no limit there is no home router to count a pool pod's calls, so it serves only
        // until another pod does.
        let superseded = self.limits.per_pod == 0
            && self
                .seats
                .iter()
                .any(|it| !it.closed && !it.pod.is_pooled());
        let sharing = self.limits.sharing();
        let free = |index: &usize| {
            let seat = &self.seats[*index];
            let has_room = match self.limits.per_pod {
                0 => !seat.pod.is_pooled() || (seat.in_flight == 0 && !superseded),
                limit => {
                    let limit = sharing.map_or(limit, |bounds| self.room(seat, bounds));
                    self.taken(seat) < limit || seat.pod.is_service()
                }
            };
            !seat.closed && seat.pauses == 0 && has_room
        };
        let index = (start..start + seats)
            .map(|at| at % seats)
            .filter(free)
            .min_by_key(|at| self.seats[*at].cost())?;
        self.turn = index + 1;
        Some(self.occupy(index))
    }

    fn occupy(&mut self, index: usize) -> Taken<P> {
        let seat = &mut self.seats[index];
        seat.in_flight += 1;
        seat.used = true;
        if let Some(bounds) = self.limits.sharing() {
            seat.window.begin(seat.in_flight, self.now);
            self.shared += u64::from(seat.in_flight > bounds.base && !seat.pod.is_service());
        }
        let start = Start {
            at: self.now,
            crowd: seat.in_flight,
        };
        let pod = seat.pod.clone();
        if self.limits.once_only && pod.is_pooled() {
            let uid = seat.uid.clone();
            self.reject(&uid, Rejection::Spent);
        }
        Taken { pod, start }
    }

    fn room(&self, seat: &Seat<P>, bounds: Bounds) -> u32 {
        seat.window.size(bounds).min(self.cost.limit(bounds))
    }

    /// Queues a call, unless the queue is full.
    pub fn enqueue(&mut self, waiter: W) -> Option<Ticket> {
        self.called = true;
        if self.queue.len() >= self.limits.queue {
            return None;
        }
        self.tickets += 1;
        self.queue.insert(self.tickets, waiter);
        self.pace.note_queued(self.now);
        self.loans.note_wait(self.now);
        Some(self.tickets)
    }

    pub fn cancel(&mut self, ticket: Ticket) {
        self.queue.remove(&ticket);
        self.note_if_emptied();
    }

    fn note_if_emptied(&mut self) {
        if self.queue.is_empty() {
            self.pace.note_emptied();
        }
    }

    /// The first waiting call and a slot for it, if there are both.
    pub fn next_admitted(&mut self) -> Option<(W, Taken<P>)> {
        if self.queue.is_empty() {
            return None;
        }
        let taken = self.take()?;
        let (_, waiter) = self.queue.pop_first()?;
        self.note_if_emptied();
        Some((waiter, taken))
    }

    /// No new pod is coming. Returns the calls that have no other to wait for.
    pub fn refuse(&mut self) -> Vec<W> {
        if self.open_pods() > 0 {
            Vec::new()
        } else {
            self.pace.note_emptied();
            std::mem::take(&mut self.queue).into_values().collect()
        }
    }

    pub fn release(&mut self, uid: &str) {
        let sharing = self.limits.sharing();
        let now = self.now;
        self.change(uid, |seat| {
            seat.in_flight = seat.in_flight.saturating_sub(1);
            if let Some(bounds) = sharing {
                seat.window.end(seat.in_flight, bounds, now);
            }
        });
    }

    /// Releases the slot of a call that was answered to the end, and so shows how long calls take.
    pub fn complete(&mut self, uid: &str, start: Start) {
        self.release(uid);
        let took = self.now.saturating_sub(start.at);
        self.pace.note_call(took, self.now);
        if let Some(bounds) = self.limits.sharing()
            && let Some(seat) = self.seats.iter_mut().find(|seat| *seat.uid == *uid)
        {
            let call = Ended {
                took,
                crowd: start.crowd,
                was_lone: !seat.window.has_shared_since(start.at),
            };
            self.cost.note_call(call, bounds, self.now);
            let calls_wait = !self.queue.is_empty();
            seat.window
                .follow_latency(call, &self.cost, bounds, calls_wait);
        }
    }

    /// The pod hung up on a call, which still has its slot.
    pub fn note_hang_up(&mut self, uid: &str) {
        if let Some(bounds) = self.limits.sharing()
            && let Some(seat) = self.seats.iter_mut().find(|seat| *seat.uid == *uid)
            && let Some(crowd) = seat.window.hang_up(self.now)
            && crowd > bounds.base
        {
            self.cost.note_crash(crowd, self.now);
        }
    }

    pub fn pause(&mut self, uid: &str) {
        self.change(uid, |seat| seat.pauses += 1);
    }

    pub fn resume(&mut self, uid: &str) {
        self.change(uid, |seat| seat.pauses = seat.pauses.saturating_sub(1));
    }

    /// Drops a pod that only the operator's word stands behind.
    pub fn drop_unconfirmed(&mut self, uid: &str) {
        self.change(uid, |seat| seat.closed |= !seat.listed);
    }

    fn change(&mut self, uid: &str, change: impl FnOnce(&mut Seat<P>)) {
        let Some(index) = self.seats.iter().position(|seat| *seat.uid == *uid) else {
            return;
        };
        let seat = &mut self.seats[index];
        change(seat);
        if seat.closed && seat.in_flight == 0 {
            self.seats.remove(index);
        }
    }

    /// Takes a pod on the operator's word.
    pub fn grant(&mut self, uid: &Uid, pod: impl FnOnce() -> P) {
        // A new leader may have heard of the rejection before it knew whose the pod was.
        if let Some(barred) = self.barred.get_mut(uid) {
            barred.told = false;
        }
        self.seat(uid, false, pod);
    }

    fn seat(&mut self, uid: &Uid, listed: bool, pod: impl FnOnce() -> P) {
        if self.barred.contains_key(uid) {
            return;
        }
        if let Some(seat) = self.seats.iter_mut().find(|seat| seat.uid == *uid) {
            seat.listed |= listed;
            seat.closed = false;
        } else {
            self.pace.note_pod(self.open_pods() == 0, self.now);
            self.seats.push(Seat {
                uid: uid.clone(),
                pod: pod(),
                in_flight: 0,
                window: Window::default(),
                pauses: 0,
                closed: false,
                listed,
                used: false,
                far: false,
            });
        }
    }

    /// Follows the record's serving endpoints.
    pub fn sync<A>(&mut self, serving: &[(Uid, A)], pod: impl Fn(&Uid, &A) -> P) {
        for seat in &mut self.seats {
            seat.closed |= seat.listed && !serving.iter().any(|(uid, _)| *uid == seat.uid);
        }
        self.seats.retain(|seat| !seat.closed || seat.in_flight > 0);
        for (uid, address) in serving {
            self.seat(uid, true, || pod(uid, address));
        }
    }

    /// Says which pods are in other zones than the router.
    pub fn set_far(&mut self, far: &HashSet<&str>) {
        for seat in &mut self.seats {
            seat.far = far.contains(&*seat.uid);
        }
    }

    /// The function has gone.
    pub fn close_all(&mut self) {
        for seat in &mut self.seats {
            seat.closed = true;
        }
        self.seats.retain(|seat| seat.in_flight > 0);
        self.return_loans();
    }

    fn open_pods(&self) -> u32 {
        count(self.seats.iter().filter(|seat| !seat.closed).count())
    }

    /// The most calls that a runtime may run at once; 0 for no limit.
    pub fn max_calls(&self) -> u32 {
        match self.limits.sharing() {
            Some(bounds) if !self.cost.alone => bounds.ceiling,
            _ => self.limits.per_pod,
        }
    }

    pub fn take_shared(&mut self) -> u64 {
        std::mem::take(&mut self.shared)
    }

    /// Whether calls wait because the function has all the pods that it may have.
    pub fn is_at_cap(&self) -> bool {
        self.limits.per_pod > 0 && count(self.seats.len()) >= self.limits.max_pods
    }

    /// Calls in flight or waiting. A Deployment has a pod for every `requestsPerPod` of these, so
    /// calls that share count for as much as the pods that they need.
    pub fn load(&self) -> u32 {
        let in_flight: u32 = self.seats.iter().map(|seat| seat.in_flight).sum();
        let calls = in_flight + count(self.queue.len());
        let Some(bounds) = self.limits.sharing() else {
            return calls;
        };
        let pods = calls.div_ceil(self.cost.limit(bounds)).max(self.wanted());
        calls.min(pods.saturating_mul(bounds.base))
    }

    /// Whether it has nothing to report, to close or to review until it is next changed.
    pub fn is_at_rest(&self) -> bool {
        let is_empty = self.seats.is_empty() && self.barred.is_empty() && self.queue.is_empty();
        is_empty && !self.called && self.loans.is_at_rest()
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// The pods that have calls.
    pub fn busy_pods(&self) -> impl Iterator<Item = &P> {
        let busy = self.seats.iter().filter(|seat| seat.in_flight > 0);
        busy.map(|seat| &seat.pod)
    }

    pub fn has_pod(&self, uid: &str) -> bool {
        self.seats.iter().any(|seat| *seat.uid == *uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &P> {
        self.seats.iter().map(|seat| &seat.pod)
    }
}
