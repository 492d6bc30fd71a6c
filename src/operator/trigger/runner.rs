//! Carries out the triggers' orders: a timer's call and a watch as tasks here, and a queue's by telling its consumer.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{Order, Run, destination, queue::SILENCE};
use crate::{
    api::labels,
    delivery::{Connections, Courier, Event, Policy, Reporter, connections, headers},
    operator::{
        action::{MachineId, Target, age},
        hub::Hub,
    },
    protocol::{
        link::Link,
        trigger::{Progress, ToConsumer},
    },
    support::kubernetes::{Key, label},
    watching::Watch,
};

pub struct Runner {
    /// By the trigger's UID. Dropping one ends it.
    tasks: Mutex<HashMap<String, Task>>,
    connections: Connections,
}

struct Task {
    machine: MachineId,
    trigger: Key,
    work: Work,
}

enum Work {
    Here(#[expect(dead_code, reason = "it is held to be dropped")] AbortOnDropHandle<()>),
    Consumer(watch::Sender<ToConsumer>),
}

impl Default for Runner {
    fn default() -> Self {
        Self {
            tasks: Mutex::default(),
            connections: connections(),
        }
    }
}

/// Replaces what the trigger was doing. A consumer's progress is kept while the id stays the same.
pub fn start(
    hub: &Arc<Hub>,
    client: &Client,
    machine: MachineId,
    trigger: Target,
    id: String,
    order: Order,
) {
    let (Target { key, uid, .. }, mut tasks) = (trigger, hub.runner.tasks.lock());
    // Under the lock, so that a deletion either is seen here or finds this task.
    if !hub.world.has_trigger(&key, &uid) {
        return;
    }
    let progress = Progress {
        id: id.clone(),
        ..Default::default()
    };
    let fresh = Run {
        order: order.clone(),
        given: hub.now(),
        heard: None,
        progress,
    };
    let mut runs = hub.world.runs.lock();
    let run = runs
        .remove(&uid)
        .filter(|run| run.progress.id == id)
        .map_or(fresh, |run| Run {
            order: order.clone(),
            ..run
        });
    runs.insert(uid.clone(), run);
    drop(runs);

    let reporter = Reporter::new(&id);
    let courier = |function: String| {
        let (hub, function, connections) = (
            hub.clone(),
            key.sibling(&function),
            hub.runner.connections.clone(),
        );
        let destination =
            move || destination(&function, &hub.world, hub.now()).filter(|_| hub.leads());
        Courier {
            connections,
            destination: Arc::new(destination),
            reporter: reporter.clone(),
            floor: Arc::default(),
        }
    };
    let work = match order {
        Order::Tick {
            function,
            method,
            target,
            patience,
        } => {
            let courier = courier(function);
            let named = [
                ("x-fission-timer-name", key.name.as_bytes()),
                ("x-fission-timer-time", id.as_bytes()),
            ];
            let event = Event {
                method,
                target,
                headers: headers(named),
                body: Default::default(),
            };
            let policy = Policy {
                give_up: Some(Instant::now() + patience),
                ..Default::default()
            };
            spawn(hub, &uid, reporter, async move {
                courier.announce(&event, policy).await
            })
        }
        Order::Watch {
            function,
            resource,
            selector,
            from,
        } => {
            let api = Api::namespaced_with(client.clone(), &key.namespace, &resource);
            let watch = Watch::new(api, &resource, selector, *from, courier(function));
            spawn(hub, &uid, reporter, watch.run())
        }
        Order::Consume {
            subscription,
            destination,
        } => {
            let message = ToConsumer::Consume {
                id,
                subscription,
                destination,
            };
            match tasks.remove(&uid) {
                Some(Task {
                    work: Work::Consumer(orders),
                    ..
                }) => {
                    orders.send_replace(message);
                    Work::Consumer(orders)
                }
                _ => Work::Consumer(watch::Sender::new(message)),
            }
        }
    };
    hub.wake(machine, key.clone());
    tasks.insert(
        uid,
        Task {
            machine,
            trigger: key,
            work,
        },
    );
}

fn spawn(
    hub: &Arc<Hub>,
    uid: &str,
    reporter: Reporter,
    work: impl Future<Output = ()> + Send + 'static,
) -> Work {
    let (hub, uid) = (hub.clone(), uid.to_owned());
    Work::Here(AbortOnDropHandle::new(tokio::spawn(async move {
        let pass_on = async {
            loop {
                reporter.news().await;
                report(&hub, &uid, reporter.take());
            }
        };
        tokio::select! { () = work => report(&hub, &uid, reporter.take()), () = pass_on => {} }
    })))
}

pub fn halt(hub: &Hub, uid: &str) {
    let mut tasks = hub.runner.tasks.lock();
    hub.world.runs.lock().remove(uid);
    tasks
        .remove(uid)
        .inspect(|task| hub.metrics.triggers.forget(task.machine, &task.trigger));
}

fn report(hub: &Hub, uid: &str, mut progress: Progress) {
    let (tasks, now) = (hub.runner.tasks.lock(), hub.now());
    let mut runs = hub.world.runs.lock();
    let Some((task, run)) = tasks.get(uid).zip(runs.get_mut(uid)) else {
        return;
    };
    hub.metrics
        .triggers
        .count(task.machine, &task.trigger, &progress);
    if run.progress.id == progress.id {
        (progress.succeeded, progress.failed) = (0, 0);
        let was_silent = run
            .heard
            .replace(now)
            .is_none_or(|heard| age(heard, now) >= SILENCE);
        if std::mem::replace(&mut run.progress, progress) != run.progress || was_silent {
            hub.wake(task.machine, task.trigger.clone());
        }
    }
}

/// The UID of the trigger that this pod consumes for, and its orders.
pub fn orders_for(hub: &Hub, pod: &str) -> anyhow::Result<(String, watch::Receiver<ToConsumer>)> {
    let pod = hub
        .world
        .consumer_pods
        .find(pod)
        .pop()
        .context("the token is not a consumer's")?;
    let trigger = label(&pod.metadata, labels::CONSUMER);
    match hub.runner.tasks.lock().get(trigger) {
        // Anyone can put that label on a pod, but only in their own namespace.
        Some(Task {
            work: Work::Consumer(orders),
            trigger: key,
            ..
        }) if key.namespace == Key::of(&pod.metadata).namespace => {
            Ok((trigger.to_owned(), orders.subscribe()))
        }
        _ => anyhow::bail!("its namespace has no such trigger"),
    }
}

pub async fn converse(hub: &Hub, mut link: Link, pod: &str) -> anyhow::Result<()> {
    let (trigger, mut orders) = orders_for(hub, pod)?;
    orders.mark_changed();
    loop {
        tokio::select! {
            changed = orders.changed() => {
                changed?;
                anyhow::ensure!(hub.leads() && !hub.world.consumer_pods.keys(pod).is_empty(), "it may be told no more");
                let order = orders.borrow_and_update().clone();
                link.send(&order).await?;
            }
            progress = link.receive() => report(hub, &trigger, progress?),
        }
    }
}
