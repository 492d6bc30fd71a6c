//! Slots that a function's home router lends to others, so that their calls need no second hop.
//!
//! A slot is the home's or one borrower's, never both, so the limit stays exact. Once a call has to
//! wait at the home, all loans are recalled: free slots come back at once, and others as their calls end.

use std::time::Duration;

use super::{Gate, Pod, Seat, Taken};
use crate::protocol::Uid;

/// Nothing is lent for this long after a call has had to wait.
const CALM: Duration = Duration::from_secs(2);
/// Calls between two reviews that make a loan worth asking for. Below that, routers with a pod each
/// would keep more pods than the calls need.
pub const STEADY: u32 = 50;

/// Numbers of slots, by pod.
pub type Slots = Vec<(Uid, u32)>;

fn is_open<P: Pod>(seat: &Seat<P>) -> bool {
    !seat.closed && seat.pauses == 0 && !seat.pod.is_service()
}

/// The home's side.
impl<P: Pod, W> Gate<P, W> {
    /// One router's share of the free slots. The newest pods go first, as the home prefers the oldest.
    pub fn lend(&mut self, routers: u32) -> Slots {
        let has_waited = |at| self.now.saturating_sub(at) < CALM;
        let is_calm = !self.loans.last_wait.is_some_and(has_waited) && self.queue.is_empty();
        if !is_calm || self.limits.once_only || self.loans.recalled.is_some() {
            return Vec::new();
        }
        let share = |slots: u32| slots.div_ceil(routers.max(1));
        let open = self.seats.iter().rev().filter(|seat| is_open(seat));
        let free: Slots = open
            .map(|seat| {
                (
                    seat.uid.clone(),
                    self.limits.per_pod.saturating_sub(self.taken(seat)),
                )
            })
            .collect();
        let mut left = share(free.iter().map(|it| it.1).fold(0, u32::saturating_add));
        let mut loan = Vec::new();
        for (pod, free) in free {
            if let slots @ 1.. = share(free).min(left) {
                left -= slots;
                *self.loans.lent.entry(pod.clone()).or_default() += slots;
                loan.push((pod, slots));
            }
        }
        loan
    }

    /// A pod's slots that have a call or are lent.
    pub(super) fn taken(&self, seat: &Seat<P>) -> u32 {
        seat.in_flight.saturating_add(self.loans.lent_of(&seat.uid))
    }

    pub fn has_lent(&self) -> bool {
        !self.loans.lent.is_empty()
    }

    /// True once, when the borrowers must be told to return all.
    pub fn take_recall(&mut self) -> bool {
        if !self.has_lent() || self.loans.recalled.is_some() {
            return false;
        }
        // Its pod is in doubt, the limit has been lowered, or calls have begun to share the pod.
        let is_sound = |pod: &Uid| {
            let seat = self.seats.iter().find(|seat| seat.uid == *pod);
            seat.is_some_and(|seat| is_open(seat) && self.taken(seat) <= self.limits.per_pod)
        };
        let is_due = !self.queue.is_empty()
            || self.limits.once_only
            || !self.loans.lent.keys().all(is_sound);
        self.loans.recalled = is_due.then_some(self.now);
        is_due
    }

    pub fn take_back(&mut self, slots: &[(Uid, u32)]) {
        for (pod, slots) in slots {
            if let Some(lent) = self.loans.lent.get_mut(pod) {
                *lent = lent.saturating_sub(*slots);
            }
        }
        self.loans.lent.retain(|_, lent| *lent > 0);
        if !self.has_lent() {
            self.loans.recalled = None;
        }
    }
}

/// A borrower's side.
impl<P: Pod, W> Gate<P, W> {
    pub fn borrow(&mut self, slots: &[(Uid, u32)]) {
        for (pod, slots) in slots {
            let borrowed = self.loans.borrowed.entry(pod.clone()).or_default();
            *borrowed = borrowed.saturating_add(*slots);
        }
        // It is not to be returned before it has had a whole period.
        self.loans.served = self.loans.served.max(STEADY);
    }

    pub fn has_borrowed(&self) -> bool {
        !self.loans.borrowed.is_empty()
    }

    pub fn take_borrowed(&mut self) -> Option<Taken<P>> {
        if self.loans.is_returning || self.limits.once_only {
            return None;
        }
        let has_room = |seat: &Seat<P>| {
            let borrowed = self.loans.borrowed.get(&seat.uid).copied().unwrap_or(0);
            is_open(seat) && seat.in_flight < borrowed.min(self.limits.per_pod)
        };
        let free = (0..self.seats.len()).filter(|at| has_room(&self.seats[*at]));
        let index = free.min_by_key(|at| self.seats[*at].cost())?;
        self.called = true;
        self.loans.served = self.loans.served.saturating_add(1);
        Some(self.occupy(index))
    }

    /// Counts a call that went to the home, and says whether to ask that for a loan.
    pub fn note_passed_on(&mut self) -> bool {
        self.loans.passed_on = self.loans.passed_on.saturating_add(1);
        self.loans.passed_on.is_multiple_of(STEADY) && !self.loans.is_returning
    }

    pub fn return_loans(&mut self) {
        self.loans.is_returning = self.has_borrowed();
    }

    /// Ends a loan that is little used, or one of whose pods has gone.
    pub fn review_loans(&mut self) {
        let is_usable = |pod: &Uid| self.seats.iter().any(|it| it.uid == *pod && is_open(it));
        if self.loans.served < STEADY / 2 || !self.loans.borrowed.keys().all(is_usable) {
            self.return_loans();
        }
        self.loans.served = 0;
        self.loans.passed_on = 0;
    }

    /// The slots that the home must now be given back.
    pub fn take_returns(&mut self) -> Slots {
        let mut returns = Vec::new();
        if !self.loans.is_returning {
            return returns;
        }
        for (pod, borrowed) in &mut self.loans.borrowed {
            let seat = self.seats.iter().find(|seat| seat.uid == *pod);
            if let free @ 1.. = borrowed.saturating_sub(seat.map_or(0, |seat| seat.in_flight)) {
                *borrowed -= free;
                returns.push((pod.clone(), free));
            }
        }
        self.loans.borrowed.retain(|_, borrowed| *borrowed > 0);
        self.loans.is_returning = self.has_borrowed();
        returns
    }

    /// The link to the home has broken, and with that the home has taken all back.
    pub fn forfeit_loans(&mut self) {
        self.loans.borrowed.clear();
        self.loans.is_returning = false;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::{
        super::{
            loan_book::RECALL_PATIENCE,
            tests::{gate, next, take},
        },
        *,
    };

    const PODS: [&str; 2] = ["a", "b"];

    fn slots(all: &[(&str, u32)]) -> Slots {
        all.iter()
            .map(|(pod, slots)| (Uid::from(*pod), *slots))
            .collect()
    }

    #[test]
    fn a_router_gets_its_share_of_each_pod_or_of_the_pods() {
        assert_eq!(gate(10, 9, &PODS).lend(2), slots(&[("b", 5), ("a", 5)]));
        assert_eq!(gate(1, 9, &PODS).lend(2), slots(&[("b", 1)]));
    }

    #[test]
    fn a_call_that_waits_recalls_the_loan_and_asks_for_a_pod_only_if_that_does_not_come_back() {
        let mut home = gate(1, 9, &["a"]);
        let loan = home.lend(2);
        assert_eq!(take(&mut home), None);
        home.enqueue(1);
        assert_eq!(
            (home.take_recall(), home.take_recall(), home.wanted()),
            (true, false, 0)
        );
        home.set_time(RECALL_PATIENCE);
        assert_eq!(home.wanted(), 2);
        home.take_back(&loan);
        assert_eq!(next(&mut home), Some((1, "a")));
        home.release("a");
        assert_eq!(home.lend(2), []);
        home.set_time(CALM);
        assert_eq!(home.lend(2), loan);
    }

    #[test]
    fn a_doubt_about_a_pod_or_a_lower_limit_recalls_its_slots() {
        for per_pod in [1, 4] {
            let mut home = gate(4, 9, &["a"]);
            home.lend(2);
            assert!(!home.take_recall());
            home.limits.per_pod = per_pod;
            if per_pod == 4 {
                home.pause("a");
            }
            assert!(home.take_recall());
        }
    }

    #[test]
    fn only_steady_calls_get_and_keep_a_loan() {
        let mut away = gate(1, 9, &["a"]);
        for _ in 0..3 {
            assert!((1..STEADY).all(|_| !away.note_passed_on()));
            away.review_loans();
        }
        assert_eq!((0..3 * STEADY).filter(|_| away.note_passed_on()).count(), 3);
        let loan = slots(&[("a", 1)]);
        away.borrow(&loan);
        away.review_loans();
        assert_eq!(away.take_returns(), []);
        away.review_loans();
        assert_eq!(away.take_returns(), loan);
        assert!(away.loans.is_at_rest());
    }

    /// Two borrowers, whose messages arrive in order but at any time.
    struct Routers {
        home: Gate<&'static str, u32>,
        away: [Gate<&'static str, u32>; 2],
        /// `None` is a recall.
        to_away: [VecDeque<Option<Slots>>; 2],
        to_home: VecDeque<Slots>,
        /// By router, the home last.
        calls: [Vec<&'static str>; 3],
    }

    impl Routers {
        fn settle(&mut self) {
            while let Some((_, pod)) = next(&mut self.home) {
                self.calls[2].push(pod);
            }
            if self.home.take_recall() {
                self.to_away.iter_mut().for_each(|it| it.push_back(None));
            }
            let returns = self.away.iter_mut().map(Gate::take_returns);
            self.to_home.extend(returns.filter(|it| !it.is_empty()));
        }

        fn deliver(&mut self, to: usize) -> bool {
            match to {
                2 => self.to_home.pop_front().map(|it| self.home.take_back(&it)),
                _ => self.to_away[to].pop_front().map(|message| match message {
                    Some(loan) => self.away[to].borrow(&loan),
                    None => self.away[to].return_loans(),
                }),
            }
            .map(|()| self.settle())
            .is_some()
        }

        fn load(&self, pod: &str) -> u32 {
            self.calls.iter().flatten().filter(|it| **it == pod).count() as u32
        }
    }

    proptest::proptest! {
        #[test]
        fn no_order_of_events_overfills_a_pod_or_leaves_a_call_waiting_beside_a_free_slot(
            per_pod in 1..4_u32,
            events in proptest::collection::vec((0..9, 0..3_usize), 0..120),
        ) {
            let new = || gate(per_pod, 2, &PODS);
            let mut all = Routers {
                home: new(),
                away: [new(), new()],
                to_away: Default::default(),
                to_home: Default::default(),
                calls: Default::default(),
            };
            for (time, (event, at)) in (0..).zip(events) {
                all.home.set_time(CALM * time);
                match event {
                    0 | 1 => match all.away.get_mut(at).and_then(Gate::take_borrowed) {
                        Some(taken) => all.calls[at].push(taken.pod),
                        None => _ = all.home.enqueue(time),
                    },
                    2 | 3 if !all.calls[at].is_empty() => {
                        let pod = all.calls[at].remove(0);
                        all.away.get_mut(at).unwrap_or(&mut all.home).release(pod);
                    }
                    4 | 5 if at < 2 => all.to_away[at].push_back(Some(all.home.lend(3))),
                    6 if at < 2 => all.away[at].review_loans(),
                    _ => _ = all.deliver(at),
                }
                all.settle();
                assert!(PODS.iter().all(|pod| all.load(pod) <= per_pod));
            }
            while (0..3).any(|to| all.deliver(to)) {}
            assert!(PODS.iter().all(|pod| all.load(pod) <= per_pod));
            assert!(all.home.waiting() == 0 || PODS.iter().all(|pod| all.load(pod) == per_pod));
        }
    }
}
