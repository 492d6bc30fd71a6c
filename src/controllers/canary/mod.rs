//! The CanaryConfig controller. It decides the live weights of a route or an alias, whose own
//! controller publishes them to the routers.
//!
//! Routers count calls under the name of the step that was in force, so a step is judged on its own
//! calls only. A new leader starts the count again.

mod outcome;
mod rollout;
mod scope;
mod step;
mod view;
mod watches;
mod weights;

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use prometheus::{IntGaugeVec, opts};

use self::view::View;
use crate::{
    api::CanaryConfig,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::Shared,
    support::{admin::register, kubernetes::Key, term::Term},
};

pub struct CanaryController {
    view: View,
    term: Term,
    percent: IntGaugeVec,
}

impl CanaryController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        let percent = IntGaugeVec::new(
            opts!("fissile_canary_percent", "The new function's share."),
            &["trigger_namespace", "trigger_name", "canary", "status"],
        )?;
        Ok(Self {
            view,
            term: shared.term.clone(),
            percent: register(&shared.registry, percent)?,
        })
    }
}

impl Controller for CanaryController {
    type Object = CanaryConfig;
    type Effect = Infallible;

    const NAME: &'static str = "Canary";

    fn objects(&self) -> &Cache<CanaryConfig> {
        &self.view.configs
    }

    fn step(&self, canary: &CanaryConfig, context: &Context) -> Step<Infallible> {
        step::step(canary, &self.view, context.now)
    }

    async fn perform(self: &Arc<Self>, effect: Infallible, _: &Writer) -> anyhow::Result<()> {
        match effect {}
    }

    fn refresh_metrics(&self, _: Timestamp) {
        self.percent.reset();
        if !self.term.holds() {
            return;
        }
        for canary in self.view.configs.all() {
            let Some(status) = &canary.status else {
                continue;
            };
            let Key { namespace, name } = Key::of(&canary.metadata);
            let phase = format!("{:?}", status.status).to_lowercase();
            let labels = [&namespace, &canary.spec.trigger, &name, &phase];
            self.percent
                .with_label_values(&labels)
                .set(status.percent.into());
        }
    }
}
