//! The FunctionRelease controller. Routers follow a release's status, so one write moves the calls of
//! all its functions, and an interruption leaves the old release or the new.

mod canary;
mod step;
mod view;
mod watches;

use std::sync::Arc;

use self::view::View;
use crate::{
    api::FunctionRelease,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::{Shared, publication::Effect},
};

pub struct ReleaseController {
    view: View,
}

impl ReleaseController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self { view })
    }
}

impl Controller for ReleaseController {
    type Object = FunctionRelease;
    type Effect = Effect;
    const NAME: &'static str = "Release";

    fn objects(&self) -> &Cache<FunctionRelease> {
        &self.view.releases
    }

    fn step(&self, release: &FunctionRelease, context: &Context) -> Step<Effect> {
        step::step(release, &self.view, context.now)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, _: &Writer) -> anyhow::Result<()> {
        self.view.publication.perform(effect);
        Ok(())
    }
}
