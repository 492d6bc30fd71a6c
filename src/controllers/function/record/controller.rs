//! The record controller, and the I/O of its effects.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::LogParams};

use super::{
    effect::{Effect, Step},
    logs::LogKeeper,
    step,
    view::View,
    watches,
};
use crate::{
    api::FunctionServiceRecord,
    engine::{Cache, Context, Controller, Waker, Writer},
    queries::Shared,
    scheduler::{Command, log_tail},
    support::kubernetes::Key,
};

/// Enough for a JVM's stack trace.
const LOG_LINES: i64 = 250;
/// A bound for when those lines are very long.
const LOG_BYTES: i64 = 64 << 10;
/// A node that does not answer must not keep a failed pod from being deleted.
const LOG_DEADLINE: Duration = Duration::from_secs(2);

pub struct RecordController {
    view: View,
    logs: LogKeeper,
}

impl RecordController {
    pub fn new(shared: &Shared, wake: &Waker) -> anyhow::Result<Self> {
        let view = View::new(shared);
        watches::subscribe(&view, wake);
        Ok(Self {
            view,
            logs: LogKeeper::new(shared),
        })
    }
}

impl Controller for RecordController {
    type Object = FunctionServiceRecord;
    type Effect = Effect;

    const NAME: &'static str = "Record";

    fn objects(&self) -> &Cache<FunctionServiceRecord> {
        &self.view.records
    }

    fn step(&self, record: &FunctionServiceRecord, context: &Context) -> Step {
        step::step(record, &self.view, context.now)
    }

    async fn perform(self: &Arc<Self>, effect: Effect, writer: &Writer) -> anyhow::Result<()> {
        let command = match effect {
            Effect::Schedule(command) => command,
            Effect::ReadLog { pod, container } => {
                let log = read_log(writer.client(), &pod.key, container).await;
                Command::Log(pod.uid.into(), log_tail(&log.unwrap_or_default()))
            }
        };
        self.view.scheduler.obey(command);
        Ok(())
    }

    async fn run(self: Arc<Self>, writer: Writer) -> anyhow::Result<()> {
        self.logs.run(writer).await;
        Ok(())
    }
}

async fn read_log(client: &Client, pod: &Key, container: String) -> Option<String> {
    let params = LogParams {
        container: Some(container),
        tail_lines: Some(LOG_LINES),
        limit_bytes: Some(LOG_BYTES),
        ..Default::default()
    };
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let log = tokio::time::timeout(LOG_DEADLINE, pods.logs(&pod.name, &params)).await;
    log.ok()?.ok()
}
