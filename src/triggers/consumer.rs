//! The consumer of one MessageQueueTrigger. The operator tells it what to consume, and it goes on without the operator.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    delivery::{Courier, connections},
    queue,
    report::Reporter,
};
use crate::{
    protocol::{
        Role,
        link::{Dialer, Link},
        trigger::{Destination, REPORT_PERIOD, Subscription, ToConsumer},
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

/// The newest subscription, and where its progress is noted.
type Current = watch::Sender<Option<(String, Subscription, Reporter)>>;

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (stop, current) = (shutdown::on_signal()?, Current::new(None));
    let destination = Arc::new(Mutex::new(None));
    let listen = async {
        loop {
            let link = options.dialer.connect(Role::Consumer).await;
            if let Err(error) = converse(link, &current, &destination).await {
                tracing::warn!("lost the operator: {error}");
            }
        }
    };
    // Once it is stopping, its successor's word counts.
    let listen = async { stop.run_until_cancelled(listen).await };
    tokio::join!(listen, consume(&current, destination.clone(), &stop));
    Ok(())
}

async fn converse(
    mut link: Link,
    current: &Current,
    function: &Mutex<Option<Destination>>,
) -> std::io::Result<()> {
    let mut reported = Instant::now();
    loop {
        let reporter = current
            .borrow()
            .as_ref()
            .map(|(.., reporter)| reporter.clone());
        let due = async {
            let Some(reporter) = &reporter else {
                return std::future::pending().await;
            };
            sleep_until(reported + NEWS_PERIOD).await;
            let _ = timeout(REPORT_PERIOD - NEWS_PERIOD, reporter.news()).await;
            reporter.take()
        };
        tokio::select! {
            progress = due => {
                link.send(&progress).await?;
                reported = Instant::now();
            }
            order = link.receive() => {
                let ToConsumer::Consume { id, subscription, destination } = order?;
                *function.lock() = destination;
                if current.borrow().as_ref().is_none_or(|(known, ..)| *known != id) {
                    current.send_replace(Some((id.clone(), *subscription, Reporter::new(&id))));
                }
                current.borrow().iter().for_each(|(.., reporter)| reporter.note(|_| ()));
            }
        }
    }
}

/// One subscription finishes its calls before the next begins.
async fn consume(
    current: &Current,
    function: Arc<Mutex<Option<Destination>>>,
    stop: &CancellationToken,
) {
    let (mut orders, connections) = (current.subscribe(), connections());
    while !stop.is_cancelled() {
        let (order, over) = (orders.borrow_and_update().clone(), stop.child_token());
        let superseded = async {
            over.run_until_cancelled(orders.changed()).await;
            over.cancel();
        };
        let work = async {
            let Some((_, subscription, reporter)) = order else {
                return;
            };
            tracing::info!(topic = subscription.topic, "subscribing");
            let function = function.clone();
            let destination = Arc::new(move || function.lock().clone());
            let courier = Courier {
                connections: connections.clone(),
                destination,
                reporter,
                floor: Arc::default(),
            };
            queue::consume(subscription, courier, &over).await;
        };
        tokio::join!(superseded, work);
    }
}
