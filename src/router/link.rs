//! The router's side of its connection to the operator.

use std::sync::{Arc, atomic::Ordering};

use tokio::time::MissedTickBehavior;

use super::{
    backend::Backend,
    directory::Directory,
    failure::Failure,
    outbox::News,
    upstream::{Place, Upstream},
};
use crate::protocol::{
    Role, Uid,
    link::{Dialer, Link},
    router::{FromRouter, REPORT_PERIOD, ToRouter},
};

/// Keeps every frame well under the operator's limit.
const BATCH: usize = 5000;

pub async fn stay_linked(dialer: Dialer, directory: Arc<Directory>) {
    directory.synced().await;
    loop {
        let link = dialer.connect(Role::Router).await;
        tracing::info!("connected to the operator");
        directory.outbox.open();
        if let Err(error) = converse(link, &directory).await {
            tracing::warn!("lost the operator: {error}");
        }
        directory.outbox.close();
    }
}

async fn converse(mut link: Link, directory: &Directory) -> std::io::Result<()> {
    let mut messages = Vec::new();
    directory.retell();
    // The calls of a whole outage would be counted in this minute.
    directory.tallies.take();
    directory.each_stirred(|backend| messages.extend(demand(backend, true)));
    messages.retain(|message| !matches!(message, FromRouter::Want { pods: 0, .. }));
    let mut reports = tokio::time::interval(REPORT_PERIOD);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut drained = Vec::new();
    loop {
        for message in messages.drain(..) {
            link.send(&message).await?;
        }
        tokio::select! {
            news = directory.outbox.take() => messages = tell(directory, news),
            asked = directory.questions.take() => messages = asked,
            _ = reports.tick() => {
                messages = call_counts(directory);
                for jwks_url in directory.keyring.take_outdated() {
                    messages.push(FromRouter::UnknownKey { jwks_url });
                }
                if directory.wants_durable.swap(false, Ordering::Relaxed) {
                    messages.push(FromRouter::WantsDurable);
                }
                messages.push(report(directory, std::mem::take(&mut drained)));
            }
            message = link.receive() => apply(directory, message?, &mut drained),
        }
    }
}

/// Rejections go first, as the demand that follows no longer counts those pods.
fn demand(backend: &Backend, again: bool) -> Vec<FromRouter> {
    backend.inspect(|gate| {
        let mut messages = Vec::new();
        for (pod, why) in gate.rejections(again) {
            messages.push(FromRouter::Reject { pod, why });
        }
        messages.push(FromRouter::Want {
            function: backend.uid.clone(),
            pods: gate.wanted(),
        });
        messages
    })
}

fn tell(directory: &Directory, news: News) -> Vec<FromRouter> {
    let mut messages = Vec::new();
    for function in news.functions {
        match directory.by_uid(&function) {
            Some(backend) => messages.extend(demand(&backend, false)),
            None => messages.push(FromRouter::Want { function, pods: 0 }),
        }
    }
    let learned: Vec<_> = news.learned.into_iter().collect();
    for batch in learned.chunks(BATCH) {
        messages.push(FromRouter::Knows(batch.to_vec()));
    }
    messages
}

/// How calls have ended since the last report, by canary and by function.
fn call_counts(directory: &Directory) -> Vec<FromRouter> {
    let mut messages = Vec::new();
    let mut samples = directory.table.read().take_samples();
    samples.extend(directory.names.read().take_samples());
    for batch in samples.chunks(BATCH) {
        messages.push(FromRouter::Samples(batch.to_vec()));
    }
    let mut outcomes = Vec::new();
    directory.each_stirred(|backend| outcomes.extend(backend.take_outcomes()));
    for batch in outcomes.chunks(BATCH) {
        messages.push(FromRouter::Outcomes(batch.to_vec()));
    }
    for batch in directory.tallies.take().chunks(BATCH) {
        messages.push(FromRouter::Counted(batch.to_vec()));
    }
    messages
}

fn report(directory: &Directory, mut drained: Vec<Uid>) -> FromRouter {
    let mut used = Vec::new();
    let mut load = Vec::new();
    let mut called = Vec::new();
    directory.each_stirred(|backend| {
        backend.inspect(|gate| {
            gate.report(&mut used, &mut drained);
            if gate.take_called() {
                called.push(backend.uid.clone());
            }
            let calls = gate.load();
            if calls > 0 {
                load.push((backend.uid.clone(), calls));
            }
        })
    });
    FromRouter::Report {
        used,
        drained,
        load,
        called,
    }
}

/// A retired pod of a function that this router does not know has no call, and is added to
/// `drained`.
fn apply(directory: &Directory, message: ToRouter, drained: &mut Vec<Uid>) {
    match message {
        ToRouter::Routers { secret, ready } => directory.peers.update(&secret.0, ready),
        ToRouter::Grant {
            function,
            pod,
            address,
            executor,
            stages,
            revision,
        } => {
            let place = Place {
                address,
                executor: Some(executor),
            };
            let upstream = || Arc::new(Upstream::new(pod.clone(), place, Some(stages)));
            if let Some(backend) = directory.by_uid(&function) {
                backend.expect(&revision);
                backend.update(|gate| gate.grant(&pod, upstream));
            }
        }
        ToRouter::Retire { function, pod } => match directory.by_uid(&function) {
            Some(backend) => backend.update(|gate| gate.retire(&pod)),
            None => drained.push(pod),
        },
        ToRouter::Keys { route, keys } => directory.keyring.set(route, keys),
        ToRouter::Answer { id, json } => directory.questions.answer(id, json),
        ToRouter::LogAccess {
            store_namespace,
            secret,
        } => directory.kept_logs.admit(store_namespace, &secret.0),
        ToRouter::Refuse {
            function,
            reason,
            load_failed,
        } => {
            let failure = if load_failed {
                Failure::LoadFailed(reason)
            } else {
                Failure::Unavailable(reason)
            };
            if let Some(backend) = directory.by_uid(&function) {
                backend.refuse(&failure);
            }
        }
    }
}
