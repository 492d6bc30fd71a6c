//! The limit on builds that run at once.
//!
//! Many Packages are stepped together, and each may find a slot free before any has created its
//! Job. So the check is made again, with the creation, under one lock per namespace. A write
//! returns only once its answer is in the cache, so whoever takes the lock next counts that Job.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Weak},
};

use k8s_openapi::api::batch::v1::Job;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;

use super::effect::Start;
use crate::{
    engine::{Action, Cache, Step, Waker, Writer, in_namespace},
    queries::build_outcome::of_build,
};

pub const BUILDS_PER_NAMESPACE: usize = 4;

pub fn are_all_taken(jobs: &Cache<Job>, namespace: &str) -> bool {
    jobs.keys(&in_namespace(namespace)).len() >= BUILDS_PER_NAMESPACE
}

pub struct Slots {
    jobs: Cache<Job>,
    wake: Waker,
    /// By namespace. One lasts for as long as someone holds it or waits for it.
    locks: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

impl Slots {
    pub fn new(jobs: Cache<Job>, wake: Waker) -> Self {
        Self {
            jobs,
            wake,
            locks: Mutex::default(),
        }
    }

    pub async fn start(&self, start: Start, writer: &Writer) -> anyhow::Result<()> {
        let namespace = &start.package.namespace;
        let lock = self.lock_of(namespace);
        let _held = lock.lock().await;
        if are_all_taken(&self.jobs, namespace) || self.jobs.any(&of_build(namespace, &start.build))
        {
            // Its next step says what it waits for.
            self.wake.key(start.package);
            return Ok(());
        }
        let mut creation = Step::<Infallible>::default();
        creation.ensure(&self.jobs, start.job);
        for action in creation.actions {
            if let Action::Write(write) = action {
                writer.write(write).await?;
            }
        }
        Ok(())
    }

    fn lock_of(&self, namespace: &str) -> Arc<AsyncMutex<()>> {
        let mut locks = self.locks.lock();
        if let Some(lock) = locks.get(namespace).and_then(Weak::upgrade) {
            return lock;
        }
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = Arc::default();
        locks.insert(namespace.to_owned(), Arc::downgrade(&lock));
        lock
    }
}
