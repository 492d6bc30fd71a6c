//! The Package controller: it says whether there is code that can run, builds source in a Job, and
//! tells the store which archives to keep.

mod build;
mod cleanup;
mod effect;
mod finding;
mod index;
mod job;
mod outcome;
mod pod;
mod slots;
mod step;
mod sweep;
#[cfg(test)]
mod tests;
mod unused;
mod upload;
mod users;
mod view;
mod watches;

use std::sync::Arc;

use self::{effect::Effect, slots::Slots, sweep::Sweeper, view::View};
use crate::{
    api::Package,
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::Shared,
};

pub struct PackageController {
    view: View,
    slots: Slots,
    sweeper: Sweeper,
}

impl PackageController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self {
            slots: Slots::new(view.jobs.clone(), wake.clone()),
            sweeper: Sweeper::new(shared),
            view,
        })
    }
}

impl Controller for PackageController {
    type Object = Package;
    type Effect = Effect;

    const NAME: &'static str = "Package";

    fn objects(&self) -> &Cache<Package> {
        &self.view.packages
    }

    fn step(&self, package: &Package, context: &Context) -> Step<Effect> {
        step::step(package, &self.view, context)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        match effect {
            Effect::Probe(archive) => self.view.archives.probe(&archive).await,
            Effect::StartBuild(start) => self.slots.start(start, writer).await,
        }
    }

    async fn run(self: Arc<Self>, writer: Writer) -> anyhow::Result<()> {
        self.sweeper.keep_sweeping(&writer).await;
        Ok(())
    }
}
