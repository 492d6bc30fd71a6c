//! Writes a Package with its code, and waits for objects to become Ready.

use std::time::Duration;

use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, LogParams, Patch},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    cluster::{Cluster, items, text},
    code::Code,
    exit,
    output::{name, note},
    upload::{annotated, upload},
};
use crate::{
    api::{
        archive::Archive,
        common::{READY, is_transient},
        labels,
        package::UPLOAD,
    },
    protocol::build::BUILDER,
    support::{kubernetes::Key, seconds},
};

/// Objects that refer to each other are briefly wrong while the operator learns of them one by one.
const SETTLE: Duration = Duration::from_secs(3);

pub struct Deadline(Instant, u32);

impl Deadline {
    pub fn after(limit: u32) -> Self {
        Self(Instant::now() + seconds(limit), limit)
    }

    pub async fn bound<T>(&self, awaited: &str, work: impl Future<Output = T>) -> anyhow::Result<T> {
        let late =
            || exit::Code::TimedOut.because(format!("gave up after {} s (--timeout) waiting for {awaited}", self.1));
        timeout_at(self.0, work).await.map_err(|_| late())
    }

    pub async fn pause(&self, awaited: &str) -> anyhow::Result<()> {
        self.bound(awaited, tokio::time::sleep(Duration::from_millis(150))).await
    }
}

#[derive(Debug, PartialEq)]
pub enum State {
    Ready,
    Underway(String),
    Stuck(String),
}

pub fn state(object: &Value) -> State {
    let current =
        |found: &&Value| found["type"] == READY && found["observedGeneration"] == object["metadata"]["generation"];
    let Some(ready) = items(object, "/status/conditions").iter().find(current) else {
        return State::Underway("the operator has not looked at it; is it running?".into());
    };
    let cause = format!("{}: {}", text(ready, "/reason"), text(ready, "/message"));
    match text(ready, "/status") {
        "True" => State::Ready,
        _ if is_transient(text(ready, "/reason")) => State::Underway(cause),
        _ => State::Stuck(cause),
    }
}

/// A Package that goes from ready code to source has no good build to fall back on. So a twin builds the source
/// first, and the Package then takes over its result.
pub async fn put_package(
    cluster: &Cluster,
    package: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<(Value, &'static str)> {
    let live = cluster.refresh(package).await?;
    let has = |object: &Value, field: &str| {
        serde_json::from_value::<Archive>(object["spec"][field].clone()).is_ok_and(|archive| archive.is_set())
    };
    if cluster.dry_run || state(&live) != State::Ready || !has(&live, "deployment") || has(package, "deployment") {
        return write_package(cluster, package, code, deadline).await;
    }
    let (key, mut twin) = (cluster.key_of(package), package.clone());
    let suffix = labels::short_hash(text(&live, "/metadata/uid").as_bytes());
    twin["metadata"]["name"] = format!("{}-next-{suffix}", labels::dns_label(&key.name, 40)).into();
    twin["metadata"]["ownerReferences"] = json!([{"apiVersion": live["apiVersion"], "kind": "Package", "name": key.name, "uid": live["metadata"]["uid"]}]);
    let switched = async {
        wait(cluster, &write_package(cluster, &twin, code, deadline).await?.0, deadline).await?;
        let (stored, done) = write_package(cluster, package, code, deadline).await?;
        anyhow::Ok((wait(cluster, &stored, deadline).await?, done))
    };
    let (switched, removed) = (switched.await, cluster.delete(&twin).await);
    switched.and_then(|stored| removed.map(|()| stored))
}

/// Large code is uploaded before the Package names it, and a build that had failed is tried again.
async fn write_package(
    cluster: &Cluster,
    package: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<(Value, &'static str)> {
    let (large, live): (Vec<_>, _) =
        (code.iter().filter(|code| code.literal.is_none()).collect(), cluster.refresh(package).await?);
    if cluster.dry_run {
        return cluster.put(package).await;
    }
    let named = |code: &Code| {
        ["/spec/source/url", "/spec/deployment/url"].iter().any(|url| live.pointer(url) == code.archive().get("url"))
    };

    for code in large.into_iter().filter(|code| !named(code) || state(&live) != State::Ready) {
        if live.is_null() {
            cluster.put(package).await?;
        }
        upload(cluster, package, code, deadline).await?;
    }
    let (stored, done) = cluster.put(package).await?;
    if !stored["metadata"]["annotations"][UPLOAD].is_null() {
        cluster.patch(package, annotated(Value::Null)).await?;
    }
    if stored["status"]["buildstatus"] == "failed" && stored["metadata"]["generation"] == live["metadata"]["generation"]
    {
        let (key, again) = (cluster.key_of(package), json!({"status": {"buildstatus": "pending", "conditions": []}}));
        cluster
            .api("Package", &key.namespace)
            .patch_status(&key.name, &Default::default(), &Patch::Merge(again))
            .await?;
    }
    Ok((stored, if live.is_null() { "created" } else { done }))
}

/// Returns the object once it is Ready. For a Package, it shows the build's log meanwhile.
pub async fn wait(cluster: &Cluster, object: &Value, deadline: &Deadline) -> anyhow::Result<Value> {
    let (mut stuck_since, mut built, mut shown) = (None, false, false);
    loop {
        let live = cluster.refresh(object).await?;
        anyhow::ensure!(!live.is_null(), "{} has been deleted", name(object));
        let (state, phase) = (state(&live), text(&live, "/status/buildstatus"));
        built |= phase == "running";
        if phase == "running" && !shown {
            let (key, build) = (cluster.key_of(object), text(&live, "/status/contentHash"));
            shown = deadline.bound("the build", follow_build(cluster, &key, build)).await?.is_some();
        }
        let since = if matches!(state, State::Stuck(_)) {
            *stuck_since.get_or_insert_with(Instant::now)
        } else {
            Instant::now()
        };
        let over = state == State::Ready || since.elapsed() > SETTLE;
        if over && !shown && (built || phase == "failed") && !live["status"]["contentHash"].is_null() {
            text(&live, "/status/buildlog").lines().for_each(|line| note(format!("  | {line}")));
        }
        match state {
            State::Ready => return Ok(live),
            State::Stuck(cause) if over => {
                return Err(exit::Code::Failed.because(format!("{} is not Ready: {cause}", name(object))));
            }
            State::Stuck(cause) => deadline.pause(&format!("{} ({cause})", name(object))).await?,
            State::Underway(cause) => {
                stuck_since = None;
                deadline.pause(&format!("{} ({cause})", name(object))).await?;
            }
        }
    }
}

/// `None` if there is no log to read: its pod has not started, has gone, or is closed to this user.
async fn follow_build(cluster: &Cluster, package: &Key, build: &str) -> Option<()> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &package.namespace);
    let found = pods.list_metadata(&ListParams::default().labels(&format!("{}={build}", labels::BUILD))).await.ok()?;
    let pod = found.into_iter().find(|pod| pod.metadata.deletion_timestamp.is_none())?.metadata.name?;
    let params = LogParams { container: Some(BUILDER.into()), follow: true, ..Default::default() };
    let (mut lines, mut seen) = (pods.log_stream(&pod, &params).await.ok()?.lines(), None);
    while let Some(line) = lines.try_next().await.ok()? {
        note(format!("  | {line}"));
        seen = Some(());
    }
    seen
}
