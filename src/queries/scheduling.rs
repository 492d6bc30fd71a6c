//! How a controller hears from the scheduler, and waits for the routers.

use kube::api::ObjectMeta;

use crate::{
    engine::{Step, Waker},
    scheduler::{Command, Event, Scheduler, Topic},
    support::kubernetes::{Key, uid},
};

/// Wakes each object of this topic about which the scheduler has news.
pub fn wake_on(scheduler: &Scheduler, topic: Topic, wake: &Waker) {
    let wake = wake.clone();
    scheduler.events().subscribe(move |event| match event {
        Event::Wake(about, key) if *about == topic => wake.key(key.clone()),
        Event::WakeSoon(about, key) if *about == topic => wake.soon(key.clone()),
        _ => {}
    });
}

/// Whether every router has this generation of a route or record. If not, arranges for it to be
/// woken when they do.
pub fn routers_know<Effect: From<Command>>(
    step: &mut Step<Effect>,
    scheduler: &Scheduler,
    topic: Topic,
    meta: &ObjectMeta,
) -> bool {
    routers_know_epoch(step, scheduler, topic, meta, meta.generation.unwrap_or(1))
}

/// As [`routers_know`], for an alias or a release. Routers read its status, whose changes its epoch
/// counts.
pub fn routers_know_epoch<Effect: From<Command>>(
    step: &mut Step<Effect>,
    scheduler: &Scheduler,
    topic: Topic,
    meta: &ObjectMeta,
    generation: i64,
) -> bool {
    let uid = uid(meta).into();
    let known = scheduler.read().routers_know(&uid, generation);
    if !known {
        step.effect(Command::AwaitRouters {
            uid,
            generation,
            topic,
            key: Key::of(meta),
        });
    }
    known
}
