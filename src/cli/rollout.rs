//! Writes a Package with its code, and makes sure that its Function's status is about that code.

use serde_json::{Value, json};

use super::{
    build_secret,
    cluster::{Cluster, Written},
    code::Code,
    deadline::Deadline,
    files::Settings,
    object::{owner_reference, text},
    state::{State, state},
    upload::{annotation_patch, upload},
    wait::wait,
};
use crate::api::{archive::Archive, labels, package::UPLOAD};

/// With its suffix, a temporary Package's name stays within the 63 characters of a DNS label.
const NAME_PREFIX_LENGTH: usize = 40;

/// `settings` go into the Secret that the Package names, unless there are none.
pub async fn put_package(
    cluster: &Cluster,
    package: &Value,
    code: &[&Code],
    settings: &Settings,
    deadline: &Deadline,
) -> anyhow::Result<Written> {
    let live = cluster.refresh(package).await?;
    build_secret::write(cluster, package, &live, settings).await?;
    let loses_its_deployment = has_deployment(&live) && !has_deployment(package);
    let written = if cluster.dry_run {
        cluster.put(package).await?
    } else if state(&live) == State::Ready && loses_its_deployment {
        switch_to_source(cluster, package, &live, code, deadline).await?
    } else {
        write_over(cluster, package, &live, code, deadline).await?
    };
    if live.is_null() && !cluster.dry_run {
        // The Secret had to be there for the build, and can only now be given its owner.
        build_secret::write(cluster, package, &written.stored, settings).await?;
    }
    Ok(written)
}

fn has_deployment(package: &Value) -> bool {
    serde_json::from_value::<Archive>(package["spec"]["deployment"].clone())
        .is_ok_and(|archive| archive.is_set())
}

/// A Package that goes from ready code to source has no good build to fall back on. So a temporary
/// copy builds the source first, and the Package then takes over its result.
async fn switch_to_source(
    cluster: &Cluster,
    package: &Value,
    live: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<Written> {
    let copy = temporary_copy(package, live);
    let switching = async {
        let written = write_package(cluster, &copy, code, deadline).await?;
        wait(cluster, &written.stored, None, deadline).await?;
        let mut written = write_package(cluster, package, code, deadline).await?;
        written.stored = wait(cluster, &written.stored, None, deadline).await?;
        anyhow::Ok(written)
    };
    // The copy goes whether or not its build has succeeded.
    let switched = switching.await;
    let deleted = cluster.delete(&copy).await;
    let written = switched?;
    deleted?;
    Ok(written)
}

fn temporary_copy(package: &Value, live: &Value) -> Value {
    let prefix = labels::dns_label(text(live, "/metadata/name"), NAME_PREFIX_LENGTH);
    // Two deploys at once get a copy each.
    let identity = json!([live["metadata"]["uid"], package["spec"]]).to_string();
    let suffix = labels::short_hash(identity.as_bytes());
    let mut copy = package.clone();
    copy["metadata"]["name"] = format!("{prefix}-next-{suffix}").into();
    copy["metadata"]["ownerReferences"] = json!([owner_reference(live)]);
    copy
}

async fn write_package(
    cluster: &Cluster,
    package: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<Written> {
    let live = cluster.refresh(package).await?;
    write_over(cluster, package, &live, code, deadline).await
}

/// Large code is uploaded before the Package names it, and a build that had failed is tried again.
async fn write_over(
    cluster: &Cluster,
    package: &Value,
    live: &Value,
    code: &[&Code],
    deadline: &Deadline,
) -> anyhow::Result<Written> {
    for code in code {
        let is_stored = names_archive(live, code) && state(live) == State::Ready;
        if code.literal.is_some() || is_stored {
            continue;
        }
        if live.is_null() {
            cluster.put(package).await?;
        }
        upload(cluster, package, code, deadline).await?;
    }
    let Written { stored, outcome } = cluster.put(package).await?;
    let requested = &stored["metadata"]["annotations"][UPLOAD];
    if code.iter().any(|code| *requested == code.sha256) {
        cluster.patch(package, annotation_patch(None)).await?;
    }
    let has_same_spec = stored["metadata"]["generation"] == live["metadata"]["generation"];
    if stored["status"]["buildstatus"] == "failed" && has_same_spec {
        retry_build(cluster, package).await?;
    }
    let outcome = if live.is_null() { "created" } else { outcome };
    Ok(Written { stored, outcome })
}

fn names_archive(package: &Value, code: &Code) -> bool {
    let archive = code.archive();
    ["/spec/source/url", "/spec/deployment/url"]
        .iter()
        .any(|url| package.pointer(url) == archive.get("url"))
}

async fn retry_build(cluster: &Cluster, package: &Value) -> anyhow::Result<()> {
    let pending = json!({"buildstatus": "pending", "conditions": []});
    cluster.patch_status(package, pending).await
}

/// Whether a Package or an Environment, now `ready`, may give its functions something other than it
/// did `before`.
pub fn has_changed(before: &Value, ready: &Value) -> bool {
    let fields = ["/metadata/generation", "/status/contentHash"];
    state(before) != State::Ready
        || fields
            .iter()
            .any(|field| before.pointer(field) != ready.pointer(field))
}

/// A Function's status names the generation that it is about, but not the state of its Package or
/// Environment. So once those are Ready, this gives it a new generation with the same spec, which
/// no earlier status can pass for. The field that it changes and restores has no effect.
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
