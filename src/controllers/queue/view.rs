//! What a queue's step reads.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use tokio::sync::watch;

use crate::{
    api::{MessageQueueTrigger, labels},
    engine::{Cache, Selection, Waker, by_namespace, term},
    protocol::trigger::ToConsumer,
    queries::{
        Settings, Shared, Sites, Sources,
        readiness::Readiness,
        sources::Source,
        triggers::{Destinations, Runs, TriggerKind},
        watched,
    },
    support::kubernetes::{Key, label, uid},
};

/// Each holds its newest order, for every consumer that connects.
pub type QueueRuns = Runs<MessageQueueTrigger, watch::Sender<ToConsumer>>;

pub struct View {
    pub settings: Arc<Settings>,
    pub queues: Cache<MessageQueueTrigger>,
    /// By their own UID, and by [`consumes_for`].
    pub consumer_pods: Cache<Pod>,
    pub deployments: Cache<Deployment>,
    pub config_maps: Cache<ConfigMap>,
    pub sites: Sites,
    pub sources: Sources,
    pub readiness: Readiness,
    pub destinations: Destinations,
    pub runs: Arc<QueueRuns>,
}

impl View {
    /// The runs use `wake` when they have news.
    pub fn new(shared: &Shared, wake: &Waker) -> Self {
        let caches = &shared.caches;
        let queues = caches
            .of(Selection::served())
            .indexed(trigger_terms)
            .indexed(by_namespace);
        shared
            .sources
            .used_by(&queues, |trigger| secret(trigger).into_iter().collect());
        let consumers = Selection::made().with_label(labels::CONSUMER);
        let metrics = &shared.trigger_metrics;
        Self {
            settings: shared.settings.clone(),
            runs: Runs::new(TriggerKind::Queue, &queues, &shared.clock, metrics, wake),
            queues,
            consumer_pods: caches.of(consumers).indexed(pod_terms),
            deployments: watched::deployments(caches),
            config_maps: watched::config_maps(caches),
            sites: shared.sites.clone(),
            sources: shared.sources.clone(),
            readiness: Readiness::new(shared),
            destinations: Destinations::new(&shared.caches, shared.settings.clone()),
        }
    }
}

pub fn function_of(trigger: &MessageQueueTrigger) -> Key {
    Key::of(&trigger.metadata).sibling(&trigger.spec.functionref.target())
}

pub fn secret(trigger: &MessageQueueTrigger) -> Option<Source> {
    Source::secret(&trigger.metadata, &trigger.spec.secret)
}

/// The index term that a trigger shares with its consumer's pods.
pub fn consumed_by(trigger: &MessageQueueTrigger) -> String {
    let meta = &trigger.metadata;
    term("consumer", &Key::of(meta).sibling(uid(meta)))
}

/// The same term, from the pod's side.
pub fn consumes_for(pod: &Pod) -> String {
    let meta = &pod.metadata;
    term(
        "consumer",
        &Key::of(meta).sibling(label(meta, labels::CONSUMER)),
    )
}

fn trigger_terms(trigger: &MessageQueueTrigger) -> Vec<String> {
    vec![
        term("Function", &function_of(trigger)),
        consumed_by(trigger),
    ]
}

fn pod_terms(pod: &Pod) -> Vec<String> {
    vec![uid(&pod.metadata).to_owned(), consumes_for(pod)]
}
