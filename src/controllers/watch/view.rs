//! What a watch's step reads.

use std::sync::Arc;

use super::discovery::Discovery;
use crate::{
    api::KubernetesWatchTrigger,
    engine::{Cache, Selection, Waker, in_namespace, term},
    queries::{
        Shared,
        readiness::Readiness,
        sites::Sites,
        triggers::{Runs, TaskRuns, TriggerKind},
    },
    support::kubernetes::Key,
};

pub struct View {
    pub triggers: Cache<KubernetesWatchTrigger>,
    pub readiness: Readiness,
    pub sites: Sites,
    pub discovery: Discovery,
    pub runs: Arc<TaskRuns<KubernetesWatchTrigger>>,
}

impl View {
    /// The runs use `wake` when they have news.
    pub fn new(shared: &Shared, wake: &Waker) -> Self {
        let triggers = shared.caches.of(Selection::served()).indexed(terms);
        let metrics = &shared.trigger_metrics;
        Self {
            runs: Runs::new(TriggerKind::Watch, &triggers, &shared.clock, metrics, wake),
            triggers,
            readiness: Readiness::new(shared),
            sites: shared.sites.clone(),
            discovery: Discovery::default(),
        }
    }
}

pub fn function_of(trigger: &KubernetesWatchTrigger) -> Key {
    Key::of(&trigger.metadata).sibling(&trigger.spec.functionref.target())
}

fn terms(trigger: &KubernetesWatchTrigger) -> Vec<String> {
    let function = function_of(trigger);
    vec![
        term("Function", &function),
        in_namespace(&function.namespace),
    ]
}
