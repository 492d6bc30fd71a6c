//! What a watch's step reads.

use std::sync::Arc;

use crate::{
    api::KubernetesWatchTrigger,
    engine::{Cache, Selection, Waker, term},
    queries::{
        Shared,
        readiness::Readiness,
        triggers::{Runs, TaskRuns, TriggerKind},
    },
    support::kubernetes::Key,
};

pub struct View {
    pub triggers: Cache<KubernetesWatchTrigger>,
    pub readiness: Readiness,
    pub runs: Arc<TaskRuns<KubernetesWatchTrigger>>,
}

impl View {
    /// The runs use `wake` when they have news.
    pub fn new(shared: &Shared, wake: &Waker) -> Self {
        let triggers = shared.caches.of(Selection::served()).indexed(by_function);
        let metrics = &shared.trigger_metrics;
        Self {
            runs: Runs::new(TriggerKind::Watch, &triggers, &shared.clock, metrics, wake),
            triggers,
            readiness: Readiness::new(shared),
        }
    }
}

pub fn function_of(trigger: &KubernetesWatchTrigger) -> Key {
    Key::of(&trigger.metadata).sibling(&trigger.spec.functionref.name)
}

fn by_function(trigger: &KubernetesWatchTrigger) -> Vec<String> {
    vec![term("Function", &function_of(trigger))]
}
