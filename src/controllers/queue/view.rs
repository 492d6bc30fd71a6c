//! What a queue's step reads.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};

use super::workload;
use crate::{
    api::{MessageQueueTrigger, labels, trigger::TriggerPhase},
    engine::{Cache, Selection, Waker, by_namespace, term},
    protocol::trigger::Order,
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
pub type QueueRuns = Runs<MessageQueueTrigger, Arc<Order>>;

pub struct View {
    pub settings: Arc<Settings>,
    pub queues: Cache<MessageQueueTrigger>,
    /// By their own UID, and by [`consumer_term`].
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

/// The consumer that reads for it, unless it is invalid or being deleted.
pub fn joined_consumer(trigger: &MessageQueueTrigger) -> Option<Key> {
    let phase = trigger.status.as_ref().and_then(|it| it.phase);
    let is_member =
        phase != Some(TriggerPhase::Invalid) && trigger.metadata.deletion_timestamp.is_none();
    is_member.then(|| workload::consumer_of(trigger))
}

pub fn consumer_of_pod(pod: &Pod) -> Key {
    Key::of(&pod.metadata).sibling(label(&pod.metadata, labels::CONSUMER))
}

/// The index term that a consumer's triggers share with its pods.
pub fn consumer_term(consumer: &Key) -> String {
    term("consumer", consumer)
}

fn trigger_terms(trigger: &MessageQueueTrigger) -> Vec<String> {
    let mut terms = vec![term("Function", &function_of(trigger))];
    terms.extend(joined_consumer(trigger).as_ref().map(consumer_term));
    terms
}

fn pod_terms(pod: &Pod) -> Vec<String> {
    vec![
        uid(&pod.metadata).to_owned(),
        consumer_term(&consumer_of_pod(pod)),
    ]
}
