//! Runs a timer's call or a watch as a task of this process.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{destinations::Destinations, runs::Runs};
use crate::{
    delivery::{Connections, Courier, Reporter, connections},
    engine::Target,
    support::{
        clock::Clock,
        kubernetes::{Key, Watched},
        term::Term,
    },
};

pub type TaskRuns<K> = Runs<K, AbortOnDropHandle<()>>;

pub struct Tasks<K: Watched> {
    runs: Arc<TaskRuns<K>>,
    destinations: Destinations,
    clock: Clock,
    term: Term,
    connections: Connections,
    /// The trigger whose task has panicked.
    panicked: watch::Sender<Option<Key>>,
}

impl<K: Watched> Tasks<K> {
    pub fn new(
        runs: Arc<TaskRuns<K>>,
        destinations: Destinations,
        clock: Clock,
        term: Term,
    ) -> Self {
        Self {
            runs,
            destinations,
            clock,
            term,
            connections: connections(),
            panicked: watch::Sender::new(None),
        }
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Runs `work` in the place of whatever the trigger did. Its courier calls `function`.
    pub fn start<Work: Future<Output = ()> + Send + 'static>(
        &self,
        trigger: &Target,
        id: &str,
        function: &str,
        work: impl FnOnce(Courier) -> Work,
    ) {
        let reporter = Reporter::new(id);
        let work = work(self.courier(trigger.key.sibling(function), reporter.clone()));
        let work = with_reports(work, reporter, self.runs.clone(), trigger.uid.clone());
        let key = trigger.key.clone();
        let panicked = self.panicked.clone();
        let task = async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                panicked.send_replace(Some(key));
            }
        };
        self.runs
            .start(trigger, id, |_| AbortOnDropHandle::new(tokio::spawn(task)));
    }

    /// Fails once a task has panicked. Its trigger would otherwise look alive, and do nothing.
    pub async fn supervise(&self) -> anyhow::Result<()> {
        let mut panicked = self.panicked.subscribe();
        loop {
            if let Some(trigger) = panicked.borrow_and_update().clone() {
                anyhow::bail!("the task of {} {trigger} has panicked", K::kind(&()));
            }
            panicked.changed().await?;
        }
    }

    fn courier(&self, function: Key, reporter: Reporter) -> Courier {
        let destinations = self.destinations.clone();
        let clock = self.clock.clone();
        let term = self.term.clone();
        let destination = move || {
            if !term.holds() {
                return None;
            }
            destinations.of(&function, clock.now())
        };
        Courier {
            connections: self.connections.clone(),
            destination: Arc::new(destination),
            reporter,
            floor: Arc::default(),
        }
    }
}

/// Does the work, and passes on what it reports.
async fn with_reports<K: Watched>(
    work: impl Future<Output = ()>,
    reporter: Reporter,
    runs: Arc<TaskRuns<K>>,
    trigger: String,
) {
    let pass_on = async {
        loop {
            reporter.news().await;
            runs.report(&trigger, reporter.take());
        }
    };
    tokio::select! {
        biased;
        () = work => runs.report(&trigger, reporter.take()),
        () = pass_on => {}
    }
}
