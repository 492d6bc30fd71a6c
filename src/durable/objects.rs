//! WorkflowRuns: each starts a run, cancels it, and takes it along when it is deleted. Only the names
//! of those that need something done are kept in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    error::{Error, Result, unless_missing},
    reports,
    role::Role,
    runs::{
        self, ending,
        rows::{EXPIRING_OBJECT, LASTING_OBJECT, Run},
    },
};
use crate::{
    api::{
        WorkflowRun,
        common::{Problem, READY, condition},
        reason::Reason,
        workflow_run::{CANCEL, Phase, STARTED_AS},
    },
    protocol::durable::MAX_BODY_BYTES,
    support::{
        clock::age,
        kubernetes::{self, Change, Key, annotation, scoped, uid},
        sha256,
    },
};

const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long a run waits for a Workflow that is missing or invalid, so that they can be applied in
/// any order.
const PATIENCE: Duration = Duration::from_secs(600);

/// Whether there is something to do about it.
fn is_open(object: &WorkflowRun) -> bool {
    let status = object.status.clone().unwrap_or_default();
    // Such a one was stored while Fissile ran no workflows, and may have run elsewhere.
    let is_inert = condition(&status.conditions, READY)
        .is_some_and(|it| Reason::of(it) == Reason::Unsupported);
    let is_cancelled = !annotation(&object.metadata, CANCEL).is_empty();
    !is_inert && !status.phase.has_ended() && (status.started_at.is_none() || is_cancelled)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Errand {
    due: Instant,
    name: String,
    uid: String,
    is_deleted: bool,
    /// When it first had to wait. Its tries grow rarer with that.
    waiting_since: Option<Instant>,
}

#[derive(Default)]
struct Errands {
    by_namespace: BTreeMap<String, BTreeSet<Errand>>,
    /// The UIDs that have a later try planned.
    waiting: HashSet<String>,
}

impl Errands {
    fn add(&mut self, meta: &ObjectMeta, is_deleted: bool) {
        let Key { namespace, name } = Key::of(meta);
        let errand = Errand {
            due: Instant::now(),
            name,
            uid: uid(meta).to_owned(),
            is_deleted,
            waiting_since: None,
        };
        self.by_namespace
            .entry(namespace)
            .or_default()
            .insert(errand);
    }

    /// One of each namespace, so that none holds up another.
    fn take_due(&mut self) -> Vec<(String, Errand)> {
        let mut taken = Vec::new();
        for (namespace, errands) in &mut self.by_namespace {
            if errands.first().is_some_and(|it| it.due <= Instant::now())
                && let Some(errand) = errands.pop_first()
            {
                if errand.waiting_since.is_some() {
                    self.waiting.remove(&errand.uid);
                }
                taken.push((namespace.clone(), errand));
            }
        }
        self.by_namespace.retain(|_, errands| !errands.is_empty());
        taken
    }

    fn again(&mut self, namespace: String, mut errand: Errand) {
        if self.waiting.insert(errand.uid.clone()) || errand.is_deleted {
            let waited = errand
                .waiting_since
                .get_or_insert_with(Instant::now)
                .elapsed();
            errand.due = Instant::now() + (waited / 4).clamp(RETRY, LONGEST_RETRY);
            self.by_namespace
                .entry(namespace)
                .or_default()
                .insert(errand);
        }
    }
}

pub async fn follow(role: Arc<Role>) {
    let errands = Mutex::new(Errands::default());
    let news = Notify::new();
    let api = scoped(&role.client, role.watch_namespace.as_deref());
    let watch = kubernetes::watch(api, Default::default(), |change: Change<WorkflowRun>| {
        match change {
            Change::Applied(object) if is_open(&object) => {
                errands.lock().add(&object.metadata, false)
            }
            // One that is missed is found when the run next reports.
            Change::Deleted(meta) => errands.lock().add(&meta, true),
            _ => return,
        }
        news.notify_one();
    });
    let attempt = async |(namespace, errand): (String, Errand)| {
        let outcome = handle(&role, &namespace, &errand).await;
        if let Err(error) = &outcome {
            tracing::warn!(namespace, "WorkflowRun {}: {error:#}", errand.name);
        }
        if !outcome.unwrap_or(false) {
            errands.lock().again(namespace, errand);
        }
    };
    let work = async {
        loop {
            let due = errands.lock().take_due();
            if due.is_empty() {
                let _ = timeout(RETRY, news.notified()).await;
            }
            join_all(due.into_iter().map(&attempt)).await;
        }
    };
    tokio::select! {
        () = watch => {}
        () = work => {}
    }
}

/// False if it is to be tried again.
async fn handle(role: &Role, namespace: &str, errand: &Errand) -> anyhow::Result<bool> {
    if errand.is_deleted {
        let id = errand.uid.clone();
        role.database
            .run(move |tx| Ok(ending::delete_by_id(tx, &id)?))
            .await?;
        return Ok(true);
    }
    // By now another replica may have run it, and deleted it.
    let objects = Api::<WorkflowRun>::namespaced(role.client.clone(), namespace);
    match objects.get_opt(&errand.name).await? {
        Some(live) if uid(&live.metadata) == errand.uid && is_open(&live) => {
            open(role, &live).await
        }
        _ => Ok(true),
    }
}

async fn open(role: &Role, object: &WorkflowRun) -> anyhow::Result<bool> {
    let meta = &object.metadata;
    let id = uid(meta).to_owned();
    let request = annotation(meta, CANCEL).to_owned();
    let is_cancelled = !request.is_empty();
    let is_known = role.database.run(move |tx| match Run::load(tx.sql, &id)? {
        Some(mut run)
            if is_cancelled
                && !run.phase.has_ended()
                && run.progress.cancel_request != sha256(request.as_bytes()) =>
        {
            run.progress.cancel_request = sha256(request.as_bytes());
            runs::cancel(tx, run).map(|_| true)
        }
        found => Ok(found.is_some()),
    });
    if is_known.await? {
        return mark_started(role, meta).await;
    }
    let is_copy = !["", uid(meta)].contains(&annotation(meta, STARTED_AS));
    if is_cancelled || is_copy {
        let cause = if is_copy {
            format!(
                "it is a copy of one that has started; to run it again, create it without {STARTED_AS}"
            )
        } else {
            "it was cancelled".to_owned()
        };
        reports::unstarted(
            role,
            object,
            Phase::Cancelled,
            Problem::new(Reason::RunRefused, cause),
        )
        .await?;
        return Ok(true);
    }
    let (is_lasting, problem) = match start(role, object).await {
        Ok(()) => return mark_started(role, meta).await,
        Err(Error::Refused(status, cause)) => {
            let waited = meta
                .creation_timestamp
                .as_ref()
                .map(|it| age(it.0, Timestamp::now()));
            let is_lasting = match status.as_u16() {
                400 => true,
                404 | 409 => waited > Some(PATIENCE),
                _ => false,
            };
            (is_lasting, Problem::new(Reason::RunRefused, cause))
        }
        Err(error) => return Err(error.into()),
    };
    reports::unstarted(
        role,
        object,
        if is_lasting {
            Phase::Failed
        } else {
            Phase::Pending
        },
        problem,
    )
    .await?;
    Ok(is_lasting)
}

async fn mark_started(role: &Role, meta: &ObjectMeta) -> anyhow::Result<bool> {
    if annotation(meta, STARTED_AS).is_empty() {
        let key = Key::of(meta);
        let patch = json!({"metadata": {"uid": uid(meta), "annotations": {STARTED_AS: uid(meta)}}});
        let objects = Api::<WorkflowRun>::namespaced(role.client.clone(), &key.namespace);
        unless_missing(
            objects
                .patch_metadata(&key.name, &PatchParams::default(), &Patch::Merge(patch))
                .await,
        )?;
    }
    Ok(true)
}

async fn start(role: &Role, object: &WorkflowRun) -> Result<()> {
    let key = Key::of(&object.metadata);
    let input = object
        .spec
        .input
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default();
    if input.len() > MAX_BODY_BYTES {
        return Err(Error::invalid(format!(
            "its input is over {MAX_BODY_BYTES} bytes"
        )));
    }
    let (_, spec) = role
        .workflow(&key.sibling(&object.spec.workflow_ref))
        .await?;
    let mut run = Run {
        id: uid(&object.metadata).to_owned(),
        workflow: object.spec.workflow_ref.clone(),
        object: if spec.history_retention.is_some() {
            EXPIRING_OBJECT
        } else {
            LASTING_OBJECT
        },
        namespace: key.namespace,
        name: key.name,
        ..Run::default()
    };
    run.progress.versions = role.directory.versions(&run.namespace, &spec);

    role.database
        .run(move |tx| runs::start(tx, &run, &spec, input.as_bytes()))
        .await
}
