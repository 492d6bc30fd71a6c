//! One trigger's subscriptions, one after another, and the reports on them.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    delivery::{Connections, Courier, Reporter},
    protocol::trigger::{Destination, Order, Progress, REPORT_PERIOD},
    queues::{brokers, session::Session, supervisor::Supervisor},
};

/// News comes with every message, and is passed on no more often than this.
const NEWS_PERIOD: Duration = Duration::from_millis(250);

/// With its trigger's UID.
pub type Report = (String, Progress);

#[derive(Clone)]
pub struct Shared {
    pub connections: Connections,
    pub supervisor: Supervisor,
    pub tasks: TaskTracker,
    pub reports: mpsc::Sender<Report>,
}

/// With the id of its order.
type Current = Option<(String, Session)>;

/// When it is dropped, its calls get their time to end.
pub struct Subscriber {
    shared: Shared,
    current: watch::Sender<Current>,
    /// It changes with each new grant, which must not interrupt the subscription.
    destination: Arc<Mutex<Option<Destination>>>,
    _stop: DropGuard,
}

impl Subscriber {
    pub fn start(trigger: &str, shared: &Shared) -> Self {
        let current = watch::Sender::new(None);
        let stop = CancellationToken::new();
        let reporting = report(
            trigger.to_owned(),
            current.subscribe(),
            shared.reports.clone(),
        );
        let reporting = stop.clone().run_until_cancelled_owned(reporting);
        let consuming = consume(current.subscribe(), stop.clone());
        let work = async move { _ = tokio::join!(reporting, consuming) };
        shared
            .tasks
            .spawn(shared.supervisor.spawn(stop.clone(), work));
        Self {
            shared: shared.clone(),
            current,
            destination: Arc::default(),
            _stop: stop.drop_guard(),
        }
    }

    pub fn accept(&self, order: Order) {
        *self.destination.lock() = order.destination;
        if let Some((id, session)) = &*self.current.borrow()
            && *id == order.id
        {
            return session.courier.reporter.report_soon();
        }
        let destination = self.destination.clone();
        let session = Session {
            subscription: order.subscription,
            courier: Courier {
                connections: self.shared.connections.clone(),
                destination: Arc::new(move || destination.lock().clone()),
                reporter: Reporter::new(&order.id),
                floor: Arc::default(),
            },
            supervisor: self.shared.supervisor.clone(),
        };
        self.current.send_replace(Some((order.id, session)));
    }
}

async fn report(
    trigger: String,
    mut current: watch::Receiver<Current>,
    reports: mpsc::Sender<Report>,
) {
    loop {
        let reporter = current
            .borrow_and_update()
            .as_ref()
            .map(|(_, it)| it.courier.reporter.clone());
        let Ok(room) = reports.reserve().await else {
            return;
        };
        let Some(reporter) = reporter else {
            drop(room);
            let _ = current.changed().await;
            continue;
        };
        room.send((trigger.clone(), reporter.take()));
        sleep(NEWS_PERIOD).await;
        tokio::select! {
            _ = timeout(REPORT_PERIOD - NEWS_PERIOD, reporter.news()) => {}
            _ = current.changed() => {}
        }
    }
}

/// One subscription finishes its calls before the next begins.
async fn consume(mut current: watch::Receiver<Current>, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let order = current.borrow_and_update().clone();
        let over = stop.child_token();
        let superseded = async {
            over.run_until_cancelled(current.changed()).await;
            over.cancel();
        };
        let work = async {
            if let Some((_, session)) = order {
                tracing::info!(
                    trigger = session.subscription.name,
                    topic = session.subscription.topic,
                    "subscribing"
                );
                brokers::consume(&session, &over).await;
            }
        };
        tokio::join!(superseded, work);
    }
}
