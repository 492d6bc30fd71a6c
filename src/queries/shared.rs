//! What controllers are built from. Each keeps only the parts that its step reads.

use std::sync::Arc;

use prometheus::Registry;

use super::{
    archives::Archives, route_keyring::RouteKeyring, samples::Samples, settings::Settings,
    sites::Sites, sources::Sources, triggers::TriggerMetrics,
};
use crate::{
    engine::Caches,
    scheduler::Scheduler,
    support::{clock::Clock, term::Term},
};

pub struct Shared {
    pub caches: Caches,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    /// This replica's right to act.
    pub term: Term,
    pub registry: Registry,
    pub scheduler: Scheduler,
    pub sites: Sites,
    pub sources: Sources,
    pub archives: Archives,
    pub route_keys: RouteKeyring,
    pub samples: Samples,
    pub trigger_metrics: TriggerMetrics,
}

impl Shared {
    /// `scheduler` has the same clock and term.
    pub fn new(
        settings: Settings,
        scheduler: Scheduler,
        clock: Clock,
        term: Term,
    ) -> prometheus::Result<Self> {
        let settings = Arc::new(settings);
        let caches = Caches::new(&settings.namespace, settings.watch_namespace.as_deref());
        let registry = Registry::new();
        Ok(Self {
            sites: Sites::new(&caches, settings.clone()),
            sources: Sources::new(&caches, &settings.namespace),
            archives: Archives::new(settings.clone()),
            route_keys: RouteKeyring::new(&caches, scheduler.routers().clone(), term.clone()),
            samples: Samples::new(&caches),
            trigger_metrics: TriggerMetrics::new(&registry)?,
            caches,
            settings,
            clock,
            term,
            registry,
            scheduler,
        })
    }
}
