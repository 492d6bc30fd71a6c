//! Writes a Package with its code, and makes sure that its Function's status is about that code.

use kube::api::Patch;
use serde_json::{Value, json};

use super::{
    build_secret,
    cluster::{Cluster, text},
    code::Code,
    files::Settings,
    upload::{annotated, upload},
    wait::{Deadline, State, state, wait},
};
use crate::api::{archive::Archive, labels, package::UPLOAD};

/// `settings` go into the Secret that the Package names, unless there are none.
pub async fn put_package(
    cluster: &Cluster,
    package: &Value,
    code: &[&Code],
    settings: &Settings,
    deadline: &Deadline,
) -> anyhow::Result<(Value, &'static str)> {
    let live = cluster.refresh(package).await?;
    build_secret::write(cluster, package, &live, settings).await?;
    let has = |object: &Value, field: &str| {
        serde_json::from_value::<Archive>(object["spec"][field].clone())
            .is_ok_and(|archive| archive.is_set())
    };
    let written = if cluster.dry_run {
        cluster.put(package).await?
    } else if state(&live) == State::Ready
        && has(&live, "deployment")
        && !has(package, "deployment")
    {
        switch_to_source(cluster, package, &live, code, deadline).await?
    } else {
        write_package(cluster, package, code, deadline).await?
    };
    if live.is_null() && !cluster.dry_run {
        // The Secret had to be there for the build, and can only now be given its owner.
        build_secret::write(cluster, package, &written.0, settings).await?;
    }
    Ok(written)
}

pub fn owner_reference(package: &Value) -> Value {
    let metadata = &package["metadata"];
    json!({"apiVersion": package["apiVersion"], "kind": "Package", "name": metadata["name"], "uid": metadata["uid"]})
}

/// A Package that goes from ready code to source has no good build to fall back on. So a twin builds the source
/// first, and the Package then takes over its result.
async fn switch_to_source(
    cluster: &Cluster,
    package: &Value,
    live: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<(Value, &'static str)> {
    let mut twin = package.clone();
    // Two deploys at once get a twin each.
    let suffix = labels::short_hash(
        json!([live["metadata"]["uid"], package["spec"]])
            .to_string()
            .as_bytes(),
    );
    twin["metadata"]["name"] = format!(
        "{}-next-{suffix}",
        labels::dns_label(text(live, "/metadata/name"), 40)
    )
    .into();
    twin["metadata"]["ownerReferences"] = json!([owner_reference(live)]);
    let switched = async {
        wait(
            cluster,
            &write_package(cluster, &twin, code, deadline).await?.0,
            None,
            deadline,
        )
        .await?;
        let (stored, done) = write_package(cluster, package, code, deadline).await?;
        anyhow::Ok((wait(cluster, &stored, None, deadline).await?, done))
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
    let live = cluster.refresh(package).await?;
    let named = |code: &Code| {
        ["/spec/source/url", "/spec/deployment/url"]
            .iter()
            .any(|url| live.pointer(url) == code.archive().get("url"))
    };
    let large = code.iter().filter(|code| code.literal.is_none());
    for code in large.filter(|code| !named(code) || state(&live) != State::Ready) {
        if live.is_null() {
            cluster.put(package).await?;
        }
        upload(cluster, package, code, deadline).await?;
    }
    let (stored, done) = cluster.put(package).await?;
    if code
        .iter()
        .any(|code| stored["metadata"]["annotations"][UPLOAD] == code.sha256)
    {
        cluster.patch(package, annotated(Value::Null)).await?;
    }
    if stored["status"]["buildstatus"] == "failed"
        && stored["metadata"]["generation"] == live["metadata"]["generation"]
    {
        let (key, again) = (
            cluster.key_of(package),
            json!({"status": {"buildstatus": "pending", "conditions": []}}),
        );
        cluster
            .api("Package", &key.namespace)
            .patch_status(&key.name, &Default::default(), &Patch::Merge(again))
            .await?;
    }
    Ok((stored, if live.is_null() { "created" } else { done }))
}

/// Whether a Package or an Environment, now `ready`, may give its functions something other than it did `before`.
pub fn has_moved(before: &Value, ready: &Value) -> bool {
    let fields = ["/metadata/generation", "/status/contentHash"];
    state(before) != State::Ready
        || fields
            .iter()
            .any(|field| before.pointer(field) != ready.pointer(field))
}

/// A Function's status names the generation that it is about, but not the state of its Package or Environment. So once
/// those are Ready, this gives it a new generation with the same spec, which no earlier status can pass for. The field
/// that it changes and restores has no effect.
pub async fn outdate_status(cluster: &Cluster, function: &Value) -> anyhow::Result<()> {
    let stamped = |stamp: &Value| json!({"packageref": {"resourceversion": stamp}});
    let package = &function["spec"]["package"];
    let restored = match &package["packageref"] {
        _ if package.is_null() => Value::Null,
        Value::Null => json!({"packageref": null}),
        reference => stamped(&reference["resourceversion"]),
    };
    for package in [stamped(&function["metadata"]["resourceVersion"]), restored] {
        cluster
            .patch(function, json!({"spec": {"package": package}}))
            .await?;
    }
    Ok(())
}
