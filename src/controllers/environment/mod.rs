//! The Environment controller: a pool ReplicaSet per template, and the handing of claimed pods to
//! their records.
//!
//! Functions claim from the *active* pool, the oldest. A new template's pool fills beside it and
//! takes over when the old one is deleted, so a template that cannot start harms no function.

mod builders;
mod effect;
mod health;
mod metrics;
mod priming;
mod size;
mod sizing;
mod stall;
mod status;
mod step;
#[cfg(test)]
mod tests;
mod view;
mod watches;

use std::sync::Arc;

use jiff::Timestamp;

use self::{effect::Effect, metrics::Metrics, view::View};
use crate::{
    api::Environment,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::Shared,
};

pub struct EnvironmentController {
    view: View,
    metrics: Metrics,
}

impl EnvironmentController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self {
            view,
            metrics: Metrics::new(&shared.registry)?,
        })
    }
}

impl Controller for EnvironmentController {
    type Object = Environment;
    type Effect = Effect;

    const NAME: &'static str = "Environment";

    fn objects(&self) -> &Cache<Environment> {
        &self.view.environments
    }

    fn step(&self, environment: &Environment, context: &Context) -> Step<Effect> {
        step::step(environment, &self.view, context)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, _: &Writer) -> anyhow::Result<()> {
        match effect {
            Effect::Scheduler(command) => self.view.scheduler.obey(command),
        }
        Ok(())
    }

    fn refresh_metrics(&self, _: Timestamp) {
        self.metrics.refresh(&self.view.environments);
    }
}
