//! The operator's end of the links to consumers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::view::{QueueRuns, View, consumer_of_pod, consumer_term, joined_consumer};
use crate::{
    api::MessageQueueTrigger,
    engine::{Cache, Target},
    protocol::{
        link::Link,
        trigger::{Order, Progress, ToConsumer},
    },
    support::{
        kubernetes::{Key, uid},
        term::Term,
    },
};

/// By namespace: tells its consumers' links that there may be something to say.
#[derive(Clone, Default)]
struct News(Arc<Mutex<HashMap<String, watch::Sender<()>>>>);

impl News {
    fn follow(&self, namespace: &str) -> watch::Receiver<()> {
        let mut all = self.0.lock();
        all.retain(|_, it| !it.is_closed());
        all.entry(namespace.to_owned()).or_default().subscribe()
    }

    fn tell(&self, namespace: &str) {
        if let Some(sender) = self.0.lock().get(namespace) {
            sender.send_replace(());
        }
    }
}

pub struct Consumers {
    pods: Cache<Pod>,
    queues: Cache<MessageQueueTrigger>,
    runs: Arc<QueueRuns>,
    news: News,
    term: Term,
}

impl Consumers {
    pub fn new(view: &View, term: Term) -> Self {
        let news = News::default();
        let listener = news.clone();
        view.queues.on_change(move |delta| {
            if delta.changes(|it| (joined_consumer(it), &it.metadata.uid)) {
                listener.tell(&delta.key.namespace);
            }
        });
        Self {
            pods: view.consumer_pods.clone(),
            queues: view.queues.clone(),
            runs: view.runs.clone(),
            news,
            term,
        }
    }

    pub fn order(&self, trigger: &Target, order: Order) {
        let id = order.id.clone();
        self.runs.start(trigger, &id, |_| Arc::new(order));
        self.news.tell(&trigger.key.namespace);
    }

    /// Its consumer is told once its status says that it is invalid.
    pub fn halt(&self, trigger: &str) {
        self.runs.halt(trigger);
    }

    /// Anyone can put a consumer's label on a pod, but only in their own namespace.
    pub fn consumer_of(&self, pod: &str) -> anyhow::Result<Key> {
        let pod = self
            .pods
            .find(pod)
            .pop()
            .context("the token is not a consumer's")?;
        let consumer = consumer_of_pod(&pod);
        ensure!(
            self.queues.any(&consumer_term(&consumer)),
            "its namespace has no trigger for it"
        );
        Ok(consumer)
    }

    pub async fn converse(&self, mut link: Link, pod: &str) -> anyhow::Result<()> {
        let consumer = self.consumer_of(pod)?;
        let mut news = self.news.follow(&consumer.namespace);
        news.mark_changed();
        let mut given = HashMap::new();
        loop {
            tokio::select! {
                changed = news.changed() => {
                    changed?;
                    ensure!(self.term.holds() && self.pods.any(pod), "it may be told no more");
                    for message in self.messages(&consumer, &mut given) {
                        link.send(&message).await?;
                    }
                }
                report = link.receive() => {
                    let (trigger, progress): (String, Progress) = report?;
                    if given.contains_key(&trigger) {
                        self.runs.report(&trigger, progress);
                    }
                }
            }
        }
    }

    /// A trigger that a new leader has yet to step has no order, and its subscription goes on.
    fn messages(&self, consumer: &Key, given: &mut HashMap<String, Arc<Order>>) -> Vec<ToConsumer> {
        let members = self.queues.find(&consumer_term(consumer));
        let members = BTreeSet::from_iter(members.iter().map(|it| uid(&it.metadata).to_owned()));
        given.retain(|trigger, _| members.contains(trigger));
        let mut messages = Vec::new();
        for trigger in &members {
            if let Some(order) = self.runs.inspect(trigger, |_, order| order.clone())
                && given
                    .insert(trigger.clone(), order.clone())
                    .is_none_or(|last| !Arc::ptr_eq(&last, &order))
            {
                messages.push(ToConsumer::Order(Box::new(Order::clone(&order))));
            }
        }
        messages.push(ToConsumer::Keep(members));
        messages
    }
}
