//! The HTTPTrigger controller. It grants each route its claims, from which routers build their
//! tables.

mod admission;
mod api_keys;
mod auth;
mod effect;
mod exposure;
mod exposure_spec;
mod gateway;
mod isolation;
mod jwks;
mod neighbours;
mod router_service;
mod service_owners;
mod step;
#[cfg(test)]
mod tests;
mod view;
mod watches;

use std::sync::Arc;

use self::{effect::Effect, view::View};
use crate::{
    api::HTTPTrigger,
    engine::{Cache, Caches, Context, Controller, Step, Waker, Writer},
    queries::{RouteKeyring, Samples, Shared},
    support::clock::Clock,
};

pub struct RouteController {
    view: View,
    wake: Waker,
    clock: Clock,
    caches: Caches,
    route_keys: RouteKeyring,
    samples: Samples,
}

impl RouteController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        let key_sets = view.key_sets.clone();
        let clock = shared.clock.clone();
        shared
            .route_keys
            .outdated
            .subscribe(move |url| key_sets.refresh_early(url, clock.now()));
        Ok(Self {
            view,
            wake: wake.clone(),
            clock: shared.clock.clone(),
            caches: shared.caches.clone(),
            route_keys: shared.route_keys.clone(),
            samples: shared.samples.clone(),
        })
    }
}

impl Controller for RouteController {
    type Object = HTTPTrigger;
    type Effect = Effect;

    const NAME: &'static str = "Route";

    fn objects(&self) -> &Cache<HTTPTrigger> {
        &self.view.routes
    }

    fn step(&self, trigger: &HTTPTrigger, context: &Context) -> Step<Effect> {
        step::step(trigger, &self.view, context)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        match effect {
            Effect::Schedule(command) => self.view.scheduler.obey(*command),
            Effect::Read(secret) => self.view.sources.read(secret, writer.client()).await?,
            Effect::FetchKeys(url) => {
                self.view
                    .key_sets
                    .refresh(url, self.view.allowed_key_urls(), self.clock.now())
            }
            Effect::SetKeys(route, keys) => self.route_keys.set(route, keys),
            Effect::CountStep(route, step) => self.samples.count_step(route, step),
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, writer: Writer) -> anyhow::Result<()> {
        let View {
            routes,
            settings,
            key_sets,
            isolation,
            gateway,
            ..
        } = &self.view;
        let served = settings.watch_namespace.as_deref();
        let on_fetch = || self.wake.keys(routes.keys(view::USES_JWKS));
        tokio::select! {
            biased;
            result = key_sets.keep_fetching(on_fetch) => result,
            result = isolation.keep_probing(routes, &self.clock, &self.wake) => result,
            result = gateway.watch(writer.client(), &self.caches, served, &self.wake) => result,
        }
    }
}
