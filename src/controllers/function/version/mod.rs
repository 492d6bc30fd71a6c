//! The FunctionVersion controller. A version runs as a function does, under its own UID, with the
//! snapshot for a spec.

mod drift;
mod pinning;
mod retention;
mod snapshot;
mod step;
mod uses;
mod watches;

use std::sync::Arc;

use self::uses::Uses;
use super::{
    controller::perform,
    effect::{Effect, Step},
    view::View,
};
use crate::{
    api::FunctionVersion,
    engine::{Cache, Context, Controller, Waker, Writer},
    queries::Shared,
};

pub struct VersionController {
    view: View,
    uses: Uses,
}

impl VersionController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        let uses = Uses::new(&shared.caches, wake);
        watches::subscribe(&view, wake);
        Ok(Self { view, uses })
    }
}

impl Controller for VersionController {
    type Object = FunctionVersion;
    type Effect = Effect;
    const NAME: &'static str = "Version";

    fn objects(&self) -> &Cache<FunctionVersion> {
        &self.view.versions
    }

    fn step(&self, version: &FunctionVersion, context: &Context) -> Step {
        step::step(version, &self.view, &self.uses, context)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        perform(&self.view, effect, writer).await
    }
}
