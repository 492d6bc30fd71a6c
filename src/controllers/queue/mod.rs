//! The MessageQueueTrigger controller. It runs a namespace's consumer, and tells it what to
//! consume.

mod consumers;
mod effect;

mod step;

mod view;
mod watches;
mod workload;

use std::sync::Arc;

use jiff::Timestamp;

use self::{consumers::Consumers, effect::Effect, view::View};
use crate::{
    api::MessageQueueTrigger,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    protocol::{Uid, link::Link},
    queries::{Shared, triggers::TriggerMetrics},
    support::{kubernetes::Key, term::Term},
};

pub struct QueueController {
    view: View,
    consumers: Consumers,
    term: Term,
    metrics: TriggerMetrics,
}

impl QueueController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared, wake);
        watches::subscribe(&view, wake);
        Ok(Self {
            consumers: Consumers::new(&view, shared.term.clone()),
            view,
            term: shared.term.clone(),
            metrics: shared.trigger_metrics.clone(),
        })
    }

    /// Fails unless the pod is a consumer.
    pub fn authorize(&self, pod: &Uid) -> anyhow::Result<()> {
        self.consumers.consumer_of(pod)?;
        Ok(())
    }

    /// Gives a consumer its orders and takes its reports, for as long as it is connected.
    pub async fn converse(&self, link: Link, pod: &Uid) -> anyhow::Result<()> {
        self.consumers.converse(link, pod).await
    }
}

impl Controller for QueueController {
    type Object = MessageQueueTrigger;
    type Effect = Effect;

    const NAME: &'static str = "Queue";

    fn objects(&self) -> &Cache<MessageQueueTrigger> {
        &self.view.queues
    }

    fn step(&self, trigger: &MessageQueueTrigger, context: &Context) -> Step<Effect> {
        step::step(trigger, &self.view, context)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        match effect {
            Effect::Read(secret) => self.view.sources.read(secret, writer.client()).await?,
            Effect::Order(trigger, order) => self.consumers.order(&trigger, *order),
            Effect::Halt(trigger) => self.consumers.halt(&trigger),
        }
        Ok(())
    }

    fn refresh_metrics(&self, now: Timestamp) {
        self.metrics.reset_queues();
        if !self.term.holds() {
            return;
        }
        for trigger in self.view.queues.all() {
            let run = self.view.runs.current(&trigger.metadata);
            let progress = run
                .filter(|run| !run.is_silent(now))
                .map(|run| run.progress);
            let key = Key::of(&trigger.metadata);
            self.metrics
                .set_queue(&key, &trigger.spec.topic, progress.as_ref());
        }
    }
}
