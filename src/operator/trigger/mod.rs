//! The state machines of timers, watches and queues. Each gives an [`Order`] to a source of events, and turns the
//! source's [`Progress`] into a status.

pub mod metrics;
pub mod queue;
pub mod runner;
pub mod timer;
pub mod watch;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{ApiResource, ObjectMeta};

use super::{
    ROUTER,
    action::{Action, MachineId, Step, Target},
    conditions::{Conditions, Verdict},
    world::{World, term},
};
use crate::{
    api::{
        common::{Problem, READY, holds},
        function_reference::FunctionReference,
        trigger::{DELIVERING, Delivery, DeliveryResult, TriggerPhase},
        watch_trigger::Checkpoint,
    },
    protocol::{
        fetcher::Blob,
        router::{DIRECT_PATH, function_id},
        trigger::{Destination, Progress, Subscription, grant},
    },
    support::{
        kubernetes::{Key, Watched, uid},
        seconds,
    },
};

/// A grant lasts a day, and is renewed every hour.
const HOUR: i64 = 3600;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// One call, whose id is its time. It is given up if it has not been sent within `patience`.
    Tick {
        function: String,
        method: http::Method,
        target: String,
        patience: Duration,
    },
    Watch {
        function: String,
        resource: ApiResource,
        selector: String,
        from: Box<Checkpoint>,
    },
    Consume {
        subscription: Box<Subscription>,
        destination: Option<Destination>,
    },
}

/// An order that this operator has given, and what has come of it.
#[derive(Clone, Debug)]
pub struct Run {
    pub order: Order,
    pub given: Timestamp,
    /// When its source last reported.
    pub heard: Option<Timestamp>,
    pub progress: Progress,
}

/// The run that has this id, if it has been started.
fn run_of(trigger: &ObjectMeta, id: &str, world: &World) -> Option<Run> {
    world
        .runs
        .lock()
        .get(uid(trigger))
        .filter(|run| run.progress.id == id)
        .cloned()
}

impl Step {
    fn start(&mut self, machine: MachineId, trigger: &impl Watched, id: &str, order: Order) {
        self.push(Action::Start {
            machine,
            trigger: Target::of(trigger),
            id: id.to_owned(),
            order,
        });
    }

    fn halt(&mut self, trigger: &ObjectMeta, world: &World) {
        if world.runs.lock().contains_key(uid(trigger)) {
            self.push(Action::Halt(uid(trigger).to_owned()));
        }
    }
}

/// The index term of the trigger's function.
pub fn calls(trigger: &ObjectMeta, reference: &FunctionReference) -> Vec<String> {
    vec![term("Function", &Key::of(trigger).sibling(&reference.name))]
}

fn destination(key: &Key, world: &World, now: Timestamp) -> Option<Destination> {
    let function = world.functions.get(key)?;
    let (spec, id) = (
        &function.spec,
        function_id(&key.namespace, uid(&function.metadata)),
    );
    let until = (now.as_second() / HOUR + 25) * HOUR;
    let call = match &spec.streaming {
        None => spec.timeout_seconds(),
        Some(streaming) if streaming.max_duration_seconds == 0 => 3600,
        Some(streaming) => streaming.max_duration_seconds,
    };
    let wait = spec.timeout_seconds().max(spec.specialization_seconds());
    Some(Destination {
        url: format!(
            "http://{ROUTER}.{}.svc{DIRECT_PATH}{key}",
            world.settings.namespace
        ),
        grant: Blob(grant(&world.settings.routers_key(), &id, until).into()),
        patience: seconds(wait) + seconds(call) + seconds(15),
    })
}

pub fn function_ready(key: &Key, world: &World) -> Verdict {
    let name = &key.name;
    match world.functions.get(key) {
        None => Verdict::Bad(Problem::new(
            "FunctionNotFound",
            format!("Function {name:?} does not exist; create it"),
        )),
        Some(found)
            if found
                .status
                .as_ref()
                .is_some_and(|it| holds(&it.conditions, READY, found.metadata.generation)) =>
        {
            Verdict::Good
        }
        Some(_) => Verdict::pending(
            "FunctionNotReady",
            format!("Function {name:?} is not Ready; its conditions say why"),
        ),
    }
}

/// How a trigger is doing.
struct Health<'a> {
    /// The kind's own condition, and its verdict. An error is a fault in the spec.
    source: (&'a str, Result<Verdict, Problem>),
    function: Verdict,
    stall: Option<&'a Problem>,
    last: Option<&'a Delivery>,
}

impl Health<'_> {
    fn record(self, conditions: &mut Conditions) -> TriggerPhase {
        let (type_, source) = self.source;
        let (is_valid, source) = (source.is_ok(), source.unwrap_or_else(Verdict::Bad));
        // Brokers reword their errors from one try to the next.
        let source = match source {
            Verdict::Bad(problem) if is_valid => Verdict::Bad(conditions.steady(type_, problem)),
            other => other,
        };
        let ready = if source == Verdict::Good {
            self.function
        } else {
            source.clone()
        };
        let phase = match ready {
            _ if !is_valid => TriggerPhase::Invalid,
            Verdict::Good => TriggerPhase::Active,
            _ => TriggerPhase::Waiting,
        };
        conditions.set(READY, ready);
        conditions.set(type_, source);
        let failed = self
            .last
            .filter(|last| last.result == DeliveryResult::Failed);
        let failed =
            failed.map(|_| Problem::new("CallFailed", "the last call failed; the status says how"));
        let trouble = self
            .stall
            .map(|stall| conditions.steady(DELIVERING, stall.clone()))
            .or(failed);
        conditions.set(DELIVERING, trouble.map_or(Verdict::Good, Verdict::Bad));
        phase
    }
}

/// A busy source has news all the time. Whether a status that was `written` may be written again: at once if its
/// conditions have changed, and otherwise after `pace`. Delivering counts as news, since it can flip with each event.
fn is_due(
    step: &mut Step,
    (old, new): (&[Condition], &[Condition]),
    written: Option<&Time>,
    pace: Duration,
    now: Timestamp,
) -> bool {
    let steady = |condition: &&Condition| condition.type_ != DELIVERING;
    !old.iter().filter(steady).eq(new.iter().filter(steady))
        || written.is_none_or(|at| step.elapsed(at.0, pace, now))
}
