//! Admission for one function: its pods' slots and its queue. Pure, so that every interleaving can
//! be tested.

use std::collections::{BTreeMap, HashMap};

use crate::{
    protocol::{Uid, router::Rejection},
    support::count,
};

/// How many reports a retired pod is remembered for, so that a stale record cannot bring it back.
const BARRED_REPORTS: u32 = 120;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// Calls on one pod at once; 0 for no limit.
    pub per_pod: u32,
    pub max_pods: u32,
    pub once_only: bool,
    pub queue: usize,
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
    /// Doubts about the pod. It takes no call until all are lifted.
    pauses: u32,
    /// It takes no more calls, and goes once it has none.
    closed: bool,
    /// The record has confirmed it. Until then it is held on the operator's word.
    listed: bool,
    /// Since the last report.
    used: bool,
}

struct Barred {
    reports_left: u32,
    /// Why, until the operator shows that it has heard.
    rejection: Option<Rejection>,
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
        }
    }

    /// A slot for a new call, which never overtakes one that waits.
    pub fn try_take(&mut self) -> Option<P> {
        self.called = true;
        if self.queue.is_empty() {
            self.take()
        } else {
            None
        }
    }

    /// The least loaded pod. With a limit, ties go to the oldest, so that spare pods fall idle;
    /// without one they rotate, so that the HPA sees an even load.
    fn take(&mut self) -> Option<P> {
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
        let free = |index: &usize| {
            let seat = &self.seats[*index];
            let has_room = match self.limits.per_pod {
                0 => !seat.pod.is_pooled() || (seat.in_flight == 0 && !superseded),
                limit => seat.in_flight < limit || seat.pod.is_service(),
            };
            !seat.closed && seat.pauses == 0 && has_room
        };
        let index = (start..start + seats)
            .map(|at| at % seats)
            .filter(free)
            .min_by_key(|at| self.seats[*at].in_flight)?;
        self.turn = index + 1;
        let seat = &mut self.seats[index];
        seat.in_flight += 1;
        seat.used = true;
        let pod = seat.pod.clone();
        if self.limits.once_only && pod.is_pooled() {
            let uid = seat.uid.clone();
            self.reject(&uid, Rejection::Spent);
        }
        Some(pod)
    }

    /// Queues a call, unless the queue is full.
    pub fn enqueue(&mut self, waiter: W) -> Option<Ticket> {
        self.called = true;
        if self.queue.len() >= self.limits.queue {
            return None;
        }
        self.tickets += 1;
        self.queue.insert(self.tickets, waiter);
        Some(self.tickets)
    }

    pub fn cancel(&mut self, ticket: Ticket) {
        self.queue.remove(&ticket);
    }

    /// The first waiting call and a slot for it, if there are both.
    pub fn next_admitted(&mut self) -> Option<(W, P)> {
        if self.queue.is_empty() {
            return None;
        }
        let pod = self.take()?;
        self.queue.pop_first().map(|(_, waiter)| (waiter, pod))
    }

    /// No new pod is coming. Returns the calls that have no other to wait for.
    pub fn refuse(&mut self) -> Vec<W> {
        if self.open_pods() > 0 {
            Vec::new()
        } else {
            std::mem::take(&mut self.queue).into_values().collect()
        }
    }

    pub fn release(&mut self, uid: &str) {
        self.change(uid, |seat| {
            seat.in_flight = seat.in_flight.saturating_sub(1)
        });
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
            self.seats.push(Seat {
                uid: uid.clone(),
                pod: pod(),
                in_flight: 0,
                pauses: 0,
                closed: false,
                listed,
                used: false,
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

    /// The function has gone.
    pub fn close_all(&mut self) {
        for seat in &mut self.seats {
            seat.closed = true;
        }
        self.seats.retain(|seat| seat.in_flight > 0);
    }

    /// The router gives up on a pod, and will tell the operator.
    pub fn reject(&mut self, uid: &Uid, why: Rejection) {
        self.change(uid, |seat| seat.closed = true);
        let barred = Barred {
            reports_left: BARRED_REPORTS,
            rejection: Some(why),
            told: false,
            owes_drained: false,
        };
        self.barred.entry(uid.clone()).or_insert(barred);
    }

    /// The operator withdraws a pod, and waits to hear that it has no call.
    pub fn retire(&mut self, uid: &Uid) {
        self.change(uid, |seat| seat.closed = true);
        let barred = Barred {
            reports_left: BARRED_REPORTS,
            rejection: None,
            told: true,
            owes_drained: true,
        };
        self.barred.insert(uid.clone(), barred);
    }

    /// Rejections that the operator has not been sent; after a reconnect, all that it has not
    /// answered.
    pub fn rejections(&mut self, again: bool) -> Vec<(Uid, Rejection)> {
        let mut rejections = Vec::new();
        for (uid, barred) in &mut self.barred {
            if let Some(why) = barred.rejection
                && (again || !barred.told)
            {
                barred.told = true;
                rejections.push((uid.clone(), why));
            }
        }
        rejections
    }

    pub fn has_untold_rejection(&self) -> bool {
        self.barred.values().any(|barred| !barred.told)
    }

    /// Whether a call has come since this was last asked.
    pub fn take_called(&mut self) -> bool {
        std::mem::take(&mut self.called)
    }

    /// Adds the pods used since the last report, and the retired ones that now have no call.
    pub fn report(&mut self, used: &mut Vec<Uid>, drained: &mut Vec<Uid>) {
        for seat in &mut self.seats {
            if seat.used {
                used.push(seat.uid.clone());
            }
            seat.used = seat.in_flight > 0;
        }
        for (uid, barred) in &mut self.barred {
            if self.seats.iter().any(|seat| seat.uid == *uid) {
                continue;
            }
            if barred.owes_drained {
                barred.owes_drained = false;
                drained.push(uid.clone());
            }
            barred.reports_left -= 1;
        }
        self.barred.retain(|_, barred| barred.reports_left > 0);
    }

    fn open_pods(&self) -> u32 {
        count(self.seats.iter().filter(|seat| !seat.closed).count())
    }

    /// The pods that it would take to serve every call now, or 0 if none waits.
    pub fn wanted(&self) -> u32 {
        match (count(self.queue.len()), self.limits.per_pod) {
            (0, _) => 0,
            (_, 0) => 1,
            (waiting, per_pod) => {
                (self.open_pods() + waiting.div_ceil(per_pod)).min(self.limits.max_pods)
            }
        }
    }

    /// Whether calls wait because the function has all the pods that it may have.
    pub fn is_at_cap(&self) -> bool {
        self.limits.per_pod > 0 && count(self.seats.len()) >= self.limits.max_pods
    }

    /// Calls in flight or waiting.
    pub fn load(&self) -> u32 {
        self.seats.iter().map(|seat| seat.in_flight).sum::<u32>() + count(self.queue.len())
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn pods(&self) -> impl Iterator<Item = &P> {
        self.seats.iter().map(|seat| &seat.pod)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods with capitals belong to a Deployment.
    impl Pod for &str {
        fn is_pooled(&self) -> bool {
            self.to_lowercase() == *self
        }
    }

    fn gate(per_pod: u32, max_pods: u32, pods: &[&'static str]) -> Gate<&'static str, u32> {
        let mut gate = Gate::new(Limits {
            per_pod,
            max_pods,
            once_only: false,
            queue: 3,
        });
        list(&mut gate, pods);
        gate
    }

    fn list(gate: &mut Gate<&'static str, u32>, pods: &[&'static str]) {
        gate.sync(
            &pods
                .iter()
                .map(|pod| (Uid::from(*pod), *pod))
                .collect::<Vec<_>>(),
            |_, pod| *pod,
        );
    }

    fn report(gate: &mut Gate<&'static str, u32>) -> (usize, usize) {
        let mut used = Vec::new();
        let mut drained = Vec::new();
        gate.report(&mut used, &mut drained);
        (used.len(), drained.len())
    }

    #[test]
    fn calls_past_the_slots_wait_in_order_in_a_bounded_queue() {
        let mut gate = gate(1, 3, &["a"]);
        assert_eq!(gate.try_take(), Some("a"));
        assert_eq!(gate.try_take(), None);
        assert_eq!(gate.wanted(), 0);
        for call in 1..=3 {
            assert!(gate.enqueue(call).is_some());
        }
        assert!(gate.enqueue(4).is_none());
        assert_eq!(gate.wanted(), 3);
        gate.release("a");
        assert_eq!(gate.try_take(), None);
        assert_eq!(gate.next_admitted(), Some((1, "a")));
        assert_eq!(gate.next_admitted(), None);
    }

    #[test]
    fn a_burst_wants_only_the_pods_that_its_slots_need() {
        let mut gate = gate(2, 500, &[]);
        for call in 1..=3 {
            assert!(gate.enqueue(call).is_some());
        }
        assert_eq!(gate.wanted(), 2);
    }

    #[test]
    fn a_call_is_news_once_as_it_comes_even_if_it_must_wait() {
        let mut gate = gate(1, 1, &["a"]);
        gate.try_take();
        assert_eq!([gate.take_called(), gate.take_called()], [true, false]);
        gate.enqueue(1);
        assert!(gate.take_called());
    }

    #[test]
    fn without_a_limit_even_sequential_calls_are_spread() {
        let mut gate = gate(0, 500, &["A", "B"]);
        for pod in ["A", "B", "A"] {
            assert_eq!(gate.try_take(), Some(pod));
            gate.release(pod);
        }
    }

    #[test]
    fn a_limit_binds_a_deployments_pods_too_and_without_one_they_take_over() {
        let mut gate = gate(1, 500, &["a", "B"]);
        for pod in [Some("a"), Some("B"), None] {
            assert_eq!(gate.try_take(), pod);
        }
        gate.release("a");
        gate.limits.per_pod = 0;
        assert_eq!((gate.try_take(), gate.load()), (Some("B"), 2));
    }

    proptest::proptest! {
        #[test]
        fn no_order_of_events_overfills_a_pod_jumps_the_queue_or_idles_a_slot(
            per_pod in 1..3_u32,
            events in proptest::collection::vec((0..6, 0..3_usize), 0..80),
        ) {
            const PODS: [&str; 3] = ["a", "b", "c"];
            let mut gate = gate(per_pod, 3, &[]);
            let mut calls = Vec::new();
            let mut open = Vec::new();
            let mut retired = Vec::new();
            let mut last_admitted = 0;
            for (time, (event, index)) in (1..).zip(events) {
                let pod = PODS[index];
                match event {
                    0..3 => {
                        gate.enqueue(time);
                    }
                    3 if index < calls.len() => gate.release(calls.remove(index)),
                    4 => {
                        gate.grant(&pod.into(), || pod);
                        open.push(pod);
                    }
                    5 => {
                        gate.retire(&pod.into());
                        retired.push(pod);
                    }
                    _ => {}
                }
                while let Some((arrived, pod)) = gate.next_admitted() {
                    assert!(last_admitted < arrived);
                    assert!(!retired.contains(&pod));
                    last_admitted = arrived;
                    calls.push(pod);
                }
                let load = |pod: &&str| count(calls.iter().filter(|on| *on == pod).count());
                assert!(PODS.iter().all(|pod| load(pod) <= per_pod) && gate.waiting() <= 3);
                let is_full = |pod: &&str| retired.contains(pod) || load(pod) == per_pod;
                assert!(gate.waiting() == 0 || open.iter().all(is_full));
            }
        }
    }

    #[test]
    fn a_granted_pod_survives_a_record_that_does_not_list_it_yet() {
        let mut gate = gate(9, 5, &[]);
        gate.grant(&"a".into(), || "a");
        list(&mut gate, &[]);
        assert_eq!(gate.try_take(), Some("a"));
        list(&mut gate, &["a"]);
        list(&mut gate, &[]);
        assert_eq!(gate.try_take(), None);
    }

    #[test]
    fn a_retired_pod_is_drained_only_after_its_call_and_a_stale_record_does_not_revive_it() {
        let mut gate = gate(2, 5, &["a"]);
        gate.try_take().unwrap();
        gate.retire(&"a".into());
        assert_eq!((report(&mut gate), report(&mut gate)), ((1, 0), (1, 0)));
        gate.release("a");
        assert_eq!((report(&mut gate), report(&mut gate)), ((0, 1), (0, 0)));
        list(&mut gate, &["a"]);
        assert_eq!(gate.try_take(), None);
    }

    #[test]
    fn a_once_only_pod_is_spent_by_its_first_call() {
        let mut gate = gate(1, 5, &["a"]);
        gate.limits.once_only = true;
        assert_eq!(gate.try_take(), Some("a"));
        gate.release("a");
        assert_eq!(gate.try_take(), None);
        assert_eq!(gate.rejections(false), [("a".into(), Rejection::Spent)]);
        assert_eq!(
            (gate.rejections(false).len(), gate.rejections(true).len()),
            (0, 1)
        );
    }

    #[test]
    fn a_refusal_spares_calls_that_an_old_pod_can_still_serve() {
        let mut gate = gate(1, 5, &["a"]);
        gate.try_take().unwrap();
        gate.enqueue(1);
        assert!(gate.refuse().is_empty());
        list(&mut gate, &[]);
        assert_eq!(gate.refuse(), [1]);
    }
}
