//! The consumer of one MessageQueueTrigger. The operator tells it what to consume, and it goes on
//! without the operator.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{brokers, session::Session, supervisor::Supervisor};
use crate::{
    delivery::{Courier, Reporter, connections},
    protocol::{
        Role,
        link::{Dialer, Link},
        trigger::{Destination, Progress, REPORT_PERIOD, Subscription, ToConsumer},
    },
    support::shutdown,
};

/// News comes with every message, and is passed on no more often than this.
const NEWS_PERIOD: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    dialer: Dialer,
}

/// A subscription that the operator has asked for.
#[derive(Clone)]
struct Order {
    id: String,
    subscription: Arc<Subscription>,
    reporter: Reporter,
}

/// What the operator last said.
#[derive(Default)]
struct Orders {
    newest: watch::Sender<Option<Order>>,
    /// It changes with each new grant, which must not interrupt the subscription.
    destination: Arc<Mutex<Option<Destination>>>,
}

impl Orders {
    fn current(&self) -> Option<Order> {
        self.newest.borrow().clone()
    }

    fn accept(&self, message: ToConsumer) {
        let ToConsumer::Consume {
            id,
            subscription,
            destination,
        } = message;
        *self.destination.lock() = destination;
        if let Some(order) = self.current()
            && order.id == id
        {
            order.reporter.report_soon();
            return;
        }
        let reporter = Reporter::new(&id);
        reporter.report_soon();
        self.newest.send_replace(Some(Order {
            id,
            subscription: subscription.into(),
            reporter,
        }));
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let orders = Orders::default();
    let supervisor = Supervisor::default();
    let work = async {
        // Once it is stopping, its successor's reports count.
        let listening = stop.run_until_cancelled(listen(&options.dialer, &orders));
        tokio::join!(listening, consume(&orders, &supervisor, &stop));
    };
    supervisor.run(work).await
}

async fn listen(dialer: &Dialer, orders: &Orders) {
    loop {
        let link = dialer.connect(Role::Consumer).await;
        if let Err(error) = converse(link, orders).await {
            tracing::warn!("lost the operator: {error}");
        }
    }
}

async fn converse(mut link: Link, orders: &Orders) -> std::io::Result<()> {
    let mut reported = Instant::now();
    loop {
        tokio::select! {
            progress = next_report(orders.current(), reported) => {
                link.send(&progress).await?;
                reported = Instant::now();
            }
            message = link.receive() => orders.accept(message?),
        }
    }
}

/// Waits until a report is due. With no order there is nothing to report.
async fn next_report(order: Option<Order>, last: Instant) -> Progress {
    let Some(order) = order else {
        return std::future::pending().await;
    };
    sleep_until(last + NEWS_PERIOD).await;
    let _ = timeout(REPORT_PERIOD - NEWS_PERIOD, order.reporter.news()).await;
    order.reporter.take()
}

/// One subscription finishes its calls before the next begins.
async fn consume(orders: &Orders, supervisor: &Supervisor, stop: &CancellationToken) {
    let mut newest = orders.newest.subscribe();
    let connections = connections();
    while !stop.is_cancelled() {
        let order = newest.borrow_and_update().clone();
        let over = stop.child_token();
        let superseded = async {
            over.run_until_cancelled(newest.changed()).await;
            over.cancel();
        };
        let work = async {
            let Some(order) = order else {
                return;
            };
            tracing::info!(topic = order.subscription.topic, "subscribing");
            let destination = orders.destination.clone();
            let session = Session {
                subscription: order.subscription,
                courier: Courier {
                    connections: connections.clone(),
                    destination: Arc::new(move || destination.lock().clone()),
                    reporter: order.reporter,
                    floor: Arc::default(),
                },
                supervisor: supervisor.clone(),
            };
            brokers::consume(&session, &over).await;
        };
        tokio::join!(superseded, work);
    }
}
