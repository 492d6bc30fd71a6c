//! The router's side of its connection to the operator.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::MissedTickBehavior};

use super::{
    backend::Backend,
    directory::Directory,
    failure::Failure,
    upstream::{Place, Upstream},
};
use crate::protocol::{
    Role, Uid,
    link::{Dialer, Link},
    router::{FromRouter, REPORT_PERIOD, ToRouter},
};

/// Keeps every frame well under the operator's limit.
const BATCH: usize = 5000;

/// What the operator has yet to hear. It holds names, not messages, so it is bounded by the number of objects.
#[derive(Default)]
pub struct Outbox {
    /// `None` while there is no connection; a new one starts by telling everything.
    news: Mutex<Option<News>>,
    wake: Notify,
}

#[derive(Default)]
struct News {
    functions: HashSet<Uid>,
    learned: HashMap<Uid, i64>,
}

impl Outbox {
    fn add(&self, add: impl FnOnce(&mut News)) {
        self.news.lock().as_mut().map(add);
        self.wake.notify_one();
    }

    pub fn mark(&self, function: &Uid) {
        self.add(|news| _ = news.functions.insert(function.clone()));
    }

    pub fn learn(&self, versions: impl Iterator<Item = (Uid, i64)>) {
        self.add(|news| news.learned.extend(versions));
    }

    pub fn is_linked(&self) -> bool {
        self.news.lock().is_some()
    }
}

pub async fn stay_linked(dialer: Dialer, directory: Arc<Directory>) {
    directory.synced().await;
    loop {
        let link = dialer.connect(Role::Router).await;
        tracing::info!("connected to the operator");
        *directory.outbox.news.lock() = Some(News::default());
        if let Err(error) = converse(link, &directory).await {
            tracing::warn!("lost the operator: {error}");
        }
        *directory.outbox.news.lock() = None;
    }
}

async fn converse(mut link: Link, directory: &Directory) -> std::io::Result<()> {
    let mut messages = Vec::new();
    directory.retell();
    directory.each_backend(|_, backend| messages.extend(demand(backend, true)));
    messages.retain(|message| !matches!(message, FromRouter::Want { pods: 0, .. }));
    let mut reports = tokio::time::interval(REPORT_PERIOD);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut strangers = Vec::new();
    loop {
        for message in messages.drain(..) {
            link.send(&message).await?;
        }
        tokio::select! {
            () = directory.outbox.wake.notified() => messages = news(directory),
            _ = reports.tick() => {
                let samples = directory.table.read().take_samples();
                messages.extend(samples.chunks(BATCH).map(|batch| FromRouter::Samples(batch.to_vec())));
                let mut outcomes = Vec::new();
                directory.each_backend(|_, backend| outcomes.extend(backend.take_outcomes()));
                messages.extend(outcomes.chunks(BATCH).map(|batch| FromRouter::Outcomes(batch.to_vec())));
                messages.push(report(directory, std::mem::take(&mut strangers)));
            }
            message = link.receive() => strangers.extend(obey(directory, message?)),
        }
    }
}

/// Rejections go first, as the demand that follows no longer counts those pods.
fn demand(backend: &Backend, again: bool) -> Vec<FromRouter> {
    let (rejections, pods) = backend.inspect(|gate| (gate.rejections(again), gate.wanted()));
    let rejections = rejections
        .into_iter()
        .map(|(pod, why)| FromRouter::Reject { pod, why });
    rejections
        .chain([FromRouter::Want {
            function: backend.uid.clone(),
            pods,
        }])
        .collect()
}

fn news(directory: &Directory) -> Vec<FromRouter> {
    let News { functions, learned } = directory
        .outbox
        .news
        .lock()
        .as_mut()
        .map(std::mem::take)
        .unwrap_or_default();
    let mut messages = Vec::new();
    for function in functions {
        match directory.by_uid(&function) {
            Some(backend) => messages.extend(demand(&backend, false)),
            None => messages.push(FromRouter::Want { function, pods: 0 }),
        }
    }
    let learned: Vec<_> = learned.into_iter().collect();
    messages.extend(
        learned
            .chunks(BATCH)
            .map(|batch| FromRouter::Knows(batch.to_vec())),
    );
    messages
}

fn report(directory: &Directory, mut drained: Vec<Uid>) -> FromRouter {
    let (mut used, mut load, mut called) = (Vec::new(), Vec::new(), Vec::new());
    directory.each_backend(|_, backend| {
        backend.inspect(|gate| {
            gate.report(&mut used, &mut drained);
            called.extend(gate.take_called().then(|| backend.uid.clone()));
            load.extend(
                Some(gate.load())
                    .filter(|calls| *calls > 0)
                    .map(|calls| (backend.uid.clone(), calls)),
            );
        })
    });
    FromRouter::Report {
        used,
        drained,
        load,
        called,
    }
}

/// Returns a retired pod of a function that this router does not know, and so has no call for.
fn obey(directory: &Directory, message: ToRouter) -> Option<Uid> {
    match message {
        ToRouter::Routers { secret, ready } => directory.peers.update(&secret.0, ready),
        ToRouter::Grant {
            function,
            pod,
            address,
            executor,
            stages,
        } => {
            let upstream = || {
                Arc::new(Upstream::new(
                    pod.clone(),
                    Place {
                        address,
                        executor: Some(executor),
                    },
                    Some(stages),
                ))
            };
            directory
                .by_uid(&function)?
                .update(|gate| gate.grant(&pod, upstream));
        }
        ToRouter::Retire { function, pod } => match directory.by_uid(&function) {
            Some(backend) => backend.update(|gate| gate.retire(&pod)),
            None => return Some(pod),
        },
        ToRouter::Keys { route, keys } => directory.keyring.set(route, keys),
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
            directory.by_uid(&function)?.refuse(&failure);
        }
    }
    None
}
