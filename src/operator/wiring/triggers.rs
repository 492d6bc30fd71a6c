//! What follows from a change to a trigger, or to something that triggers refer to.

use k8s_openapi::api::core::v1::Pod;

use super::changes::{forget_unused, replaced, tell};
use crate::{
    api::{CanaryConfig, HTTPTrigger, MessageQueueTrigger, labels},
    operator::{
        action::MachineId as Id,
        cache::Delta,
        hub::Hub,
        route::{auth, exposure, neighbours},
        trigger::{queue, runner},
        world::term,
    },
    support::kubernetes::{Key, Watched, label, uid},
};

/// Wakes the triggers and canaries of every kind that have this index term.
pub fn wake_triggers(hub: &Hub, term: &str) {
    let world = &hub.world;
    for (machine, keys) in [
        (Id::Route, world.triggers.keys(term)),
        (Id::Timer, world.timers.keys(term)),
        (Id::Watch, world.watches.keys(term)),
        (Id::Queue, world.queues.keys(term)),
        (Id::Canary, world.canaries.keys(term)),
    ] {
        keys.into_iter().for_each(|key| hub.wake(machine, key));
    }
}

pub fn route_changed(hub: &Hub, key: &Key, delta: &Delta<HTTPTrigger>) {
    let (old, new) = delta;
    hub.wake(Id::Route, key.clone());
    wake_triggers(hub, &term("HTTPTrigger", key));
    if let Some(gone) = replaced(delta) {
        tell(hub, |_, ledger, _| ledger.forget_route(gone));
    }
    let [before, after] = [old, new].map(|trigger| {
        trigger
            .as_ref()
            .map(|it| (&it.spec, it.since(), it.claims()))
    });
    for trigger in old.iter().chain(new) {
        trigger
            .live_weights()
            .keys()
            .for_each(|function| hub.wake(Id::Function, key.sibling(function)));
        if before != after {
            for neighbour in neighbours::affected_by(trigger, &hub.world.triggers) {
                hub.wake(Id::Route, neighbour);
            }
        }
    }
    if before != after
        && old
            .iter()
            .chain(new)
            .any(|trigger| !exposure::terms(trigger).is_empty())
    {
        for keeper in exposure::keepers(&key.namespace, &hub.world).iter().take(1) {
            hub.wake(Id::Route, Key::of(&keeper.metadata));
        }
    }
    forget_unused(hub, old.iter().filter_map(|old| auth::secret(old)));
}

pub fn canary_changed(hub: &Hub, key: &Key, (old, new): &Delta<CanaryConfig>) {
    hub.wake(Id::Canary, key.clone());
    old.iter()
        .chain(new)
        .for_each(|canary| hub.wake(Id::Route, key.sibling(&canary.spec.trigger)));
}

/// For timers, watches and queues.
pub fn source_trigger_changed<K: Watched>(hub: &Hub, machine: Id, key: &Key, delta: &Delta<K>) {
    let deleting = delta
        .1
        .as_ref()
        .map(|new| new.meta())
        .filter(|meta| meta.deletion_timestamp.is_some());
    replaced(delta)
        .into_iter()
        .chain(deleting.map(uid))
        .for_each(|gone| runner::halt(hub, gone));
    hub.wake(machine, key.clone());
}

pub fn queue_changed(hub: &Hub, key: &Key, delta: &Delta<MessageQueueTrigger>) {
    source_trigger_changed(hub, Id::Queue, key, delta);
    forget_unused(hub, delta.0.iter().filter_map(|old| queue::secret(old)));
}

pub fn consumer_pod_changed(hub: &Hub, key: &Key, (old, new): &Delta<Pod>) {
    for pod in old.iter().chain(new) {
        wake_triggers(
            hub,
            &queue::consumes_for(&key.namespace, label(&pod.metadata, labels::CONSUMER)),
        );
    }
}
