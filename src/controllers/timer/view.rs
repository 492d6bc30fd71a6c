//! What a timer's step reads.

use std::sync::Arc;

use crate::{
    api::TimeTrigger,
    engine::{Cache, Waker},
    queries::{
        Shared,
        readiness::Readiness,
        triggers::{Runs, TaskRuns, TriggerKind},
        watched,
    },
    support::kubernetes::Key,
};

pub struct View {
    pub timers: Cache<TimeTrigger>,
    pub readiness: Readiness,
    pub runs: Arc<TaskRuns<TimeTrigger>>,
    /// Names this process, and no earlier one of its pod.
    pub instance: String,
}

impl View {
    /// The runs use `wake` when they have news.
    pub fn new(shared: &Shared, wake: &Waker) -> Self {
        let timers = watched::timers(&shared.caches);
        let metrics = &shared.trigger_metrics;
        Self {
            runs: Runs::new(TriggerKind::Timer, &timers, &shared.clock, metrics, wake),
            timers,
            readiness: Readiness::new(shared),
            instance: shared.settings.instance.clone(),
        }
    }
}

pub fn function_of(trigger: &TimeTrigger) -> Key {
    Key::of(&trigger.metadata).sibling(&trigger.spec.functionref.target())
}
