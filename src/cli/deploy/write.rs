//! Writes a deploy's objects, in an order that harms nothing that works.

use serde_json::Value;

use super::{checks::same_origin, plan::Plan};
use crate::cli::{
    build_secret,
    cluster::{Cluster, Written},
    deadline::Deadline,
    output::{name, note},
    rollout::{has_changed, outdate_status, put_package},
    wait::wait,
};

/// For a cluster that only checks writes. Returns what it would store.
pub async fn dry_run(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<Vec<Value>> {
    let mut checked = Vec::new();
    for (object, _) in plan.objects() {
        checked.push(cluster.put(&object).await?.stored);
    }
    if let Some(package) = plan.package() {
        build_secret::write(cluster, &package, &plan.live.package, &plan.source.settings).await?;
    }
    Ok(checked)
}

fn announce(written: Written) -> Value {
    note(format!("{} {}", name(&written.stored), written.outcome));
    written.stored
}

async fn put_route(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<Option<Value>> {
    let Some(route) = plan.route() else {
        return Ok(None);
    };
    Ok(Some(announce(cluster.put(&route).await?)))
}

/// Each object waits for the one before, so a failed build leaves the Function as it was. Returns
/// them once Ready.
pub async fn roll_out(
    cluster: &Cluster,
    plan: &Plan<'_>,
    deadline: &Deadline,
) -> anyhow::Result<Vec<Value>> {
    if let Some(route) = plan.dropped_route() {
        cluster.delete(route).await?;
        note(format!("{} deleted", name(route)));
    }
    // Whether the Function's status may be about an earlier state of what it depends on.
    let mut status_may_be_stale = false;
    let mut environment = None;
    if let Some(object) = plan.environment() {
        let stored = announce(cluster.put(&object).await?);
        let ready = wait(cluster, &stored, None, deadline).await?;
        status_may_be_stale |= has_changed(&plan.live.environment, &ready);
        environment = Some(ready);
    }
    let mut package = None;
    if let Some(object) = plan.package() {
        let source = &plan.source;
        let written = put_package(
            cluster,
            &object,
            &[&source.code],
            &source.settings,
            deadline,
        )
        .await?;
        let ready = wait(cluster, &announce(written), None, deadline).await?;
        status_may_be_stale |= has_changed(&plan.live.package, &ready);
        package = Some(ready);
    }
    // A build takes minutes, and what was done to the Function meanwhile must not be undone.
    let live = cluster.get("Function", &cluster.key(&plan.name)?).await?;
    same_origin(plan.options, &plan.origin, &live)?;
    let function = announce(cluster.put(&plan.function(&live)).await?);
    status_may_be_stale |= function["metadata"]["annotations"] != live["metadata"]["annotations"];
    if status_may_be_stale && function["metadata"]["generation"] == live["metadata"]["generation"] {
        outdate_status(cluster, &function).await?;
    }
    // A new function gets its route even if it turns out to fail, or the next deploy would leave it
    // with none. Any other keeps the route that it has until the new code has loaded.
    let mut route = None;
    if live.is_null() {
        route = put_route(cluster, plan).await?;
    }
    let function = wait(cluster, &function, package.as_ref(), deadline).await?;
    if !live.is_null() {
        route = put_route(cluster, plan).await?;
    }
    if let Some(stored) = &route {
        route = Some(wait(cluster, stored, package.as_ref(), deadline).await?);
    }
    Ok([environment, package, Some(function), route]
        .into_iter()
        .flatten()
        .collect())
}
