//! Waits for an object to become Ready, and shows why if it does not.

use std::time::Duration;

use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, LogParams},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    cluster::Cluster,
    deadline::{Deadline, POLL_PERIOD},
    exit::Code,
    object::{items, text},
    output::{name, note, note_log},
    state::{State, false_conditions, last_failure, state},
};
use crate::{
    api::{
        common::FIELDS_SUPPORTED, function::VERIFY, http_trigger::UNSHADOWED, labels,
        reason::Reason, target::record_name,
    },
    protocol::build::BUILDER,
    support::kubernetes::Key,
};

/// Objects that refer to each other are briefly wrong while the operator learns of them one by one.
const SETTLE: Duration = Duration::from_secs(3);
/// After this long, a wait says what it is for.
const QUIET: Duration = Duration::from_secs(10);
/// A pod's log can be read only once its node has reported the container, which a busy one does late.
const SLOWEST_NODE: Duration = Duration::from_secs(30);

/// As [`state`], but a Function that asks for its code to be loaded must show that it has been.
fn verified_state(object: &Value) -> State {
    let must_load =
        object["kind"] == "Function" && object["metadata"]["annotations"][VERIFY] == "true";
    let has_loaded = object["status"]["loadedRevision"] == object["status"]["revision"];
    match state(object) {
        State::Ready if must_load && !has_loaded => State::Stuck(
            "the operator has not loaded its code; is the operator older than this command?".into(),
        ),
        state => state,
    }
}

pub fn overtaken(object: &Value) -> anyhow::Error {
    Code::Failed.because(format!(
        "another deploy or edit has changed {} meanwhile, and takes the place of this one; deploy \
         again to override it",
        name(object)
    ))
}

/// Fails if `live` no longer has the code or route that was `written`: its status would be about
/// someone else's.
fn still_ours(written: &Value, live: &Value) -> anyhow::Result<()> {
    anyhow::ensure!(!live.is_null(), "{} has been deleted", name(written));
    let fields: &[&str] = match text(written, "/kind") {
        "Package" => &["/spec/source", "/spec/deployment", "/spec/buildcmd"],
        "Function" => &[
            "/spec/code",
            "/spec/package/packageref/name",
            "/spec/package/functionName",
        ],
        "HTTPTrigger" | "FunctionAlias" | "FunctionRelease" => &["/spec"],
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

/// Returns the object once it is Ready. For a Package, it shows the build's log meanwhile.
/// `package` is the code that was written for a Function.
pub async fn wait(
    cluster: &Cluster,
    object: &Value,
    package: Option<&Value>,
    deadline: &Deadline,
) -> anyhow::Result<Value> {
    let mut saw_build = false;
    let mut showed_log = false;
    let mut stuck_since = None;
    let mut quiet_since = Instant::now();
    let mut said = String::new();
    loop {
        let live = cluster.refresh(object).await?;
        still_ours(object, &live)?;
        if let Some(package) = package {
            still_ours(package, &cluster.refresh(package).await?)?;
        }

        let build_status = text(&live, "/status/buildstatus");
        saw_build |= build_status == "running";
        if build_status == "running" && !showed_log {
            let key = cluster.key_of(object);
            let following = follow_build(cluster, &key, text(&live, "/status/contentHash"));
            showed_log = deadline
                .bound("the build", following)
                .await?
                .unwrap_or(false);
            if showed_log {
                quiet_since = Instant::now();
            }
        }

        let state = verified_state(&live);
        stuck_since = match state {
            State::Stuck(_) => stuck_since.or(Some(Instant::now())),
            _ => None,
        };
        let is_over =
            state == State::Ready || stuck_since.is_some_and(|since| since.elapsed() > SETTLE);
        let has_log =
            (saw_build || build_status == "failed") && !live["status"]["contentHash"].is_null();
        if is_over && has_log && !showed_log {
            note_log(text(&live, "/status/buildlog"));
        }

        let awaited = match state {
            State::Ready => {
                warn_of_limits(&live);
                return Ok(live);
            }
            State::Stuck(cause) if is_over => {
                let tracing = deadline.bound("its log", show_trace(cluster, &live));
                // The failure is the news, whatever becomes of its log.
                if let Ok(Err(error)) = tracing.await {
                    note(format!("warning: its log cannot be read: {error:#}"));
                }
                return Err(Code::Failed.because(format!("{} is not Ready: {cause}", name(object))));
            }
            State::Stuck(cause) | State::InProgress(cause) => format!("{} ({cause})", name(object)),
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
    for condition in false_conditions(object) {
        if [FIELDS_SUPPORTED, UNSHADOWED].contains(&text(condition, "/type")) {
            let message = text(condition, "/message");
            note(format!("warning: {}: {message}", name(object)));
        }
    }
}

/// Prints the end of the log of a pod in which the code did not load: that of a Function, or of a
/// version that an alias or a release waits for.
async fn show_trace(cluster: &Cluster, object: &Value) -> anyhow::Result<()> {
    let key = cluster.key_of(object);
    if object["kind"] == "Function" {
        return show_trace_in(cluster, object, key).await;
    }
    for name in items(object, "/status/loading")
        .iter()
        .filter_map(Value::as_str)
    {
        let version = cluster.get("FunctionVersion", &key.sibling(name)).await?;
        show_trace_in(cluster, &version, key.sibling(&record_name(name))).await?;
    }
    Ok(())
}

/// How long the record may take to show the log of the object's failure.
fn patience_for_trace(object: &Value, record: &Value) -> Duration {
    let has_run = false_conditions(object).any(|condition| {
        let reason = Reason::parse(text(condition, "/reason"));
        matches!(reason, Reason::LoadFailed | Reason::RuntimeExited)
    });
    if has_run && last_failure(object, record).is_none() {
        SLOWEST_NODE
    } else {
        SETTLE
    }
}

async fn show_trace_in(cluster: &Cluster, object: &Value, key: Key) -> anyhow::Result<()> {
    if object["status"]["phase"] != "Failed" {
        return Ok(());
    }
    let began = Instant::now();
    let mut has_said_why = false;
    loop {
        let record = cluster.get("FunctionServiceRecord", &key).await?;
        let trace = last_failure(object, &record).map_or("", |failure| text(failure, "/logTail"));
        if !trace.is_empty() {
            note_log(trace);
            return Ok(());
        }
        if began.elapsed() >= patience_for_trace(object, &record) {
            return Ok(());
        }
        if began.elapsed() >= SETTLE && !has_said_why {
            note(format!("{} has failed; waiting for its log", name(object)));
            has_said_why = true;
        }
        sleep(POLL_PERIOD).await;
    }
}

/// Prints a build's log as it is written, and says whether it had any line. `None` if it cannot be
/// read to its end: its pod has not started, has gone, or is closed to this user.
async fn follow_build(cluster: &Cluster, package: &Key, build: &str) -> Option<bool> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &package.namespace);
    let of_build = ListParams::default().labels(&format!("{}={build}", labels::BUILD));
    let found = pods.list_metadata(&of_build).await.ok()?;
    let pod = found
        .into_iter()
        .find(|pod| pod.metadata.deletion_timestamp.is_none())?;
    let params = LogParams {
        container: Some(BUILDER.into()),
        follow: true,
        ..Default::default()
    };
    let log = pods.log_stream(&pod.metadata.name?, &params).await.ok()?;
    let mut lines = log.lines();
    let mut has_lines = false;
    while let Some(line) = lines.try_next().await.ok()? {
        note_log(&line);
        has_lines = true;
    }
    Some(has_lines)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::common::READY;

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
        assert_eq!(verified_state(&function(2, "new")), State::Ready);
        assert!(matches!(
            verified_state(&function(1, "new")),
            State::InProgress(_)
        ));
        assert!(matches!(
            verified_state(&function(2, "old")),
            State::Stuck(_)
        ));
    }

    #[test]
    fn only_the_log_of_code_that_has_run_is_awaited_for_long_and_only_until_it_is_recorded() {
        let patience = |reason: &str, recorded: &str| {
            let ready = json!({"type": READY, "status": "False", "reason": reason});
            let function = json!({"status": {"revision": "new", "conditions": [ready]}});
            let record = json!({"status": {"failures": [{"revision": recorded, "logTail": ""}]}});
            patience_for_trace(&function, &record)
        };
        assert_eq!(patience("LoadFailed", "old"), SLOWEST_NODE);
        assert_eq!(patience("RuntimeExited", "old"), SLOWEST_NODE);
        assert_eq!(patience("LoadFailed", "new"), SETTLE);
        assert_eq!(patience("Refused", "old"), SETTLE);
    }

    #[test]
    fn other_code_ends_a_wait_and_another_setting_does_not() {
        let function =
            |code, limit| json!({"kind": "Function", "spec": {"code": code, "concurrency": limit}});
        still_ours(&function("a", 1), &function("a", 2)).unwrap();
        let error = still_ours(&function("a", 1), &function("b", 1)).unwrap_err();
        assert!(error.to_string().contains("another deploy"));
    }
}
