//! One function as the router knows it: the owner of its [`Gate`], and the waiting and waking
//! around it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{
    failure::Failure,
    gate::{Gate, Limits, Start, Taken, Ticket},
    loan_messages::{Parties, ToLender},
    outbox::Outbox,
    settings::Settings,
    upstream::{Connection, Place, Upstream},
};
use crate::protocol::{
    Uid,
    router::{Outcome, Rejection},
};

/// How long past `SpecializationTimeout` a call waits to hear that the load was given up, which is
/// the better answer.
const LOAD_FAILURE_GRACE: Duration = Duration::from_millis(500);
/// How often a call that is past its first deadline looks whether it still has a reason to wait.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);
/// How often the gate is reviewed while calls wait: with sharing or loans, and without.
const SHARING_REVIEW_PERIOD: Duration = Duration::from_millis(3);
const REVIEW_PERIOD: Duration = Duration::from_millis(50);

/// By how much a grant may be ahead of the record.
const RECORD_LAG: Duration = Duration::from_secs(2);

type Waiter = oneshot::Sender<Result<Slot, Failure>>;
pub type FunctionGate = Gate<Arc<Upstream>, Waiter>;

/// The functions that are not at rest. Periodic work visits only these.
pub type Stirred = Mutex<Vec<Weak<Backend>>>;

/// A function's call token, after the password of the routers' key that gave it.
pub type KeptToken = Mutex<Option<(String, HeaderValue)>>;

pub struct Backend {
    pub uid: Uid,
    pub call_token: KeptToken,
    state: Mutex<State>,
    outbox: Arc<Outbox>,
    stirred: Arc<Stirred>,
    /// The gate's time counts from this.
    made: Instant,
}

struct State {
    gate: FunctionGate,
    settings: Arc<Settings>,
    /// Since the last report, by pod.
    outcomes: HashMap<Option<Uid>, Outcome>,
    /// The demand as of the last change. Time alone can change it too.
    wanted: u32,
    /// Whether [`Backend::keep_reviewing`] runs.
    is_reviewed: bool,
    /// That of the last call that had to wait. A pod tells its load only to who has it.
    token: Option<HeaderValue>,
    /// When a pod was last granted with a revision that the record did not name.
    other_revision: Option<Instant>,
    parties: Parties,
    /// Whether it is among the [`Stirred`].
    is_stirred: bool,
}

impl Backend {
    pub fn new(
        uid: Uid,
        settings: Arc<Settings>,
        outbox: Arc<Outbox>,
        stirred: Arc<Stirred>,
    ) -> Self {
        Self {
            uid,
            call_token: Mutex::default(),
            state: Mutex::new(State {
                gate: Gate::new(Limits::default()),
                settings,
                outcomes: HashMap::new(),
                wanted: 0,
                is_reviewed: false,
                token: None,
                other_revision: None,
                parties: Parties::default(),
                is_stirred: false,
            }),
            outbox,
            stirred,
            made: Instant::now(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.state.lock().settings.clone()
    }

    /// A pod of this revision is about to take calls.
    pub fn expect(&self, revision: &str) {
        let mut state = self.state.lock();
        if !revision.is_empty() && !state.settings.is_current(revision) {
            state.other_revision = Some(Instant::now());
        }
    }

    /// Whether a pod may run other code than it did with these settings.
    pub fn has_moved_on(&self, from: &Settings) -> bool {
        let state = self.state.lock();
        state.settings.revision != from.revision
            || state
                .other_revision
                .is_some_and(|at| at.elapsed() < RECORD_LAG)
    }

    pub fn configure(
        self: &Arc<Self>,
        settings: Arc<Settings>,
        limits: Limits,
        serving: &[(Uid, Place)],
    ) {
        let before = std::mem::replace(&mut self.state.lock().settings, settings.clone());
        self.update(|gate| {
            if before.revision != settings.revision {
                gate.forget_cost();
            }
            gate.limits = limits;
            gate.sync(serving, |uid, place| {
                Arc::new(Upstream::new(uid.clone(), *place, None))
            });
        });
    }

    /// Counts a call that the function answered, or that failed by its own fault.
    pub fn count(self: &Arc<Self>, pod: Option<Uid>, failed: bool) {
        let mut state = self.state.lock();
        self.stir(&mut state);
        let none = |pod: &Option<Uid>| Outcome {
            function: self.uid.clone(),
            pod: pod.clone(),
            answered: 0,
            failed: 0,
        };
        let outcome = state.outcomes.entry(pod).or_insert_with_key(none);
        let count = if failed {
            &mut outcome.failed
        } else {
            &mut outcome.answered
        };
        *count = count.saturating_add(1);
    }

    /// The calls counted since this was last asked. Failures come first, so that an answer ends
    /// their streak.
    pub fn take_outcomes(&self) -> Vec<Outcome> {
        let by_pod = std::mem::take(&mut self.state.lock().outcomes);
        let mut outcomes: Vec<_> = by_pod.into_values().collect();
        outcomes.sort_by_key(|outcome| outcome.answered);
        outcomes
    }

    fn stir(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_stirred, true) {
            self.stirred.lock().push(Arc::downgrade(self));
        }
    }

    /// If so, the caller must take it off the [`Stirred`].
    pub fn comes_to_rest(&self) -> bool {
        let mut state = self.state.lock();
        state.is_stirred = !state.gate.is_at_rest() || !state.outcomes.is_empty();
        !state.is_stirred
    }

    /// `home` is the link to the function's present home. Another router's loan is returned.
    pub fn take_borrowed(
        self: &Arc<Self>,
        home: Option<&UnboundedSender<ToLender>>,
    ) -> Option<Slot> {
        let taken = self.update_loans(|gate, parties| {
            if !home.is_some_and(|home| parties.has_lender(home)) {
                gate.return_loans();
            }
            gate.take_borrowed()
        });
        Some(Slot::new(self, taken?))
    }

    /// For what cannot free a slot or change demand.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut FunctionGate) -> T) -> T {
        look(&mut self.state.lock().gate)
    }

    /// Changes the gate, admits whoever now fits, and has the operator told of any change in
    /// demand.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut FunctionGate) -> T) -> T {
        self.update_loans(|gate, _| change(gate))
    }

    pub fn update_loans<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut FunctionGate, &mut Parties) -> T,
    ) -> T {
        let mut state = self.state.lock();
        let State { gate, parties, .. } = &mut *state;
        gate.set_time(self.made.elapsed());
        let result = change(gate, parties);
        let mut admitted = Vec::new();
        while let Some(next) = gate.next_admitted() {
            admitted.push(next);
        }
        parties.tell(&self.uid, gate);
        let wanted = gate.wanted();
        let has_rejection = gate.has_untold_rejection();
        let news = wanted != state.wanted || has_rejection;
        state.wanted = wanted;
        if !state.gate.is_at_rest() {
            self.stir(&mut state);
        }
        // The router may be exiting, and then there is nothing to review.
        if !state.is_reviewed
            && state.gate.needs_review()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            state.is_reviewed = true;
            drop(state);
            runtime.spawn(self.clone().keep_reviewing());
        } else {
            drop(state);
        }
        if news {
            self.outbox.mark(&self.uid);
        }
        for (waiter, taken) in admitted {
            // If the caller has gone, dropping the slot frees it, which is why the lock is no
            // longer held.
            let _ = waiter.send(Ok(Slot::new(self, taken)));
        }
        result
    }

    /// Runs while calls wait: lets time pass for the gate, and asks pods for their load.
    async fn keep_reviewing(self: Arc<Self>) {
        loop {
            for pod in self.update(Gate::review) {
                tokio::spawn(self.clone().ask_load(pod));
            }
            let period = if self.settings().shares || self.inspect(|gate| gate.has_lent()) {
                SHARING_REVIEW_PERIOD
            } else {
                REVIEW_PERIOD
            };
            sleep(period).await;
            let mut state = self.state.lock();
            if !state.gate.needs_review() {
                state.is_reviewed = false;
                return;
            }
        }
    }

    async fn ask_load(self: Arc<Self>, pod: Arc<Upstream>) {
        let token = self.state.lock().token.clone();
        let answer = pod.load(token).await;
        tracing::debug!(function = &*self.uid, pod = &*pod.uid, ?answer, "load");
        self.update(|gate| gate.hear(&pod.uid, answer));
    }

    pub fn refuse(self: &Arc<Self>, failure: &Failure) {
        for waiter in self.update(Gate::refuse) {
            let _ = waiter.send(Err(failure.clone()));
        }
    }

    /// Waits for a slot. A call that waits its turn, or for a pod that is known not to be coming,
    /// gives up after `functionTimeout`; one whose pod is on its way, after
    /// `SpecializationTimeout`.
    pub async fn acquire(
        self: &Arc<Self>,
        settings: &Settings,
        token: Option<&HeaderValue>,
        arrived: Instant,
    ) -> Result<Slot, Failure> {
        let (ticket, mut answer) = match self.update(enter) {
            Entry::Admitted(taken) => return Ok(Slot::new(self, taken)),
            Entry::Queued(ticket, answer) => (ticket, answer),
            Entry::QueueFull => return Err(Failure::QueueFull),
        };
        self.state.lock().token = token.cloned();
        let _place = QueuePlace {
            backend: self,
            ticket,
        };
        let start_limit = settings.start_timeout + LOAD_FAILURE_GRACE;
        let mut patience = settings.timeout.min(start_limit);
        loop {
            if let Ok(answer) = timeout_at(arrived + patience, &mut answer).await {
                return answer.unwrap_or(Err(Failure::NoOperator));
            }
            let reason = self.settings().unavailable_reason.clone();
            let at_cap = self.inspect(|gate| gate.is_at_cap());
            if !at_cap && !reason.is_empty() {
                return Err(Failure::Unavailable(reason));
            }
            if !at_cap && !self.outbox.is_linked() {
                return Err(Failure::NoOperator);
            }
            let limit = if at_cap {
                settings.timeout
            } else {
                start_limit
            };
            if patience < limit {
                patience = limit.min(patience + RECHECK_PERIOD);
            } else if at_cap {
                return Err(Failure::AtCapacity(patience));
            } else {
                return Err(Failure::NoPod(settings.start_timeout));
            }
        }
    }
}

/// What becomes of a new call at the gate.
enum Entry {
    Admitted(Taken<Arc<Upstream>>),
    Queued(Ticket, oneshot::Receiver<Result<Slot, Failure>>),
    QueueFull,
}

fn enter(gate: &mut FunctionGate) -> Entry {
    if let Some(taken) = gate.try_take() {
        return Entry::Admitted(taken);
    }
    let (waiter, answer) = oneshot::channel();
    match gate.enqueue(waiter) {
        Some(ticket) => Entry::Queued(ticket, answer),
        None => Entry::QueueFull,
    }
}

/// Leaves the queue when the call ends, however it ends.
struct QueuePlace<'a> {
    backend: &'a Arc<Backend>,
    ticket: Ticket,
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        self.backend.update(|gate| gate.cancel(self.ticket));
    }
}

/// The right to have one call on a pod. Dropping it frees the slot.
pub struct Slot {
    backend: Arc<Backend>,
    pub pod: Arc<Upstream>,
    start: Start,
    /// To its end, so that the call's duration means something.
    pub is_answered: bool,
}

impl Slot {
    fn new(backend: &Arc<Backend>, taken: Taken<Arc<Upstream>>) -> Self {
        Self {
            backend: backend.clone(),
            pod: taken.pod,
            start: taken.start,
            is_answered: false,
        }
    }

    pub fn note_hang_up(&self) {
        self.backend.update(|gate| gate.note_hang_up(&self.pod.uid));
    }

    pub fn reject(&self, why: Rejection) {
        self.backend.update(|gate| gate.reject(&self.pod.uid, why));
    }

    pub fn drop_if_unconfirmed(&self) {
        self.backend
            .update(|gate| gate.drop_unconfirmed(&self.pod.uid));
    }

    /// Keeps new calls off the pod until the result is dropped.
    pub fn pause(&self) -> Pause {
        self.backend.update(|gate| gate.pause(&self.pod.uid));
        Pause {
            backend: self.backend.clone(),
            pod: self.pod.uid.clone(),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.backend.update(|gate| {
            if self.is_answered {
                gate.complete(&self.pod.uid, self.start);
            } else {
                gate.release(&self.pod.uid);
            }
        });
    }
}

/// A slot on loan from the function's home, and a connection to its pod.
pub struct Borrowed {
    pub slot: Slot,
    pub connection: Connection,
}

pub struct Pause {
    backend: Arc<Backend>,
    pod: Uid,
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.backend.update(|gate| gate.resume(&self.pod));
    }
}
