//! The operator tells it what to consume, and it goes on without the operator.

use std::collections::HashMap;

use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::subscriber::{Report, Shared, Subscriber};
use crate::{
    delivery::connections,
    protocol::{
        Role,
        link::{Dialer, Link},
        trigger::ToConsumer,
    },
    queues::supervisor::Supervisor,
    support::shutdown,
};

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    dialer: Dialer,
}

struct Consumer {
    shared: Shared,
    reports: mpsc::Receiver<Report>,
    /// By their triggers' UIDs.
    subscribers: HashMap<String, Subscriber>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let (sender, reports) = mpsc::channel(1);
    let shared = Shared {
        connections: connections(),
        supervisor: Supervisor::default(),
        tasks: TaskTracker::new(),
        reports: sender,
    };
    let Shared {
        supervisor, tasks, ..
    } = shared.clone();
    let consumer = Consumer {
        shared,
        reports,
        subscribers: HashMap::new(),
    };
    let work = async {
        // Once it is stopping, its successor's reports count.
        stop.run_until_cancelled(consumer.listen(&options.dialer))
            .await;
        tasks.close();
        tasks.wait().await;
    };
    supervisor.run(work).await
}

impl Consumer {
    async fn listen(mut self, dialer: &Dialer) {
        loop {
            let link = dialer.connect(Role::Consumer).await;
            if let Err(error) = self.converse(link).await {
                tracing::warn!("lost the operator: {error}");
            }
        }
    }

    async fn converse(&mut self, mut link: Link) -> std::io::Result<()> {
        loop {
            tokio::select! {
                Some(report) = self.reports.recv() => link.send(&report).await?,
                message = link.receive() => self.obey(message?),
            }
        }
    }

    fn obey(&mut self, message: ToConsumer) {
        match message {
            ToConsumer::Keep(triggers) => self.subscribers.retain(|uid, _| triggers.contains(uid)),
            ToConsumer::Order(order) => {
                let entry = self.subscribers.entry(order.trigger.clone());
                entry
                    .or_insert_with(|| Subscriber::start(&order.trigger, &self.shared))
                    .accept(*order);
            }
        }
    }
}
