//! Prints lines as they come: from each pod while it exists, and from the kept log for a pod that
//! went before all of it was read.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube_runtime::watcher::{self, Event};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    kept::Kept,
    live::{Pods, warn_not_whole},
    options::Filter,
    printer::Printer,
};
use crate::{
    protocol::logs::Runs,
    support::{Backoff, kubernetes::Key},
};

/// After a watch has failed. For a user who may list pods but not watch them, it is how soon a new
/// pod is found.
const RELIST_AFTER: Duration = Duration::from_millis(500);
/// The kubelet has a new pod's log before the pod's status says so.
const FIRST_REOPEN: Duration = Duration::from_millis(100);
const SLOWEST_REOPEN: Duration = Duration::from_secs(10);
/// When a pod has gone, the kept log is read after each of these pauses.
const KEPT_PAUSES: [Duration; 3] = [
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(3),
];
/// It is also read this often, for a pod that came and went unseen.
const KEPT_PERIOD: Duration = Duration::from_secs(15);

struct Follower {
    pods: Pods,
    filter: Filter,
    printer: Printer,
    /// The names of the pods whose own logs are being read.
    followed: Mutex<HashSet<String>>,
    pod_gone: Notify,
}

/// Returns only with an error.
pub async fn run(
    pods: Pods,
    kept: Option<Kept>,
    filter: Filter,
    printer: Printer,
) -> anyhow::Result<()> {
    let follower = Follower {
        pods,
        filter,
        printer,
        followed: Mutex::default(),
        pod_gone: Notify::new(),
    };
    let (found, mut new_pods) = mpsc::unbounded_channel();
    let mut watching = pin!(watch_pods(&follower.pods, found));
    let mut filling_in = pin!(follower.fill_in(kept));
    let mut streams = FuturesUnordered::new();
    loop {
        tokio::select! {
            result = &mut watching => return result,
            result = &mut filling_in => return result,
            Some(pod) = new_pods.recv() => streams.push(follower.follow(pod)),
            Some(()) = streams.next() => {}
        }
    }
}

/// Sends a channel for each new pod, which has its latest state and closes when it has gone.
async fn watch_pods(
    pods: &Pods,
    found: mpsc::UnboundedSender<watch::Receiver<Pod>>,
) -> anyhow::Result<()> {
    let mut known = HashMap::<String, watch::Sender<Pod>>::new();
    loop {
        let config = watcher::Config::default().labels(&pods.selector);
        let mut events = watcher::watcher(pods.api.clone(), config).boxed();
        let mut listed = HashSet::new();
        while let Ok(Some(event)) = events.try_next().await {
            let pod = match event {
                Event::Init => continue,
                Event::InitDone => {
                    known.retain(|name, _| listed.contains(name));
                    listed.clear();
                    continue;
                }
                Event::Delete(pod) => {
                    known.remove(&Key::of(&pod.metadata).name);
                    continue;
                }
                Event::InitApply(pod) => {
                    listed.insert(Key::of(&pod.metadata).name);
                    pod
                }
                Event::Apply(pod) => pod,
            };
            if !pods.includes(&pod) {
                continue;
            }
            let name = Key::of(&pod.metadata).name;
            if let Some(state) = known.get(&name) {
                if *state.borrow() != pod {
                    state.send_replace(pod);
                }
            } else {
                let (state, changes) = watch::channel(pod);
                known.insert(name, state);
                let _ = found.send(changes);
            }
        }
        sleep(RELIST_AFTER).await;
        // A cluster that cannot be reached, or that now refuses the user, ends the command.
        pods.list().await?;
    }
}

impl Follower {
    /// A log ends with each run of its container, and a connection may be cut at any time, so it is
    /// opened again for as long as the pod exists.
    async fn follow(&self, mut changes: watch::Receiver<Pod>) {
        let name = Key::of(&changes.borrow().metadata).name;
        self.followed.lock().insert(name.clone());
        let mut backoff = Backoff::new(FIRST_REOPEN, SLOWEST_REOPEN);
        let mut last_ended = None;
        let mut has_warned = false;
        loop {
            let pod = changes.borrow_and_update().clone();
            let ended = Runs::of(&pod).ended;
            let has_restarted = ended.is_some() && ended != last_ended;
            last_ended = ended;
            if let Err(error) = self.print_runs(&pod, has_restarted).await
                && !has_warned
            {
                warn_not_whole(&pod, &error);
                has_warned = true;
            }
            match timeout(backoff.next(), changes.changed()).await {
                Ok(Ok(())) => backoff.reset(),
                Ok(Err(_gone)) => break,
                Err(_elapsed) => {}
            }
        }
        self.followed.lock().remove(&name);
        self.pod_gone.notify_one();
    }

    async fn print_runs(&self, pod: &Pod, with_previous: bool) -> anyhow::Result<()> {
        if with_previous {
            self.print_run(pod, true).await?;
        }
        self.print_run(pod, false).await
    }

    async fn print_run(&self, pod: &Pod, previous: bool) -> anyhow::Result<()> {
        let mark = self.printer.mark(&Key::of(&pod.metadata).name);
        let params = LogParams {
            previous,
            follow: !previous,
            since_time: mark.time().or(self.filter.since),
            ..Default::default()
        };
        let Some(mut log) = self.pods.open(pod, params).await? else {
            return Ok(());
        };
        let mut is_selected = self.filter.selector();
        while let Some(line) = log.next().await? {
            if is_selected(&line) && !mark.covers(&line) {
                self.printer.print(line)?;
            }
        }
        Ok(())
    }

    async fn fill_in(&self, kept: Option<Kept>) -> anyhow::Result<()> {
        let Some(kept) = kept else {
            return std::future::pending().await;
        };
        loop {
            if timeout(KEPT_PERIOD, self.pod_gone.notified())
                .await
                .is_err()
            {
                self.print_missed(&kept).await?;
                continue;
            }
            for pause in KEPT_PAUSES {
                sleep(pause).await;
                self.print_missed(&kept).await?;
            }
        }
    }

    /// A read that fails is made up for by the next.
    async fn print_missed(&self, kept: &Kept) -> anyhow::Result<()> {
        let lines = kept.read(&self.filter).await.unwrap_or_default();
        let followed = self.followed.lock().clone();
        let mut marks = HashMap::new();
        for line in lines {
            let mark = marks
                .entry(line.pod.clone())
                .or_insert_with(|| self.printer.mark(&line.pod));
            if !followed.contains(&*line.pod) && !mark.covers(&line) {
                self.printer.print(line)?;
            }
        }
        Ok(())
    }
}
