//! The TimeTrigger controller.
//!
//! An attempt is claimed before it is made: the status is written, at the version that was read, with
//! this process's name on the run. Only a step that then finds its own name there makes the call,
//! so no attempt is made twice.

mod effect;
mod request;
mod run;
mod runner;
mod step;
#[cfg(test)]
mod tests;
mod ticks;
mod view;
mod watches;

use std::sync::Arc;

use jiff::Timestamp;

use self::{effect::Effect, view::View};
use crate::{
    api::TimeTrigger,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::{
        Shared,
        triggers::{Destinations, Tasks, TriggerMetrics},
    },
    support::{kubernetes::Key, term::Term},
};

pub struct TimerController {
    view: View,
    tasks: Tasks<TimeTrigger>,
    term: Term,
    metrics: TriggerMetrics,
}

impl TimerController {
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
            term: shared.term.clone(),
            metrics: shared.trigger_metrics.clone(),
        })
    }
}

impl Controller for TimerController {
    type Object = TimeTrigger;
    type Effect = Effect;

    const NAME: &'static str = "Timer";
    const WALL_CLOCK: bool = true;

    fn objects(&self) -> &Cache<TimeTrigger> {
        &self.view.timers
    }

    fn step(&self, trigger: &TimeTrigger, context: &Context) -> Step<Effect> {
        step::step(trigger, &self.view, context.now)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, _: &Writer) -> anyhow::Result<()> {
        let Effect::Call(attempt) = effect;
        runner::start(&self.tasks, attempt);
        Ok(())
    }

    async fn run(self: Arc<Self>, _: Writer) -> anyhow::Result<()> {
        self.tasks.supervise().await
    }

    fn refresh_metrics(&self, _: Timestamp) {
        self.metrics.reset_timers();
        if !self.term.holds() {
            return;
        }
        for timer in self.view.timers.all() {
            if let Some(status) = &timer.status {
                self.metrics
                    .set_timer(&Key::of(&timer.metadata), status.missed_runs);
            }
        }
    }
}
