//! The operator's end of the links to consumers.

use std::sync::Arc;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;

use super::view::{QueueRuns, View};
use crate::{
    api::labels,
    engine::{Cache, Target},
    protocol::{link::Link, trigger::ToConsumer},
    support::{
        kubernetes::{Key, label},
        term::Term,
    },
};

pub struct Consumers {
    pods: Cache<Pod>,
    runs: Arc<QueueRuns>,
    term: Term,
}

impl Consumers {
    pub fn new(view: &View, term: Term) -> Self {
        Self {
            pods: view.consumer_pods.clone(),
            runs: view.runs.clone(),
            term,
        }
    }

    /// A consumer that is connected stays so, and is told.
    pub fn order(&self, trigger: &Target, order: ToConsumer) {
        let ToConsumer::Consume { id, .. } = &order;
        let id = id.clone();
        self.runs.start(trigger, &id, |previous| match previous {
            Some(orders) => {
                orders.send_replace(order);
                orders
            }
            None => watch::Sender::new(order),
        });
    }

    /// The UID of the trigger that this pod consumes for, and its orders.
    pub fn orders_for(&self, pod: &str) -> anyhow::Result<(String, watch::Receiver<ToConsumer>)> {
        let pod = self
            .pods
            .find(pod)
            .pop()
            .context("the token is not a consumer's")?;
        let namespace = Key::of(&pod.metadata).namespace;
        let trigger = label(&pod.metadata, labels::CONSUMER);
        // Anyone can put that label on a pod, but only in their own namespace.
        let orders = self.runs.inspect(trigger, |key, orders| {
            (key.namespace == namespace).then(|| orders.subscribe())
        });
        let orders = orders
            .flatten()
            .context("its namespace has no such trigger")?;
        Ok((trigger.to_owned(), orders))
    }

    pub async fn converse(&self, mut link: Link, pod: &str) -> anyhow::Result<()> {
        let (trigger, mut orders) = self.orders_for(pod)?;
        orders.mark_changed();
        loop {
            tokio::select! {
                changed = orders.changed() => {
                    changed?;
                    ensure!(self.term.holds() && self.pods.any(pod), "it may be told no more");
                    let order = orders.borrow_and_update().clone();
                    link.send(&order).await?;
                }
                progress = link.receive() => self.runs.report(&trigger, progress?),
            }
        }
    }
}
