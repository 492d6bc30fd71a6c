//! The fetcher's side of its connection to the operator.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{exceptions::Exceptions, lifecycle::Orders, siblings::Siblings};
use crate::protocol::{
    Role,
    fetcher::{Assignment, FetcherReport, FromFetcher, PodState, ToFetcher},
    layers::Priming,
    link::{Dialer, Link},
};

/// By then the leader has put a report's news in the cluster, where the next one finds it.
/// It includes the 9 s that it takes to notice a silent one.
const RECORDED: Duration = Duration::from_secs(15);

/// Where the messages of the operator go.
pub struct Inbox {
    assign: mpsc::Sender<Arc<Assignment>>,
    prime: watch::Sender<Option<Arc<Priming>>>,
    siblings: Arc<Siblings>,
}

impl Inbox {
    pub fn new(siblings: Arc<Siblings>) -> (Self, Orders) {
        let (assign, assignments) = mpsc::channel(1);
        let (prime, primings) = watch::channel(None);
        let orders = Orders {
            assignments,
            primings,
        };
        (
            Self {
                assign,
                prime,
                siblings,
            },
            orders,
        )
    }

    /// False if the pod is past taking it.
    pub fn deliver(&self, message: ToFetcher) -> bool {
        match message {
            ToFetcher::Assign(assignment) => self.assign.try_send(assignment).is_ok(),
            ToFetcher::Prime(priming) => self.prime.send(Some(priming)).is_ok(),
            ToFetcher::Pass(pass) => {
                self.siblings.set_pass(pass);
                true
            }
        }
    }
}

pub async fn stay_linked(
    dialer: Dialer,
    mut reports: watch::Receiver<FetcherReport>,
    inbox: Inbox,
    exceptions: Arc<Exceptions>,
) {
    let mut link = dialer.connect(Role::Fetcher).await;
    let mut told = Told::new(Instant::now());
    loop {
        let ended = exchange_messages(link, &mut reports, &mut told, &inbox, &exceptions);
        if let Err(error) = ended.await {
            tracing::info!("lost the operator: {error}");
        }
        let can_wait = told.is_old_news(&reports.borrow(), Instant::now());
        link = if can_wait {
            tokio::select! {
                link = dialer.connect_at_leisure(Role::Fetcher) => link,
                _ = reports.changed() => dialer.connect(Role::Fetcher).await,
            }
        } else {
            dialer.connect(Role::Fetcher).await
        };
    }
}

/// The last report, and when any leader was first sent it.
struct Told {
    report: FetcherReport,
    since: Instant,
}

impl Told {
    fn new(now: Instant) -> Self {
        Self {
            report: FetcherReport::default(),
            since: now,
        }
    }

    fn note(&mut self, report: FetcherReport, now: Instant) {
        if report != self.report {
            *self = Self { report, since: now };
        }
    }

    /// Whether a new leader would learn nothing from this report.
    fn is_old_news(&self, report: &FetcherReport, now: Instant) -> bool {
        let serves = matches!(report.state, PodState::Loaded(_)) && !report.leaving;
        serves && *report == self.report && now >= self.since + RECORDED
    }
}

async fn exchange_messages(
    mut link: Link,
    reports: &mut watch::Receiver<FetcherReport>,
    told: &mut Told,
    inbox: &Inbox,
    exceptions: &Exceptions,
) -> anyhow::Result<()> {
    reports.mark_changed();
    loop {
        tokio::select! {
            changed = reports.changed() => {
                changed?;
                let report = reports.borrow_and_update().clone();
                link.send(&report).await?;
                told.note(report, Instant::now());
            }
            taken = exceptions.take() => {
                for exception in taken {
                    link.send(&FromFetcher::Exception { exception }).await?;
                }
            }
            message = link.receive() => {
                if !inbox.deliver(message?) {
                    // Already assigned: tell this operator to what.
                    reports.mark_changed();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::fetcher::Claim;

    #[test]
    fn only_a_pod_that_has_long_served_lets_others_reach_a_new_leader_first() {
        let report = |state, leaving| FetcherReport {
            state,
            leaving,
            ..Default::default()
        };
        let loaded = || PodState::Loaded(Claim::default());
        let start = Instant::now();
        let later = start + RECORDED;
        let can_wait = |report: FetcherReport, now| {
            let mut told = Told::new(start);
            told.note(report.clone(), start);
            // To a leader that is then replaced in its turn.
            told.note(report.clone(), now);
            told.is_old_news(&report, now)
        };
        assert!(can_wait(report(loaded(), false), later));
        assert!(!can_wait(report(loaded(), false), start + RECORDED / 2));
        assert!(!can_wait(report(loaded(), true), later));
        assert!(!can_wait(report(PodState::Generic, false), later));
        assert!(!Told::new(start).is_old_news(&report(loaded(), false), later));
    }
}
