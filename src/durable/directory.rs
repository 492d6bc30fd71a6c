//! What the role knows of the cluster's functions and workflows.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use kube::{Api, core::DeserializeGuard};
use parking_lot::RwLock;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    api::{
        FunctionAlias, FunctionRelease, FunctionServiceRecord, Workflow,
        function_reference::Weights,
        invocation::Policy,
        release::ReleaseRouting,
        target::{self, qualified, record_name},
        workflow::WorkflowSpec,
    },
    support::{
        kubernetes::{self, Change, Key, Watched, uid},
        seconds,
    },
};

/// How long a call follows a stream that has no limit of its own.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

/// How long after an edit the operator may take to publish a version.
const PUBLISHING: Duration = Duration::from_secs(5);
const PUBLISHING_POLL: Duration = Duration::from_millis(50);

/// One kind's objects, each cut down to what is needed.
pub struct Table<T> {
    rows: RwLock<HashMap<Key, Arc<T>>>,
    is_listed: watch::Sender<bool>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            rows: RwLock::default(),
            is_listed: watch::Sender::default(),
        }
    }
}

impl<T> Table<T> {
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.rows.read().get(key).cloned()
    }

    /// `cut` is also given the row that it replaces.
    pub async fn follow<K: Watched>(
        &self,
        api: Api<DeserializeGuard<K>>,
        cut: fn(K, Option<&T>) -> T,
    ) {
        kubernetes::watch(api, Default::default(), |change| {
            let mut rows = self.rows.write();
            match change {
                Change::Applied(object) => {
                    let key = Key::of(object.meta());
                    let row = cut(object, rows.get(&key).map(Arc::as_ref));
                    rows.insert(key, row.into());
                }
                Change::Deleted(meta) | Change::Unreadable(meta) => {
                    _ = rows.remove(&Key::of(&meta))
                }
                Change::Listed(present) => {
                    rows.retain(|key, _| present.contains(key));
                    self.is_listed.send_replace(true);
                }
            }
        })
        .await;
    }

    async fn listed(&self) {
        // This cannot fail, as `self` holds the sender.
        let _ = self.is_listed.subscribe().wait_for(|it| *it).await;
    }
}

/// A function's record, or a version's.
pub struct Callee {
    pub uid: String,
    pub version: String,
    pub policy: Policy,
    /// How long a call may run.
    pub timeout: Duration,
    /// How long the router lets it wait for a pod.
    pub wait: Duration,
    /// How many calls it can run at once.
    pub capacity: usize,
    /// Whether a pod that is loaded ahead would save the next call time.
    pub is_cold: bool,
    /// Whether waiting is unlikely to get it a pod.
    pub is_broken: bool,
    revision: String,
    /// When that was first seen.
    revised: Instant,
}

impl Callee {
    pub fn of(record: FunctionServiceRecord, former: Option<&Self>) -> Self {
        let spec = record.spec;
        let status = record.status.unwrap_or_default();
        let per_pod = spec.requests_per_pod.max(spec.max_requests_per_pod) as usize;
        Self {
            policy: spec
                .invocation
                .and_then(|it| it.policy().ok())
                .unwrap_or_default(),
            timeout: match spec.streaming.map(|it| it.max_duration_seconds) {
                None => seconds(spec.function_timeout),
                Some(0) => LONGEST_STREAM,
                Some(most) => seconds(most),
            },
            wait: seconds(spec.function_timeout.max(spec.specialization_timeout)),
            capacity: if per_pod == 0 {
                usize::MAX
            } else {
                per_pod.saturating_mul(spec.concurrency.max(1) as usize)
            },
            is_cold: status.serving_pods == 0 && !spec.once_only,
            is_broken: status.serving_pods == 0
                && (status.load_failure.is_some() || !spec.obstacle.is_empty()),
            revised: former
                .filter(|it| it.revision == spec.revision)
                .map_or_else(Instant::now, |it| it.revised),
            revision: spec.revision,
            uid: spec.function_uid,
            version: spec.version,
        }
    }
}

/// A Workflow.
pub struct Flow {
    pub uid: String,
    pub seen: Instant,
    /// Or why it is invalid.
    pub spec: Result<WorkflowSpec, String>,
}

impl Flow {
    pub fn of(workflow: Workflow) -> Self {
        let checked = workflow.spec.check().map_err(|problem| problem.message);
        Self {
            uid: uid(&workflow.metadata).to_owned(),
            seen: Instant::now(),
            spec: checked.map(|()| workflow.spec),
        }
    }
}

/// With the name of its function.
pub fn weights_of(alias: FunctionAlias) -> (String, Weights) {
    let routing = alias.status.unwrap_or_default().routing;
    (routing.function_name, routing.weights)
}

pub fn routing_of(release: FunctionRelease) -> ReleaseRouting {
    ReleaseRouting {
        history: Vec::new(),
        ..release.status.unwrap_or_default().routing
    }
}

#[derive(Default)]
pub struct Directory {
    pub records: Table<Callee>,
    pub aliases: Table<(String, Weights)>,
    pub releases: Table<ReleaseRouting>,
    pub workflows: Table<Flow>,
    /// Their UIDs.
    pub namespaces: Table<String>,
}

impl Directory {
    pub async fn listed(&self) {
        tokio::join!(
            self.records.listed(),
            self.aliases.listed(),
            self.releases.listed(),
            self.workflows.listed(),
            self.namespaces.listed()
        );
    }

    /// The record that a call to this target is likely to reach.
    pub fn callee(&self, target: &Key) -> Option<Arc<Callee>> {
        let (function, qualifier) = target::parts(&target.name);
        let own = self.records.get(&target.sibling(function))?;
        match self.version(target, 0.0) {
            Some(version) if version != own.version => {
                self.records.get(&target.sibling(&record_name(&version)))
            }
            None if qualifier.is_some() => None,
            _ => Some(own),
        }
    }

    /// The version that a call to this target would reach now. `luck` is from 0 to 1.
    fn version(&self, target: &Key, luck: f64) -> Option<String> {
        let (function, Some(qualifier)) = target::parts(&target.name) else {
            return self.plain_version(target, luck);
        };
        if self
            .records
            .get(&target.sibling(&record_name(qualifier)))
            .is_some()
        {
            return Some(qualifier.to_owned());
        }
        let alias = self
            .aliases
            .get(&target.sibling(qualifier))
            .filter(|it| it.0 == function)?;
        let mut rest = luck * alias.1.values().sum::<i64>() as f64;
        let drawn = alias.1.iter().find(|(_, weight)| {
            rest -= **weight as f64;
            rest < 0.0
        });
        drawn.map(|(version, _)| version.clone())
    }

    fn plain_version(&self, function: &Key, luck: f64) -> Option<String> {
        let releases = self.releases.rows.read();
        for (_, release) in releases
            .iter()
            .filter(|(key, _)| key.namespace == function.namespace)
        {
            let next = release
                .next
                .get(&function.name)
                .filter(|it| release.loading.contains(it));
            let next = next.filter(|_| luck * 100.0 < f64::from(release.percent));
            if let Some(version) = next.or(release.pin(&function.name)) {
                return Some(version.clone());
            }
        }
        Some(self.records.get(function)?.version.clone()).filter(|it| !it.is_empty())
    }

    /// Waits for versions that are about to be published, after an edit to a function or to the
    /// Workflow, which was `seen` then.
    pub async fn await_versions(&self, namespace: &str, spec: &WorkflowSpec, seen: Instant) {
        let end = Instant::now() + PUBLISHING;
        for name in spec.targets() {
            let target = Key::new(namespace, &name);
            let is_due = |callee: Arc<Callee>| {
                callee.version.is_empty()
                    && Instant::now() < end.min(callee.revised.max(seen) + PUBLISHING)
            };
            while self.callee(&target).is_some_and(is_due) {
                sleep(PUBLISHING_POLL).await;
            }
        }
    }

    /// What a run that starts now keeps. One draw decides for all, so that it stays in one release.
    pub fn versions(&self, namespace: &str, spec: &WorkflowSpec) -> BTreeMap<String, String> {
        let luck = fastrand::f64();
        let pin = |name: String| {
            let version = self.version(&Key::new(namespace, &name), luck)?;
            let pinned = qualified(target::function_of(&name), &version);
            Some((name, pinned))
        };
        spec.targets().into_iter().filter_map(pin).collect()
    }
}
