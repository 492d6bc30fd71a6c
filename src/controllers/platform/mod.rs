//! The Platform controller: it runs the router, the store, and all else of Fissile but the
//! operator's own Deployment.
//!
//! The Platform object is optional, so the controller steps on that Deployment, which also owns
//! what it makes: removing the operator removes the rest, with no finalizer.

mod aliases;
mod claim;
mod durable;
mod status;
mod step;
mod store;
mod view;
mod watches;

use std::{convert::Infallible, sync::Arc};

use k8s_openapi::api::apps::v1::Deployment;

use self::view::View;
use crate::{
    engine::{Cache, Context, Controller, Step, Waker, Writer},
    queries::Shared,
};

pub struct PlatformController {
    view: View,
}

impl PlatformController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self { view })
    }
}

impl Controller for PlatformController {
    type Object = Deployment;
    type Effect = Infallible;

    const NAME: &'static str = "Platform";

    fn objects(&self) -> &Cache<Deployment> {
        &self.view.deployments
    }

    fn step(&self, deployment: &Deployment, context: &Context) -> Step<Infallible> {
        step::step(deployment, &self.view, context)
    }

    async fn perform(self: &Arc<Self>, effect: Infallible, _: &Writer) -> anyhow::Result<()> {
        match effect {}
    }
}
