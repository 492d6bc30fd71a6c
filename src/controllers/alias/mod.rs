//! The FunctionAlias controller. Routers follow an alias's status, which takes up what the spec asks
//! for once that has loaded.

mod step;
mod view;
mod watches;

use std::sync::Arc;

use self::view::View;
use crate::{
    api::FunctionAlias,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::{Shared, publication::Effect},
};

pub struct AliasController {
    view: View,
}

impl AliasController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self { view })
    }
}

impl Controller for AliasController {
    type Object = FunctionAlias;
    type Effect = Effect;
    const NAME: &'static str = "Alias";

    fn objects(&self) -> &Cache<FunctionAlias> {
        &self.view.aliases
    }

    fn step(&self, alias: &FunctionAlias, context: &Context) -> Step<Effect> {
        step::step(alias, &self.view, context.now)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, _: &Writer) -> anyhow::Result<()> {
        self.view.publication.perform(effect);
        Ok(())
    }
}
