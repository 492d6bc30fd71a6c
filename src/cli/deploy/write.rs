//! Writes a deploy's objects, in an order that harms nothing that works.

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    checks::{same_origin, say_how_it_runs},
    features, layer,
    plan::Plan,
};
use crate::cli::{
    build_secret,
    cluster::{Cluster, Written},
    deadline::Deadline,
    files::Settings,
    output::{name, note},
    rollout::{has_changed, outdate_status, put_package},
    state::{State, state},
    wait::wait,
};

/// For a cluster that only checks writes. Returns what it would store.
pub async fn dry_run(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<Vec<Value>> {
    let objects = plan.objects();
    let writes = objects
        .iter()
        .map(|(new, live)| cluster.put_over(new, live));
    let checked = try_join_all(writes).await?;
    if let Some(package) = plan.package() {
        build_secret::write(cluster, &package, &plan.live.package, &plan.source.settings).await?;
    }
    Ok(checked.into_iter().map(|written| written.stored).collect())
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

/// Writes the Environment if the deploy has one, and learns what its runtime can do.
async fn prepare_environment(
    cluster: &Cluster,
    plan: &mut Plan<'_>,
    deadline: &Deadline,
) -> anyhow::Result<Option<Value>> {
    let mut written = None;
    if let Some(object) = plan.environment() {
        let stored = announce(cluster.put(&object).await?);
        written = Some(wait(cluster, &stored, None, deadline).await?);
    }
    let before = &plan.live.environment;
    let is_new = match &written {
        Some(ready) => has_changed(before, ready),
        None => matches!(state(before), State::InProgress(_)),
    };
    if is_new && plan.depends_on_features() {
        let environment = written.as_ref().unwrap_or(before);
        plan.features = features::await_known(cluster, environment, deadline).await?;
        plan.live.layer = plan.read_layer(cluster).await?;
    }
    Ok(written)
}

/// Returns the layer once it is built. Nothing names a new one yet, so a failure harms nothing.
async fn put_layer(
    cluster: &Cluster,
    plan: &Plan<'_>,
    deadline: &Deadline,
) -> anyhow::Result<Option<Value>> {
    let (Ok(lists), Some(layer), Some(package)) = (plan.lists(), plan.layer(), plan.package())
    else {
        return Ok(None);
    };
    let live = &plan.live.layer;
    if !live["status"]["unusedSince"].is_null() {
        // Its time starts again, or it might be deleted just before the Function names it.
        cluster
            .patch_status(live, json!({"unusedSince": null}))
            .await?;
    }
    if state(live) == State::Ready && live["spec"] == layer["spec"] {
        note(format!("{} unchanged", name(live)));
        return Ok(Some(live.clone()));
    }
    let settings = &plan.source.settings;
    build_secret::write(cluster, &package, &plan.live.package, settings).await?;
    let zip = Vec::from_iter(&lists.zip);
    let stored = announce(put_package(cluster, &layer, &zip, &Settings::new(), deadline).await?);
    // If the build fails, a first deploy leaves no other Package to own the Secret.
    build_secret::write(cluster, &package, &stored, settings).await?;
    Ok(Some(wait(cluster, &stored, None, deadline).await?))
}

/// Code with a layer requires it, so the operator runs the last good release while the Package and
/// the Function disagree. Code without one requires nothing, and would meet the old layer: so that
/// is taken from the Function first, and given back if the code does not get ready.
async fn put_code(
    cluster: &Cluster,
    plan: &Plan<'_>,
    deadline: &Deadline,
) -> anyhow::Result<Option<Value>> {
    let Some(package) = plan.package() else {
        return Ok(None);
    };
    let source = &plan.source;
    let putting = async {
        let code = [&source.code];
        let written = put_package(cluster, &package, &code, &source.settings, deadline).await?;
        wait(cluster, &announce(written), None, deadline).await
    };
    let function = &plan.live.function;
    if plan.lists().is_ok() || layer::deployed(function).is_none() {
        return putting.await.map(Some);
    }
    let set_layers = |layers: Value| cluster.patch(function, json!({"spec": {"layers": layers}}));
    set_layers(layer::replaced(function, None).into()).await?;
    let ready = putting.await;
    if ready.is_err() && !cluster.refresh(&package).await?["spec"]["requiredLayers"].is_null() {
        set_layers(function["spec"]["layers"].clone()).await?;
    }
    ready.map(Some)
}

/// Each object waits for the one before, so a failed build leaves the Function as it was. Returns
/// them once Ready.
pub async fn roll_out(
    cluster: &Cluster,
    plan: &mut Plan<'_>,
    deadline: &Deadline,
) -> anyhow::Result<Vec<Value>> {
    if let Some(route) = plan.dropped_route() {
        cluster.delete(route).await?;
        note(format!("{} deleted", name(route)));
    }
    let environment = prepare_environment(cluster, plan, deadline).await?;
    say_how_it_runs(plan);
    let layer = put_layer(cluster, plan, deadline).await?;
    let package = put_code(cluster, plan, deadline).await?;
    // Whether the Function's status may be about an earlier state of what it depends on.
    let mut status_may_be_stale = false;
    for (before, ready) in [
        (&plan.live.environment, &environment),
        (&plan.live.layer, &layer),
        (&plan.live.package, &package),
    ] {
        status_may_be_stale |= ready.as_ref().is_some_and(|it| has_changed(before, it));
    }

    // A build takes minutes, and what was done to the Function meanwhile must not be undone.
    let live = cluster.get("Function", &cluster.key(&plan.name)?).await?;
    same_origin(plan.options, &plan.origin, &live)?;
    let function = announce(cluster.put_over(&plan.function(&live), &live).await?);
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
    Ok([environment, layer, package, Some(function), route]
        .into_iter()
        .flatten()
        .collect())
}
