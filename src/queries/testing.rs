//! Queries with no cluster behind them, for tests of steps.

use std::ops::{Deref, DerefMut};

use ring::hmac;

use super::{settings::Settings, shared::Shared};
use crate::{
    engine::{Context, Controller, Waker},
    scheduler::testing::Pods,
    support::{clock::Clock, term::Term},
};

pub fn settings() -> Settings {
    let key = hmac::Key::new(hmac::HMAC_SHA256, b"key");
    Settings {
        egress: Vec::new(),
        namespace: "system".into(),
        image: "fissile".into(),
        instance: "first".into(),
        watch_namespace: None,
        store_key: key.clone(),
        revision_key: key,
        ca: "ca".to_owned().into(),
        ca_changes: Default::default(),
        durable_is_asked_for: false.into(),
        durable_asks: Default::default(),
    }
}

/// Its caches are empty, and do not feed its scheduler.
pub struct Scene {
    pub shared: Shared,
    pub pods: Pods,
}

impl Scene {
    pub fn new() -> Self {
        let pods = Pods::new();
        let start = pods.now;
        let clock = Clock::reading(move || start);
        let scheduler = pods.scheduler.clone();
        let shared = Shared::new(settings(), scheduler, clock, Term::default()).unwrap();
        Self { shared, pods }
    }

    pub fn controller<C: Controller>(&self, new: fn(&Shared, &Waker) -> anyhow::Result<C>) -> C {
        new(&self.shared, &Waker::of::<C::Object>()).unwrap()
    }

    pub fn context(&self) -> Context {
        Context::at(self.now)
    }
}

impl Deref for Scene {
    type Target = Pods;

    fn deref(&self) -> &Pods {
        &self.pods
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Pods {
        &mut self.pods
    }
}
