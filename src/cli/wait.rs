//! Waits for an object to become Ready, and shows why if it does not.

use std::time::Duration;

use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, LogParams},
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{
    cluster::{Cluster, items, text},
    exit,
    output::{name, note, quoted},
};
use crate::{
    api::{
        common::{FIELDS_SUPPORTED, READY, is_transient},
        function::VERIFY,
        http_trigger::UNSHADOWED,
        labels,
    },
    protocol::build::BUILDER,
    support::{kubernetes::Key, seconds},
};

/// Objects that refer to each other are briefly wrong while the operator learns of them one by one.
const SETTLE: Duration = Duration::from_secs(3);
/// After this long, a wait says what it is for.
const QUIET: Duration = Duration::from_secs(10);

pub struct Deadline(Instant, u32);

impl Deadline {
    pub fn after(limit: u32) -> Self {
        Self(Instant::now() + seconds(limit), limit)
    }

    pub async fn bound<T>(
        &self,
        awaited: &str,
        work: impl Future<Output = T>,
    ) -> anyhow::Result<T> {
        let late = || {
            exit::Code::TimedOut.because(format!(
                "gave up after {} s (--timeout) waiting for {awaited}",
                self.1
            ))
        };
        timeout_at(self.0, work).await.map_err(|_| late())
    }

    pub async fn pause(&self, awaited: &str) -> anyhow::Result<()> {
        self.bound(awaited, tokio::time::sleep(Duration::from_millis(150)))
            .await
    }
}

#[derive(Debug, PartialEq)]
pub enum State {
    Ready,
    Underway(String),
    Stuck(String),
}

/// What a condition says of the object's present spec.
pub fn condition_state(object: &Value, type_: &str) -> State {
    let current = |found: &&Value| {
        found["type"] == type_ && found["observedGeneration"] == object["metadata"]["generation"]
    };
    let Some(found) = items(object, "/status/conditions").iter().find(current) else {
        return State::Underway("the operator has not looked at it; is it running?".into());
    };
    let cause = format!("{}: {}", text(found, "/reason"), text(found, "/message"));
    match text(found, "/status") {
        "True" => State::Ready,
        _ if is_transient(text(found, "/reason")) => State::Underway(cause),
        _ => State::Stuck(cause),
    }
}

pub fn state(object: &Value) -> State {
    condition_state(object, READY)
}

/// As [`state`], but a Function that asks for its code to be loaded must show that it has been.
fn proven_state(object: &Value) -> State {
    let must_load =
        object["kind"] == "Function" && object["metadata"]["annotations"][VERIFY] == "true";
    match state(object) {
        State::Ready
            if must_load && object["status"]["loadedRevision"] != object["status"]["revision"] =>
        {
            State::Stuck(
                "the operator has not loaded its code; is the operator older than this command?"
                    .into(),
            )
        }
        state => state,
    }
}

pub fn overtaken(object: &Value) -> anyhow::Error {
    exit::Code::Failed.because(format!(
        "another deploy or edit has changed {} meanwhile, and takes the place of this one; deploy again to override it",
        name(object)
    ))
}

/// Fails if `live` no longer has the code or route that was `written`: its status would be about someone else's.
fn still_ours(written: &Value, live: &Value) -> anyhow::Result<()> {
    anyhow::ensure!(!live.is_null(), "{} has been deleted", name(written));
    let fields: &[&str] = match text(written, "/kind") {
        "Package" => &["/spec/source", "/spec/deployment", "/spec/buildcmd"],
        "Function" => &[
            "/spec/code",
            "/spec/package/packageref/name",
            "/spec/package/functionName",
        ],
        "HTTPTrigger" => &["/spec"],
        _ => &[],
    };
    let same = fields
        .iter()
        .all(|field| written.pointer(field) == live.pointer(field));
    if same {
        Ok(())
    } else {
        Err(overtaken(written))
    }
}

/// Returns the object once it is Ready. For a Package, it shows the build's log meanwhile. `package` is the code that
/// was written for a Function.
pub async fn wait(
    cluster: &Cluster,
    object: &Value,
    package: Option<&Value>,
    deadline: &Deadline,
) -> anyhow::Result<Value> {
    let (mut built, mut shown) = (false, false);
    let mut stuck_since = None;
    let mut quiet_since = Instant::now();
    let mut said = String::new();
    loop {
        let live = cluster.refresh(object).await?;
        still_ours(object, &live)?;
        if let Some(package) = package {
            still_ours(package, &cluster.refresh(package).await?)?;
        }
        let (state, phase) = (proven_state(&live), text(&live, "/status/buildstatus"));
        built |= phase == "running";
        if phase == "running" && !shown {
            let (key, build) = (cluster.key_of(object), text(&live, "/status/contentHash"));
            shown = deadline
                .bound("the build", follow_build(cluster, &key, build))
                .await?
                .is_some();
            if shown {
                quiet_since = Instant::now();
            }
        }
        stuck_since =
            matches!(state, State::Stuck(_)).then(|| stuck_since.unwrap_or_else(Instant::now));
        let over =
            state == State::Ready || stuck_since.is_some_and(|since| since.elapsed() > SETTLE);
        if over
            && !shown
            && (built || phase == "failed")
            && !live["status"]["contentHash"].is_null()
        {
            quoted(text(&live, "/status/buildlog")).for_each(note);
        }
        let awaited = match state {
            State::Ready => {
                warn_of_limits(&live);
                return Ok(live);
            }
            State::Stuck(cause) if over => {
                show_trace(cluster, &live).await?;
                return Err(
                    exit::Code::Failed.because(format!("{} is not Ready: {cause}", name(object)))
                );
            }
            State::Stuck(cause) | State::Underway(cause) => format!("{} ({cause})", name(object)),
        };
        if quiet_since.elapsed() > QUIET && awaited != said {
            note(format!("waiting for {awaited}"));
            quiet_since = Instant::now();
            said.clone_from(&awaited);
        }
        deadline.pause(&awaited).await?;
    }
}

/// A Ready object may still not do all that its spec asks.
fn warn_of_limits(object: &Value) {
    for condition in items(object, "/status/conditions") {
        if [FIELDS_SUPPORTED, UNSHADOWED].contains(&text(condition, "/type"))
            && condition["status"] == "False"
        {
            note(format!(
                "warning: {}: {}",
                name(object),
                text(condition, "/message")
            ));
        }
    }
}

/// The last failure of a pod that had the Function's present revision.
pub fn last_failure<'a>(function: &Value, record: &'a Value) -> Option<&'a Value> {
    items(record, "/status/failures")
        .iter()
        .rfind(|failure| failure["revision"] == function["status"]["revision"])
}

/// Prints the end of the log of a pod in which the Function's code did not load. The record can get it a moment late.
async fn show_trace(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    let began = Instant::now();
    while object["kind"] == "Function"
        && object["status"]["phase"] == "Failed"
        && began.elapsed() < SETTLE
    {
        let record = cluster
            .get("FunctionServiceRecord", &cluster.key_of(object))
            .await?;
        if let Some(trace) = last_failure(object, &record)
            .map(|it| text(it, "/logTail"))
            .filter(|it| !it.is_empty())
        {
            quoted(trace).for_each(note);
            break;
        }
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
    Ok(())
}

/// `None` if there is no log to read: its pod has not started, has gone, or is closed to this user.
async fn follow_build(cluster: &Cluster, package: &Key, build: &str) -> Option<()> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &package.namespace);
    let found = pods
        .list_metadata(&ListParams::default().labels(&format!("{}={build}", labels::BUILD)))
        .await
        .ok()?;
    let pod = found
        .into_iter()
        .find(|pod| pod.metadata.deletion_timestamp.is_none())?
        .metadata
        .name?;
    let params = LogParams {
        container: Some(BUILDER.into()),
        follow: true,
        ..Default::default()
    };
    let (mut lines, mut seen) = (pods.log_stream(&pod, &params).await.ok()?.lines(), None);
    while let Some(line) = lines.try_next().await.ok()? {
        note(format!("  | {line}"));
        seen = Some(());
    }
    seen
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_load_of_the_present_spec_is_success() {
        let function = |observed: u32, loaded: &str| {
            let ready = json!({"type": READY, "status": "True", "observedGeneration": observed});
            json!({
                "kind": "Function",
                "metadata": {"generation": 2, "annotations": {VERIFY: "true"}},
                "status": {"revision": "new", "loadedRevision": loaded, "conditions": [ready]},
            })
        };
        assert_eq!(proven_state(&function(2, "new")), State::Ready);
        assert!(matches!(
            proven_state(&function(1, "new")),
            State::Underway(_)
        ));
        assert!(matches!(proven_state(&function(2, "old")), State::Stuck(_)));
    }

    #[test]
    fn other_code_ends_a_wait_and_another_setting_does_not() {
        let function =
            |code, limit| json!({"kind": "Function", "spec": {"code": code, "concurrency": limit}});
        still_ours(&function("a", 1), &function("a", 2)).unwrap();
        assert!(
            still_ours(&function("a", 1), &function("b", 1))
                .unwrap_err()
                .to_string()
                .contains("another deploy")
        );
    }
}
