//! Writes a deploy's objects, in an order that harms nothing that works.

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    checks::same_origin,
    closing::note_dropped_route,
    env_secret, features, layer,
    notes::say_how_it_runs,
    plan::Plan,
    prepare::read_layer,
    record::{RECORD, Record},
    references,
};
use crate::{
    api::time_trigger::SCHEDULED,
    cli::{
        build_secret,
        cluster::{Cluster, Written},
        deadline::Deadline,
        exit::Code,
        files::Settings,
        object::text,
        output::{name, note},
        rollout::{has_changed, outdate_status, put_package},
        state::{State, condition_state, state},
        wait::wait,
    },
};

/// For a cluster that only checks writes. Returns what it would store.
pub async fn dry_run(cluster: &Cluster, plan: &Plan<'_>) -> anyhow::Result<Vec<Value>> {
    references::check(cluster, plan.target).await?;
    let objects = plan.objects();
    let writes = objects
        .iter()
        .map(|(new, live)| cluster.put_over(new, live));
    let checked = try_join_all(writes).await?;
    if let Some(package) = plan.package() {
        build_secret::write(cluster, &package, &plan.live.package, &plan.source.settings).await?;
    }
    put_env_file(cluster, plan, &plan.live.function).await?;
    Ok(checked.into_iter().map(|written| written.stored).collect())
}

fn announce(written: Written) -> Value {
    note(format!("{} {}", name(&written.stored), written.outcome));
    written.stored
}

/// Returns whether that changed the variables of `function`, which is stored.
pub async fn put_env_file(
    cluster: &Cluster,
    plan: &Plan<'_>,
    function: &Value,
) -> anyhow::Result<bool> {
    match &plan.env_file {
        Some(variables) => {
            env_secret::write(cluster, plan.name(), &plan.env_secret, function, variables).await
        }
        None => Ok(false),
    }
}

async fn put_triggers(
    cluster: &Cluster,
    plan: &Plan<'_>,
    function: &Value,
) -> anyhow::Result<Vec<Value>> {
    let mut stored = Vec::new();
    for trigger in plan
        .route()
        .into_iter()
        .chain(plan.timer_owned_by(function))
    {
        let mut written = cluster.put(&trigger).await?;
        if trigger["kind"] == "HTTPTrigger" && plan.live.has_new_auth {
            written.outcome = "configured";
        }
        if trigger["kind"] == "HTTPTrigger"
            && written.outcome == "created"
            && trigger["spec"]["auth"].is_null()
        {
            note("its route is open to anyone who can reach the router; --auth closes it");
        }
        stored.push(announce(written));
    }
    Ok(stored)
}

/// Writes the Environment if the deploy has one, and learns what its runtime can do.
pub async fn prepare_environment(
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
        plan.live.layer = read_layer(cluster, plan).await?;
    }
    Ok(written)
}

/// Returns the layer once it is built. Nothing names a new one yet, so a failure harms nothing.
pub async fn put_layer(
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

#[derive(Clone, Copy, PartialEq)]
pub enum Triggers {
    Write,
    /// For a new function whose release has yet to take over.
    Withhold,
}

/// Each object waits for the one before, so a failed build leaves the Function as it was. Returns
/// them once Ready, but for the triggers: see [`await_triggers`].
pub async fn roll_out(
    cluster: &Cluster,
    plan: &mut Plan<'_>,
    when: Triggers,
    deadline: &Deadline,
) -> anyhow::Result<Vec<Value>> {
    // What was asked for outright must not wait for a build. What only follows from another change
    // waits until that has worked.
    let (at_once, once_loaded): (Vec<_>, Vec<_>) = plan
        .dropped()
        .cloned()
        .partition(|trigger| plan.is_told_to_drop(trigger));
    note_dropped_route(cluster, plan).await?;
    delete_all(cluster, &at_once).await?;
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
    let live = cluster.get("Function", &cluster.key(plan.name())?).await?;
    same_origin(plan.target, &plan.origin, &live)?;
    // The Secret comes first unless it would have no owner.
    if !live.is_null() {
        status_may_be_stale |= put_env_file(cluster, plan, &live).await?;
    }
    let mut manifest = plan.function(&live);
    let last_record = manifest["metadata"]["annotations"][RECORD].clone();
    let mut interim_record = Record::of(&live).during(plan.target);
    interim_record.awaits_triggers |= when == Triggers::Withhold;
    let interim_record = interim_record.to_annotation();
    if interim_record != last_record {
        manifest["metadata"]["annotations"][RECORD] = interim_record.clone();
    }
    let function = announce(cluster.put_over(&manifest, &live).await?);
    if live.is_null() {
        put_env_file(cluster, plan, &function).await?;
    }
    status_may_be_stale |= function["metadata"]["annotations"] != live["metadata"]["annotations"];
    if status_may_be_stale && function["metadata"]["generation"] == live["metadata"]["generation"] {
        outdate_status(cluster, &function).await?;
    }
    // A new function gets its triggers even if it turns out to fail, or the next deploy would leave
    // it with none. Any other keeps those that it has until the new code has loaded.
    let mut triggers = Vec::new();
    if live.is_null() && when == Triggers::Write {
        triggers = put_triggers(cluster, plan, &function).await?;
    }
    let mut function = wait(cluster, &function, package.as_ref(), deadline).await?;
    if when == Triggers::Withhold {
        return Ok(vec![function]);
    }
    if !live.is_null() {
        triggers = put_triggers(cluster, plan, &function).await?;
    }
    delete_all(cluster, &once_loaded).await?;
    if interim_record != last_record {
        let patch = json!({"metadata": {"annotations": {RECORD: last_record}}});
        function = cluster.patch(&function, patch).await?;
    }
    let ready = [environment, layer, package, Some(function)];
    Ok(ready.into_iter().flatten().chain(triggers).collect())
}

/// After a failure, gives the Environment back the image that it had. Its other functions may
/// well fail on the new one too.
pub async fn restore_environment(cluster: &Cluster, plan: &Plan<'_>) {
    let before = &plan.live.environment;
    let image = text(before, "/spec/runtime/image");
    let given = plan.target.settings.image.as_deref();
    if image.is_empty() || given.is_none_or(|given| given == image) {
        return;
    }
    let spec = json!({
        "runtime": {"image": image},
        "builder": {"image": text(before, "/spec/builder/image")},
    });
    let target = json!({"kind": "Environment", "metadata": {"name": plan.environment}});
    match cluster.patch(&target, json!({"spec": spec})).await {
        Ok(_) => note(format!("{} has its image {image} again", name(&target))),
        Err(error) => note(format!(
            "warning: its image was {image}, and is not restored: {error:#}"
        )),
    }
}

pub async fn delete_all(cluster: &Cluster, triggers: &[Value]) -> anyhow::Result<()> {
    for trigger in triggers {
        cluster.delete(trigger).await?;
        note(format!("{} deleted", name(trigger)));
    }
    Ok(())
}

/// Waits for the triggers among what [`roll_out`] returned. That is a step of its own, since a route
/// may take a path that a later function of the project gives up.
pub async fn await_triggers(
    cluster: &Cluster,
    plan: &Plan<'_>,
    objects: &mut [Value],
    deadline: &Deadline,
) -> anyhow::Result<()> {
    let is_code = |it: &&Value| it["kind"] == "Package" && it["metadata"]["name"] == plan.name();
    let package = objects.iter().find(is_code).cloned();
    for object in objects {
        *object = match text(object, "/kind") {
            "HTTPTrigger" => wait(cluster, object, package.as_ref(), deadline).await?,
            "TimeTrigger" => await_schedule(cluster, object, deadline).await?,
            _ => continue,
        };
    }
    Ok(())
}

/// A timer is not Ready while its last run has failed, which this deploy may be about to mend. So
/// only its schedule is awaited.
async fn await_schedule(
    cluster: &Cluster,
    timer: &Value,
    deadline: &Deadline,
) -> anyhow::Result<Value> {
    loop {
        let live = cluster.refresh(timer).await?;
        anyhow::ensure!(!live.is_null(), "{} has been deleted", name(timer));
        match condition_state(&live, SCHEDULED) {
            State::InProgress(cause) => {
                let awaited = format!("{} ({cause})", name(timer));
                deadline.pause(&awaited).await?;
            }
            State::Stuck(cause) if live["spec"]["suspend"] != true => {
                let message = format!("{} is not scheduled: {cause}", name(timer));
                return Err(Code::Failed.because(message));
            }
            State::Ready | State::Stuck(_) => return Ok(live),
        }
    }
}
