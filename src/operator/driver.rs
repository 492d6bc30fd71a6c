//! Runs any state machine: reads the caches, steps, carries out the actions, backs off and counts.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::{Client, Resource};
use kube_runtime::{
    Controller,
    controller::{Action as Next, Config},
};
use parking_lot::Mutex;

use super::{
    action::{Action, Machine},
    cache::object_ref,
    hub::Hub,
    perform::Performer,
};
use crate::{
    api::common::Problem,
    support::{
        Backoff,
        kubernetes::{Key, uid},
    },
};

/// Objects of one kind that are reconciled at once.
const CONCURRENCY: u16 = 16;
/// A new leader looks at this many objects and then pauses, so that a function with a waiting call need not queue
/// behind thousands.
const SWEEP: (usize, Duration) = (50, Duration::from_millis(5));
/// A step that asks for longer is simply run early. The scheduler cannot hold years.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

struct Driver {
    hub: Arc<Hub>,
    performer: Performer,
    backoffs: Mutex<HashMap<Key, Backoff>>,
}

pub async fn run<M: Machine>(client: Client, hub: Arc<Hub>) {
    let (cache, wakes) = (M::cache(&hub.world), hub.wakes(M::ID));
    let all: Vec<_> = cache
        .all()
        .iter()
        .map(|object| Key::of(object.meta()))
        .collect();
    let sweep = stream::iter(all).enumerate().then(async |(index, key)| {
        if index % SWEEP.0 == SWEEP.0 - 1 {
            tokio::time::sleep(SWEEP.1).await;
        }
        key
    });
    let driver = Arc::new(Driver {
        performer: Performer::new(client, hub.clone()),
        hub: hub.clone(),
        backoffs: Mutex::default(),
    });
    let controller = Controller::for_stream(stream::pending(), cache.store())
        .reconcile_on(stream::select(wakes, sweep.boxed()).map(|key| object_ref(&key)))
        .with_config(Config::default().concurrency(CONCURRENCY))
        .run(
            reconcile::<M>,
            |_, never, _| match *never {},
            driver.clone(),
        );
    let forget_deleted = |result| {
        if let Err(kube_runtime::controller::Error::ObjectNotFound(gone)) = result {
            driver.backoffs.lock().remove(&Key::new(
                gone.namespace.as_deref().unwrap_or_default(),
                &gone.name,
            ));
        }
        std::future::ready(())
    };
    controller.for_each(forget_deleted).await;
}

async fn reconcile<M: Machine>(
    object: Arc<M::Object>,
    driver: Arc<Driver>,
) -> Result<Next, Infallible> {
    let (hub, meta, key) = (&driver.hub, object.meta(), Key::of(object.meta()));
    if meta.deletion_timestamp.is_some() || hub.world.is_ending(&key.namespace) {
        return Ok(Next::await_change());
    }
    let step = M::step(
        &object,
        &hub.world,
        if M::WALL_CLOCK {
            jiff::Timestamp::now()
        } else {
            hub.now()
        },
    );
    let (mut failed, mut refusal) = (false, None);
    for action in step.actions {
        let is_needed = !matches!(action, Action::Status { .. } | Action::Optional(_));
        let Err(error) = driver.performer.perform(action).await else {
            continue;
        };
        failed = true;
        match error.downcast_ref() {
            // The cache was behind, and the watch is about to say so.
            Some(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => continue,
            Some(kube::Error::Api(status))
                if matches!(status.code, 400 | 403 | 413 | 422) && is_needed =>
            {
                refusal.get_or_insert_with(|| Problem::new("Refused", &status.message));
            }
            _ => {}
        }
        tracing::warn!(machine = ?M::ID, object = %key, "{error}");
    }
    hub.metrics.reconciled(M::ID, !failed);

    // The first refusal's words are kept: ones that differ at each try would have the status written for ever.
    if refusal.is_some() != hub.world.refusal(meta).is_some() {
        match refusal {
            Some(refusal) => hub
                .world
                .refusals
                .lock()
                .insert(uid(meta).to_owned(), (meta.generation, refusal)),
            None => hub.world.refusals.lock().remove(uid(meta)),
        };
        hub.wake(M::ID, key.clone());
    }
    let mut backoffs = driver.backoffs.lock();
    let retry = if failed {
        let new = || Backoff::new(Duration::from_millis(50), Duration::from_secs(15));
        Some(backoffs.entry(key).or_insert_with(new).next())
    } else {
        backoffs.remove(&key);
        None
    };
    let again = step.again.into_iter().chain(retry).min();
    Ok(again.map_or_else(Next::await_change, |delay| {
        Next::requeue(delay.min(LONGEST_WAIT))
    }))
}
