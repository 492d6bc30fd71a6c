//! One operator's parts, joined. None does anything until it is run.

use kube::Client;
use tokio::time::Instant;

use super::{feed::Feed, history::Keeper, metrics::Metrics};
use crate::{
    controllers::Controllers,
    engine::Writer,
    queries::{Settings, Shared},
    scheduler::Scheduler,
    support::{clock::Clock, term::Term},
};

pub struct Operator {
    pub shared: Shared,
    pub writer: Writer,
    pub controllers: Controllers,
    pub history: Keeper,
    feed: Feed,
    metrics: Metrics,
}

impl Operator {
    pub fn new(settings: Settings, client: Client, clock: Clock) -> anyhow::Result<Self> {
        let term = Term::default();
        let scheduler = Scheduler::new(clock.clone(), term.clone());
        let shared = Shared::new(settings, scheduler, clock, term.clone())?;
        let writer = Writer::new(client, shared.caches.clone(), term, &shared.registry)?;
        // Before the controllers, so that the scheduler has heard of a change when they are woken.
        let feed = Feed::new(&shared);
        Ok(Self {
            metrics: Metrics::new(&shared)?,
            history: Keeper::new(&shared),
            controllers: Controllers::new(&shared, &writer)?,
            shared,
            writer,
            feed,
        })
    }

    /// The caches must have been filled.
    pub fn begin_to_lead(&self, until: Instant) {
        self.shared.term.extend(until);
        self.feed.activate();
    }

    pub fn step_down(&self) {
        self.shared.term.end();
        self.shared.scheduler.disconnect_all();
    }

    pub fn refresh_metrics(&self) {
        self.metrics.refresh(&self.shared.scheduler);
        for driver in &self.controllers.drivers {
            driver.refresh_metrics();
        }
    }
}
