//! The KubernetesWatchTrigger controller. It keeps the watch's checkpoint in the status, for the
//! next leader.

mod account;
mod discovery;
mod effect;
mod kinds;
mod refusal;
mod runner;
mod scope;
mod source;
mod step;
#[cfg(test)]
mod tests;
mod view;
mod watches;

use std::sync::Arc;

use self::{effect::Effect, view::View};
use crate::{
    api::KubernetesWatchTrigger,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::{
        Shared,
        triggers::{Destinations, Tasks},
    },
};

pub struct WatchController {
    view: View,
    tasks: Tasks<KubernetesWatchTrigger>,
    wake: Waker,
}

impl WatchController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared, wake);
        watches::subscribe(&view, wake);
        let tasks = Tasks::new(
            view.runs.clone(),
            Destinations::new(&shared.caches, shared.settings.clone()),
            shared.clock.clone(),
            shared.term.clone(),
        );
        Ok(Self {
            view,
            tasks,
            wake: wake.clone(),
        })
    }
}

impl Controller for WatchController {
    type Object = KubernetesWatchTrigger;
    type Effect = Effect;

    const NAME: &'static str = "Watch";

    fn objects(&self) -> &Cache<KubernetesWatchTrigger> {
        &self.view.triggers
    }

    fn step(&self, trigger: &KubernetesWatchTrigger, context: &Context) -> Step<Effect> {
        step::step(trigger, &self.view, context.now)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        match effect {
            Effect::Start(order) => runner::start(&self.tasks, writer.client(), *order)?,
            Effect::Halt(trigger) => self.view.runs.halt(&trigger),
            Effect::Discover(trigger) => {
                let discovery = &self.view.discovery;
                if discovery.refresh(writer.client(), self.tasks.clock()).await {
                    self.wake.keys(self.view.triggers.all_keys());
                }
                self.wake.key(trigger);
            }
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, _: Writer) -> anyhow::Result<()> {
        self.tasks.supervise().await
    }
}
