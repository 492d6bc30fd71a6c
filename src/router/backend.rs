//! One function as the router knows it: the owner of its [`Gate`], and the waiting and waking
//! around it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{
    failure::Failure,
    gate::{Gate, Limits, Ticket},
    outbox::Outbox,
    settings::Settings,
    upstream::{Place, Upstream},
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

type Waiter = oneshot::Sender<Result<Slot, Failure>>;
pub type FunctionGate = Gate<Arc<Upstream>, Waiter>;

pub struct Backend {
    pub uid: Uid,
    state: Mutex<State>,
    outbox: Arc<Outbox>,
}

struct State {
    gate: FunctionGate,
    settings: Arc<Settings>,
    /// Since the last report, by pod.
    outcomes: HashMap<Option<Uid>, Outcome>,
}

impl Backend {
    pub fn new(uid: Uid, settings: Arc<Settings>, outbox: Arc<Outbox>) -> Self {
        Self {
            uid,
            state: Mutex::new(State {
                gate: Gate::new(Limits::default()),
                settings,
                outcomes: HashMap::new(),
            }),
            outbox,
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.state.lock().settings.clone()
    }

    pub fn configure(
        self: &Arc<Self>,
        settings: Arc<Settings>,
        limits: Limits,
        serving: &[(Uid, Place)],
    ) {
        self.state.lock().settings = settings;
        self.update(|gate| {
            gate.limits = limits;
            gate.sync(serving, |uid, place| {
                Arc::new(Upstream::new(uid.clone(), *place, None))
            });
        });
    }

    /// Counts a call that the function answered, or that failed by its own fault.
    pub fn count(&self, pod: Option<Uid>, failed: bool) {
        let mut state = self.state.lock();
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

    /// For what cannot free a slot or change demand.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut FunctionGate) -> T) -> T {
        look(&mut self.state.lock().gate)
    }

    /// Changes the gate, admits whoever now fits, and has the operator told of any change in
    /// demand.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut FunctionGate) -> T) -> T {
        let mut state = self.state.lock();
        let gate = &mut state.gate;
        let before = gate.wanted();
        let result = change(gate);
        let mut admitted = Vec::new();
        while let Some(next) = gate.next_admitted() {
            admitted.push(next);
        }
        let news = gate.wanted() != before || gate.has_untold_rejection();
        drop(state);
        if news {
            self.outbox.mark(&self.uid);
        }
        for (waiter, pod) in admitted {
            // If the caller has gone, dropping the slot frees it, which is why the lock is no
            // longer held.
            let _ = waiter.send(Ok(Slot {
                backend: self.clone(),
                pod,
            }));
        }
        result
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
        arrived: Instant,
    ) -> Result<Slot, Failure> {
        let (ticket, mut answer) = match self.update(enter) {
            Entry::Admitted(pod) => {
                let backend = self.clone();
                return Ok(Slot { backend, pod });
            }
            Entry::Queued(ticket, answer) => (ticket, answer),
            Entry::QueueFull => return Err(Failure::QueueFull),
        };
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
    Admitted(Arc<Upstream>),
    Queued(Ticket, oneshot::Receiver<Result<Slot, Failure>>),
    QueueFull,
}

fn enter(gate: &mut FunctionGate) -> Entry {
    if let Some(pod) = gate.try_take() {
        return Entry::Admitted(pod);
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
}

impl Slot {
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
        self.backend.update(|gate| gate.release(&self.pod.uid));
    }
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
